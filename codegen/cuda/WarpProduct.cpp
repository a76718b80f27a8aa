// The fragment layouts are those of the PTX manual, for mma.m16n8k8, k16 and
// k32. In bytes they are the same, so ldmatrix serves tf32 and int8 too, except
// that it cannot transpose them.

#include "codegen/cuda/WarpProduct.h"

namespace kerf::cuda {

using Values = Emitter::Values;

/// The rows of a warp's lanes, and of a matrix of `ldmatrix`.
static constexpr int64_t laneRows = 8;
static constexpr int64_t floatsPerChunk = chunkBytes / sizeof(float);

std::optional<Core> Core::of(Type element, Type rhs, Precision precision) {
  if (element.isInteger(8))
    return Core{element, isUnsigned(element) ? "u8" : "i8",
                isUnsigned(rhs) ? "u8" : "i8"};
  if (isNarrowFloat(element))
    return Core{element, element.isF16() ? "f16" : "bf16"};
  if (element.isF32())
    return Core{element, precision == Precision::TF32 ? "tf32" : ""};
  return std::nullopt;
}

Type Core::sumType() const {
  Builder types(element.getContext());
  return hasBytes() ? Type(types.getI32Type()) : types.getF32Type();
}

std::optional<Core> coreFor(Operation *anchor, const Target &target) {
  ValueRange factors = factorsOf(anchor);
  return factors.empty()
             ? std::nullopt
             : Core::of(elementTypeOf(factors[0]), elementTypeOf(factors[1]),
                        target.precision);
}

WarpProduct::WarpProduct(BlockEmitter &e, Core core, RhsLayout layout,
                         Span rows, Span columns)
    : e(e), core(core), layout(layout), firstRow(rows.first),
      firstColumn(columns.first), rows(rows.size.constantTerm()),
      columns(columns.size.constantTerm()), lane(mod(e.thread, warpSize)),
      laneRow(floorDiv(lane, lanesPerRow)), laneColumn(mod(lane, lanesPerRow)) {
}

int64_t WarpProduct::run() const {
  return !core.isTensor() && layout == RhsLayout::DepthByColumns
             ? floatsPerChunk
             : 2;
}

SymInt WarpProduct::row(int64_t i) const {
  return firstRow + i * laneRows + laneRow;
}

SymInt WarpProduct::column(const SymInt &j) const {
  return firstColumn + (floorDiv(j, run()) * lanesPerRow + laneColumn) * run() +
         mod(j, run());
}

Values WarpProduct::zeros() const {
  Value zero =
      e.constant(e.builder.getZeroAttr(widen(core.sumType(), sumsPerRow())));
  return Values(rows / laneRows, zero);
}

//===- Operands -----------------------------------------------------------===//

SharedTile WarpProduct::allocateRhs(int64_t depth, int64_t width,
                                    int64_t stages) const {
  if (layout == RhsLayout::ColumnsByDepth)
    return {e, core.element, width, depth, stages};
  // Without ldmatrix, a warp reads 8 elements from each of 4 rows.
  bool isReadByElement = core.isTensor() && core.element.isF32();
  return {e,     core.element, depth,
          width, stages,       (isReadByElement ? 2 : 1) * chunkBytes};
}

Values WarpProduct::loadChunk(const SharedTile &tile, const SymInt &row,
                              const SymInt &column) const {
  Lanes lanes = e.makeLanes(floatsPerChunk, floatsPerChunk);
  return e.lanesOf(e.load(tile.at(e, row, column) + lanes.id, lanes));
}

Value WarpProduct::rounded(Value fragment) const {
  if (!core.element.isF32())
    return fragment;
  Values words = e.lanesOf(fragment);
  for (Value &word : words)
    word = e.create<RoundToTf32Op>(e.i32, word);
  return e.vectorOf(words);
}

Value WarpProduct::loadMatrices(const SharedTile &tile, const SymInt &row,
                                const SymInt &column, bool isTransposed) const {
  // The lane's place is the same in each stage.
  SharedTile first = tile;
  first.start.offset = tile.start.offset.constantTerm();
  Pointer own =
      e.pin(first.at(e, row, column), [](const SymInt &) { return false; });
  return rounded(e.create<LoadMatricesOp>(
      widen(e.i32, 4),
      e.addressInStage(own + (tile.start.offset - first.start.offset)),
      isTransposed));
}

Values WarpProduct::loadLhs(const SharedTile &tile, const SymInt &k) const {
  Values fragments;
  for (int64_t first = 0; first < rows;
       first += core.isTensor() ? granule : laneRows)
    fragments.push_back(
        core.isTensor()
            ? loadMatrices(tile, firstRow + first + mod(lane, granule),
                           k + floorDiv(lane, granule) * chunkOf(core.element),
                           false)
            : e.vectorOf(loadChunk(tile, firstRow + first + laneRow, k)));
  return fragments;
}

Values WarpProduct::gatherLhs(
    const SymInt &k, int64_t end,
    function_ref<Pointer(const SymInt &, const SymInt &)> locate) const {
  Values fragments;
  if (!core.isTensor()) {
    Lanes lanes = e.makeLanes(floatsPerChunk, floatsPerChunk);
    for (int64_t i = 0; i < rows / laneRows; ++i)
      fragments.push_back(e.load(locate(row(i), k) + lanes.id, lanes));
    return fragments;
  }
  int64_t perWord = chunkOf(core.element) / lanesPerRow;
  for (int64_t i = 0; i < rows / laneRows; i += 2) {
    Values words;
    for (int64_t word = 0; word < 4; ++word) {
      SymInt at = k + (word / 2 * lanesPerRow + laneColumn) * perWord;
      words.push_back(e.guarded(
          Bound{at, end}, {}, e.i32,
          [&](const Lanes &) {
            return e.load({e.address(locate(row(i + word % 2), at)), e.i32});
          },
          [&](const Lanes &) {
            return e.constant(scalarAttribute(e.i32, 0));
          }));
    }
    fragments.push_back(rounded(e.vectorOf(words)));
  }
  return fragments;
}

/// For each depth of the step, a vector of this thread's columns.
Values WarpProduct::loadRhsForFma(const SharedTile &tile,
                                  const SymInt &k) const {
  SmallVector<Values> byDepth(core.step());
  for (int64_t j = 0; j < columns / lanesPerRow; ++j) {
    if (layout == RhsLayout::ColumnsByDepth)
      for (auto [elements, element] :
           llvm::zip(byDepth, loadChunk(tile, column(j), k)))
        elements.push_back(element);
    else if (j % run() == 0)
      for (auto [depth, elements] : llvm::enumerate(byDepth))
        elements.append(loadChunk(tile, k + int64_t(depth), column(j)));
  }
  return llvm::map_to_vector<4>(
      byDepth, [&](const Values &lanes) { return e.vectorOf(lanes); });
}

/// The fragments of two tensor-core tiles side by side.
Value WarpProduct::loadRhsPair(const SharedTile &tile, const SymInt &k,
                               const SymInt &first) const {
  Index matrix =
      delinearize(lane, {2, 2, laneRows}); // Tile, half of the step, row.
  if (layout == RhsLayout::ColumnsByDepth)
    return loadMatrices(tile, first + matrix[0] * laneRows + matrix[2],
                        k + matrix[1] * chunkOf(core.element), false);
  if (isNarrowFloat(core.element))
    return loadMatrices(tile, k + mod(lane, granule),
                        first + matrix[0] * laneRows, true);
  Values words;
  for (int64_t word = 0; word < 4; ++word) {
    Pointer at = tile.at(e, k + word % 2 * lanesPerRow + laneColumn,
                         first + word / 2 * laneRows + laneRow);
    at.element = e.i32;
    words.push_back(e.load(at));
  }
  return rounded(e.vectorOf(words));
}

Values WarpProduct::loadRhs(const SharedTile &tile, const SymInt &k) const {
  if (!core.isTensor())
    return loadRhsForFma(tile, k);
  Values fragments;
  for (int64_t first = 0; first < columns; first += granule)
    fragments.push_back(loadRhsPair(tile, k, firstColumn + first));
  return fragments;
}

Values WarpProduct::asLhs(ValueRange sums, int64_t k) const {
  Values fragments;
  for (size_t i = 0; i < sums.size(); i += 2) {
    Values words;
    for (int64_t word = 0; word < 4; ++word) {
      Values lanes = e.lanesOf(sums[i + word % 2]);
      int64_t first = k / lanesPerRow + word / 2 * 2;
      words.push_back(e.create<RoundPairOp>(e.i32, lanes[first],
                                            lanes[first + 1], core.tensorType));
    }
    fragments.push_back(e.vectorOf(words));
  }
  return fragments;
}

//===- Sums ---------------------------------------------------------------===//

Values WarpProduct::addRows(ValueRange lhs, ValueRange totals) const {
  APInt one = APFloat::getOne(cast<FloatType>(core.element).getFloatSemantics())
                  .bitcastToAPInt();
  Value ones =
            e.spread(e.constant(IntegerAttr::get(e.i32, one.concat(one))), 2),
        sums = e.vectorOf({totals[0], totals[0], totals[1], totals[1]});
  for (Value fragment : lhs)
    sums = e.create<MmaOp>(sums.getType(), fragment, ones, sums,
                           core.tensorType, core.tensorType);
  Values lanes = e.lanesOf(sums);
  return {lanes[0], lanes[2]};
}

Values WarpProduct::multiply(ValueRange lhs, ValueRange rhs,
                             ValueRange sums) const {
  if (!core.isTensor()) {
    Values next(sums);
    for (auto [k, factors] : llvm::enumerate(rhs))
      for (auto [sum, fragment] : llvm::zip(next, lhs))
        sum = emitMultiplyAdd(e, e.lanesOf(fragment)[k], factors, sum);
    return next;
  }
  Values next;
  for (auto [i, fragment] : llvm::enumerate(lhs)) {
    Values upper = e.lanesOf(sums[2 * i]), lower = e.lanesOf(sums[2 * i + 1]);
    for (size_t j = 0; j < upper.size(); j += 2) {
      Values words = e.lanesOf(rhs[j / 4]);
      Value factor = e.vectorOf(ArrayRef(words).slice(j % 4, 2)),
            before =
                e.vectorOf({upper[j], upper[j + 1], lower[j], lower[j + 1]});
      Values result =
          e.lanesOf(e.create<MmaOp>(before.getType(), fragment, factor, before,
                                    core.tensorType, core.rhsTensorType));
      std::copy_n(&result[0], 2, &upper[j]);
      std::copy_n(&result[2], 2, &lower[j]);
    }
    next.append({e.vectorOf(upper), e.vectorOf(lower)});
  }
  return next;
}

SharedTile WarpProduct::allocateSums(int64_t tileRows,
                                     int64_t tileColumns) const {
  return {e,        core.sumType(),
          tileRows, tileColumns,
          1,        lanesPerRow * run() * int64_t(sizeof(float))};
}

void WarpProduct::store(ValueRange sums, const SharedTile &tile) const {
  Lanes lanes = e.makeLanes(run(), run());
  for (auto [i, sum] : llvm::enumerate(sums)) {
    Values elements = e.lanesOf(sum);
    for (int64_t j = 0; j < std::ssize(elements); j += run())
      e.store(e.vectorOf(ArrayRef(elements).slice(j, run())),
              tile.at(e, row(i), column(j)) + lanes.id, lanes);
  }
}

void forEachVector(
    BlockEmitter &e, const SharedTile &tile, const Index &corner,
    const Shape &extents,
    function_ref<void(const Index &, const Index &, const Lanes &)> body) {
  int64_t width = alignmentOf(extents[1], fullLanes(e.kernel));
  e.distribute({tile.rows, tile.width / width}, [&](const Index &i) {
    Index vector{corner[0] + i[0], floorDiv(corner[1], width) + i[1]};
    Shape vectors{extents[0], floorDiv(extents[1], width)};
    e.when(e.holds(boundsOf(vector, vectors)), [&] {
      SymInt row = e.assume(vector[0], vectors[0]),
             first = e.assume(vector[1], vectors[1]) * width;
      Lanes lanes = e.makeLanes(width, width);
      body({i[0], i[1] * width}, {row, first + lanes.id}, lanes);
    });
  });
}

Value loadSums(BlockEmitter &e, const SharedTile &tile, const Index &point,
               int64_t width) {
  int64_t piece = std::min(width, floatsPerChunk);
  Lanes lanes = e.makeLanes(piece, piece);
  Values elements;
  for (int64_t first = 0; first < width; first += piece)
    elements.append(e.lanesOf(
        e.load(tile.at(e, point[0], point[1] + first) + lanes.id, lanes)));
  return e.vectorOf(elements);
}

} // namespace kerf::cuda
