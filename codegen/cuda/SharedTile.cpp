#include "codegen/cuda/SharedTile.h"

namespace kerf::cuda {
namespace {

/// The chunks in one row of all banks.
constexpr int64_t bankChunks = 8;
/// `cp.async` moves 4, 8 or 16 bytes.
constexpr int64_t minCopyBytes = 4;
/// Up to this many copies a thread are written out, each with registers of its
/// own for what does not change from tile to tile.
constexpr int64_t maxUnrolledCopies = 8;

/// Whether `value` is `lane` plus a multiple of `width`.
bool isAlignedRun(const SymInt &value, const SymInt &lane, int64_t width) {
  return strideOf(value, lane) == 1 && mod(value - lane, width) == 0;
}

/// Visits the first of each `lanes` elements that this thread copies.
void forEachCopy(BlockEmitter &e, const SharedTile &tile, int64_t lanes,
                 function_ref<void(const SymInt &, const SymInt &)> body) {
  Shape shape{tile.rows, tile.width / lanes};
  int64_t count = numElements(shape).constantTerm();
  auto visit = [&](const Index &i) { body(i[0], i[1] * lanes); };
  if (count % e.block.threads != 0 ||
      count > maxUnrolledCopies * e.block.threads)
    return e.distribute(shape, visit);
  for (int64_t first = 0; first < count; first += e.block.threads)
    visit(delinearize(first + e.thread, shape));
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
          Value to = e.address(tile.at(e, row, column)),
                from = e.address(e.pointerTo(tensor, element.index));
          e.create<CopyAsyncOp>(
              to, from,
              isInside ? isInside : e.constant(e.builder.getBoolAttr(true)),
              lanes * byteWidthOf(type));
        });

  // Through registers, which is also where a fused prologue is computed.
  int64_t width = chunkOf(type);
  e.distribute({tile.rows, tile.width / width}, [&](const Index &i) {
    Lanes lanes = e.makeLanes(width, width);
    Product::Element element = source(i[0], i[1] * width + lanes.id);
    Value value = e.guarded(
        element.bounds, lanes, e.f32,
        [&](const Lanes &in) { return e.element(tensor, element.index, in); },
        [&](const Lanes &) { return e.constant(scalarAttribute(type, 0)); });
    e.store(value, tile.at(e, i[0], i[1] * width) + lanes.id, lanes);
  });
}

void prepareCopies(BlockEmitter &e, Value tensor, const TileSource &source,
                   const SharedTile &tile) {
  if (int64_t lanes = directLanes(e, tensor, tile.rows, tile.width, source))
    forEachCopy(e, tile, lanes, [&](const SymInt &row, const SymInt &column) {
      Product::Element element = source(row, column);
      e.precompute(e.pointerTo(tensor, element.index).offset);
      for (const Bound &bound : element.bounds)
        e.precompute(bound.index);
    });
}

} // namespace kerf::cuda
