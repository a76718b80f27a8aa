#include "codegen/cpu/Blocks.h"

#include "codegen/cpu/Transposition.h"

namespace kerf::cpu {

/// The most that one of `parts` even parts of `total` holds, if that is known.
static int64_t largestPart(const SymInt &total, const SymInt &parts,
                           int64_t limit) {
  return std::clamp<int64_t>(ceilDiv(total, parts).range().max, 1, limit);
}

/// An even part, computed once.
static Span bindEvenPart(Emitter &e, const SymInt &total, const SymInt &parts,
                         const SymInt &part, int64_t maxSize) {
  if (parts == 1)
    return {0, total};
  if (SymInt size = floorDiv(total, parts); size * parts == total)
    return {part * size, size};
  Span span = evenPart(total, parts, part);
  return {e.assume(span.first, total), e.assume(span.size, maxSize + 1)};
}

RowBlocks::RowBlocks(const SymInt &rows, int64_t tileRows, int64_t blockTiles)
    : rows(rows), tiles(ceilDiv(rows, tileRows)),
      blocks(ceilDiv(tiles, blockTiles)),
      tileRows(largestPart(rows, tiles, tileRows)),
      maxBlockTiles(largestPart(tiles, blocks, blockTiles)) {}

int64_t RowBlocks::typicalBlockTiles() const {
  return std::max<int64_t>(floorDiv(tiles, blocks).typical(), 1);
}

SmallVector<int64_t> RowBlocks::heights() const {
  // The more rows there are, the less is lost by spreading them evenly.
  int64_t fewest = std::clamp<int64_t>(rows.range().min, 1, INT32_MAX);
  int64_t least = std::clamp<int64_t>(
      whereNonzero(floorDiv(rows, tiles), rows).range().min,
      tileRows * fewest / (fewest + tileRows - 1), tileRows);
  return SmallVector<int64_t>(axisRange(least, tileRows + 1));
}

RowBlocks::Block RowBlocks::block(Emitter &e, const SymInt &number) const {
  if (blocks == 1)
    return {{0, tiles}, {0, rows}};
  Span part = bindEvenPart(e, tiles, blocks, number, maxBlockTiles);
  SymInt first = floorDiv(rows * part.first, tiles);
  SymInt end = floorDiv(rows * (part.first + part.size), tiles);
  return {part,
          {e.assume(first, rows), e.assume(end - first, maxBlockRows() + 1)}};
}

void RowBlocks::forEachTile(
    Emitter &e, const Block &block,
    function_ref<void(const SymInt &, const Span &)> body) const {
  // The rows of the block are spread anew, which needs no division a tile: the
  // first tiles are one row taller than the rest.
  SymInt height =
      e.assume(floorDiv(block.rows.size, block.tiles.size), tileRows + 1);
  SymInt taller =
      e.assume(block.rows.size - height * block.tiles.size, maxBlockTiles);
  e.loop(block.tiles.size, [&](const SymInt &tile) {
    body(tile,
         {e.assume(tile * height + min(tile, taller), maxBlockRows()),
          e.assume(height + min(max(taller - tile, 0), 1), tileRows + 1)});
  });
}

PanelBlocks::PanelBlocks(const SymInt &columns, int64_t width,
                         int64_t blockPanels)
    : columns(columns), panels(ceilDiv(columns, width)),
      blocks(ceilDiv(panels, blockPanels)), width(width),
      maxPanels(largestPart(panels, blocks, blockPanels)) {}

Span PanelBlocks::block(Emitter &e, const SymInt &number) const {
  return bindEvenPart(e, panels, blocks, number, maxPanels);
}

void PanelBlocks::forEachPanel(
    Emitter &e, const Span &block,
    function_ref<void(const SymInt &, const SymInt &)> body) const {
  e.loop(block.size,
         [&](const SymInt &i) { body(i, e.assume(block.first + i, panels)); });
}

void PanelBlocks::withTileFor(
    Emitter &e, const SymInt &panel, const MicroKernel &tile,
    function_ref<void(const MicroKernel &)> body) const {
  MicroKernel last = tile;
  last.columns = roundUp(mod(columns, width), tile.arithmetic.lanes())
                     .constant()
                     .value_or(0);
  if (last.columns == 0 || last.columns == width)
    return body(tile);
  e.whenLess(panel, panels - 1, [&] { body(tile); });
  e.whenLess(panels - 2, panel, [&] { body(last); });
}

void PanelBlocks::forEachVector(
    Emitter &e, const SymInt &panel, int64_t lanes,
    function_ref<void(const SymInt &, const SymInt &, const Lanes &)> body)
    const {
  e.vectors({panel * width, width}, columns, lanes,
            [&](const SymInt &column, const Lanes &these) {
              body(column, column - panel * width, these);
            });
}

void PanelBlocks::stage(
    Emitter &e, const SymInt &panel, int64_t lanes, const SymInt &depth,
    const Pointer &to, bool transposes,
    function_ref<Value(const SymInt &, const SymInt &, const Lanes &)> element)
    const {
  // Nothing reads the surplus columns' products, but stale bits could be
  // denormal, which is slow.
  e.whenLess(columns, (panel + 1) * width, [&] {
    e.vectors(depth * width, lanes, [&](const SymInt &i, const Lanes &these) {
      e.store(e.zero(to.element), to + i, these);
    });
  });
  if (transposes)
    return emitTransposition(
        e, {0, roundUp(depth, lanes)}, depth, {panel * width, width}, columns,
        lanes, element,
        [&](Value value, const SymInt &k, const SymInt &column,
            const Lanes &these) {
          e.store(value, to + (k * width + column - panel * width), these);
        });
  e.loop(depth, [&](const SymInt &k) {
    forEachVector(
        e, panel, lanes,
        [&](const SymInt &column, const SymInt &offset, const Lanes &these) {
          e.store(element(k, column, these), to + (k * width + offset), these);
        });
  });
}

ScratchRows ScratchRows::of(TaskEmitter &e, const Pointer &data, int64_t count,
                            const SymInt &step) {
  ScratchRows rows{data, e.allocate(e.pointerType, count), step};
  e.loop(count,
         [&](const SymInt &i) { e.store(e.address(rows[i]), rows.table + i); });
  return rows;
}

Pointer allocateZeros(TaskEmitter &e, const SymInt &count, int64_t lanes) {
  Pointer zeros = e.allocate(e.f32, roundUp(count, lanes));
  e.vectors(roundUp(count, lanes), lanes,
            [&](const SymInt &i, const Lanes &these) {
              e.store(e.zero(e.f32), zeros + i, these);
            });
  return zeros;
}

Value rowOrZeros(Emitter &e, ArrayRef<Bound> bounds, const Pointer &row,
                 const Pointer &zeros) {
  Value inside = e.holds(bounds), address = e.address(row);
  return inside ? emitSelect(e, inside, address, e.address(zeros)) : address;
}

} // namespace kerf::cpu
