#include "codegen/cuda/SharedTile.h"

namespace kerf::cuda {
namespace {

/// The chunks in one row of all banks.
constexpr int64_t bankChunks = 8;
/// `cp.async` moves 4, 8 or 16 bytes.
constexpr int64_t minCopyBytes = 4;
/// Up to this many copies a thread are written out, each with registers of its
/// own for what does not change from tile to tile.
constexpr int64_t maxUnrolledCopies = 16;

/// Whether `value` is `lane` plus a multiple of `width`.
bool isAlignedRun(const SymInt &value, const SymInt &lane, int64_t width) {
  return strideOf(value, lane) == 1 && mod(value - lane, width) == 0;
}

bool unrollsCopies(BlockEmitter &e, const SharedTile &tile, int64_t lanes) {
  int64_t count = tile.rows * tile.width / lanes;
  return count % e.block.threads == 0 &&
         count <= maxUnrolledCopies * e.block.threads;
}

/// Visits the first of each `lanes` elements that this thread copies.
void forEachCopy(BlockEmitter &e, const SharedTile &tile, int64_t lanes,
                 function_ref<void(const SymInt &, const SymInt &)> body) {
  Shape shape{tile.rows, tile.width / lanes};
  auto visit = [&](const Index &i) { body(i[0], i[1] * lanes); };
  if (!unrollsCopies(e, tile, lanes))
    return e.distribute(shape, visit);
  for (int64_t first = 0; first < numElements(shape).constantTerm();
       first += e.block.threads)
    visit(delinearize(first + e.thread, shape));
}

/// `isInside` may be null.
void copyAsync(BlockEmitter &e, Value to, const Pointer &from, Value isInside,
               int64_t lanes) {
  Value source = e.address(from);
  e.create<CopyAsyncOp>(
      to, source, isInside ? isInside : e.constant(e.builder.getBoolAttr(true)),
      lanes * byteWidthOf(from.element));
}

} // namespace

SharedTile::SharedTile(BlockEmitter &e, Type element, int64_t rows,
                       int64_t width, int64_t stages, int64_t unitBytes)
    : start(e.allocateShared(element, stages * rows * width)), rows(rows),
      width(width), unitBytes(unitBytes) {}

SharedTile SharedTile::stage(const SymInt &number) const {
  SharedTile tile = *this;
  tile.start = start + number * rows * width;
  return tile;
}

Pointer SharedTile::at(BlockEmitter &e, const SymInt &row,
                       const SymInt &column) const {
  int64_t perChunk = chunkOf(start.element), chunks = width / perChunk;
  int64_t permuted = std::min(chunks, bankChunks),
          unit = unitBytes / chunkBytes;
  SymInt chunk = floorDiv(column, perChunk);
  // Short rows share a row of banks, and move together.
  SymInt bankRow = floorDiv(row, bankChunks / permuted);
  SymInt twist = unit * mod(bankRow, std::max<int64_t>(permuted / unit, 1));
  // This lets threads that each take two chunks of a row miss each other too.
  if (unit > 1)
    twist +=
        mod(chunks > bankChunks ? floorDiv(chunk, bankChunks) : bankRow, 2);
  Value low = e.integer(mod(chunk, permuted));
  SymInt twisted =
      e.bind(e.create<arith::XOrIOp>(low, e.integer(twist)), permuted);
  return start + row * width +
         (floorDiv(chunk, permuted) * permuted + twisted) * perChunk +
         mod(column, perChunk);
}

int64_t directLanes(BlockEmitter &e, Value tensor, int64_t rows, int64_t width,
                    const TileSource &source) {
  Type type = elementTypeOf(tensor);
  for (int64_t lanes = chunkOf(type); lanes * byteWidthOf(type) >= minCopyBytes;
       lanes /= 2) {
    SymInt row = e.probe(rows), first = e.probe(width / lanes) * lanes,
           lane = e.probe(lanes);
    Product::Element element = source(row, first + lane);
    std::optional<Access> access = findAccess(tensor, element.index);
    auto isUniform = [&](const Bound &bound) {
      return !bound.index.dependsOn(lane) ||
             (isAlignedRun(bound.index, lane, lanes) &&
              mod(bound.extent, lanes) == 0);
    };
    if (access && (lanes == 1 || isAlignedRun(access->offset, lane, lanes)) &&
        llvm::all_of(element.bounds, isUniform))
      return lanes;
  }
  return 0;
}

void copyTile(BlockEmitter &e, Value tensor, const TileSource &source,
              const SharedTile &tile) {
  Type type = elementTypeOf(tensor);
  if (int64_t lanes = directLanes(e, tensor, tile.rows, tile.width, source))
    return forEachCopy(
        e, tile, lanes, [&](const SymInt &row, const SymInt &column) {
          Product::Element element = source(row, column);
          Value isInside = e.holds(element.bounds);
          Value to = e.address(tile.at(e, row, column));
          copyAsync(e, to, e.pointerTo(tensor, element.index), isInside, lanes);
        });

  // Through registers, which is also where a fused prologue is computed.
  int64_t width = chunkOf(type);
  e.distribute({tile.rows, tile.width / width}, [&](const Index &i) {
    Lanes lanes = e.makeLanes(width, width);
    Product::Element element = source(i[0], i[1] * width + lanes.id);
    Value value = e.guarded(
        element.bounds, lanes, scalarTypeOf(type),
        [&](const Lanes &in) { return e.element(tensor, element.index, in); },
        [&](const Lanes &) { return e.constant(scalarAttribute(type, 0)); });
    e.store(value, tile.at(e, i[0], i[1] * width) + lanes.id, lanes);
  });
}

TileCopier::TileCopier(BlockEmitter &e, Value tensor, TileSource given,
                       SharedTile shape, SymInt anyStep, SymInt anySegment)
    : e(e), tensor(tensor), source(std::move(given)), tile(std::move(shape)),
      anyStep(std::move(anyStep)), anySegment(std::move(anySegment)),
      lanes(directLanes(e, tensor, tile.rows, tile.width, source)) {
  if (lanes > 0 && unrollsCopies(e, tile, lanes))
    forEachCopy(e, tile, lanes, [&](const SymInt &row, const SymInt &column) {
      copies.push_back(prepare(row, column));
    });
}

static bool mentions(const SymInt &value, const SymInt &probe) {
  return !probe.isConstant() && value.dependsOn(probe);
}

static SymInt given(const SymInt &value, const SymInt &probe,
                    const SymInt &actual) {
  return probe.isConstant() ? value : value.substitute(probe, actual);
}

bool TileCopier::varies(const SymInt &value) const {
  return mentions(value, anyStep) || mentions(value, anySegment);
}

TileCopier::Copy TileCopier::prepare(const SymInt &row, const SymInt &column) {
  Product::Element element = source(row, column);
  auto vary = [&](const SymInt &term) { return varies(term); };
  Copy copy{e.pin(tile.at(e, row, column), vary),
            e.pin(e.pointerTo(tensor, element.index), vary)};
  e.precompute(copy.from.offset);

  constexpr int64_t maskBits = 32;
  bool hasMask = !anySegment.isConstant() &&
                 anySegment.range().max < maskBits &&
                 llvm::any_of(
                     element.bounds,
                     [&](const Bound &bound) {
                       return mentions(bound.index, anySegment) &&
                              bound.index != anySegment;
                     });
  SmallVector<Bound> masked;
  for (const Bound &bound : element.bounds) {
    e.precompute(bound.index);
    (hasMask && !mentions(bound.index, anyStep) ? masked : copy.bounds)
        .push_back(bound);
  }
  for (int64_t segment = 0; hasMask && segment <= anySegment.range().max;
       ++segment) {
    SmallVector<Bound> there = masked;
    for (Bound &bound : there)
      bound.index = bound.index.substitute(anySegment, segment);
    Value isInside = e.holds(there),
          bit = e.constant(e.builder.getI32IntegerAttr(int32_t(1U << segment)));
    copy.segments = e.combine<arith::OrIOp>(
        copy.segments,
        isInside ? emitSelect(e, isInside, bit, e.constantLike(bit, 0)) : bit);
  }
  return copy;
}

void TileCopier::copy(const SymInt &step, const SymInt &stage,
                      const SymInt &segment) const {
  auto now = [&](const SymInt &value) {
    return given(given(value, anyStep, step), anySegment, segment);
  };
  auto boundsNow = [&](SmallVector<Bound> bounds) {
    for (Bound &bound : bounds)
      bound.index = now(bound.index);
    return bounds;
  };
  if (copies.empty())
    return copyTile(
        e, tensor,
        [&](const SymInt &row, const SymInt &column) {
          Product::Element element = source(row, column);
          return Product::Element{llvm::map_to_vector<4>(element.index, now),
                                  boundsNow(element.bounds)};
        },
        tile.stage(stage));
  for (Copy copy : copies) {
    Value isInside = e.holds(boundsNow(copy.bounds));
    if (copy.segments) {
      Value bit = e.create<arith::ShLIOp>(e.constantLike(copy.segments, 1),
                                          e.resize(e.integer(segment), e.i32));
      isInside = e.combine<arith::AndIOp>(
          isInside,
          e.create<arith::CmpIOp>(arith::CmpIPredicate::ne,
                                  e.create<arith::AndIOp>(copy.segments, bit),
                                  e.constantLike(bit, 0)));
    }
    copy.from.offset = now(copy.from.offset);
    copyAsync(e, e.addressInStage(copy.to + stage * tile.rows * tile.width),
              copy.from, isInside, lanes);
  }
}

} // namespace kerf::cuda
