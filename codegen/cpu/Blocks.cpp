// Cuts a product into tiles, and chooses their shape.

#include "codegen/cpu/Cost.h"
#include "codegen/cpu/MicroKernel.h"
#include "codegen/cpu/generators/Generators.h"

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
  int64_t least = std::clamp<int64_t>(
      whereNonzero(floorDiv(rows, tiles), rows).range().min, 1, tileRows);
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
      e.store(e.constant(scalarAttribute(to.element, 0)), to + i, these);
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

Pointer allocateZeros(TaskEmitter &e, const SymInt &count, int64_t lanes) {
  Pointer zeros = e.allocate(e.f32, roundUp(count, lanes));
  e.vectors(roundUp(count, lanes), lanes,
            [&](const SymInt &i, const Lanes &these) {
              e.store(e.constant(scalarAttribute(e.f32, 0)), zeros + i, these);
            });
  return zeros;
}

Value rowOrZeros(Emitter &e, ArrayRef<Bound> bounds, const Pointer &row,
                 const Pointer &zeros) {
  Value inside = e.holds(bounds), address = e.address(row);
  return inside ? emitSelect(e, inside, address, e.address(zeros)) : address;
}

//===- Choices ------------------------------------------------------------===//

/// Each row's pointer takes a general register, of which x86 has 15.
Choice tileRowsChoice() {
  return {"rows", SmallVector<int64_t>(axisRange(1, 11))};
}

Choice panelChoice(const Target &target) {
  Choice choice{Schedule::panel, {}};
  for (int64_t vectors : {1, 2, 3, 4, 6})
    choice.values.push_back(vectors * target.lanes());
  return choice;
}

Choice blockChoice(StringRef name) {
  return {name, {1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 48, 64, 96, 128}};
}

static bool fitsInRegisters(const Problem &problem, int64_t rows,
                            int64_t columns) {
  // The sums, a line of rhs, and one element of lhs. With no FMA, a product
  // too.
  const Target &target = problem.target;
  int64_t vectors = columns / target.lanes();
  bool isFused = elementTypeOf(problem.anchor()->getOperand(0)).isFloat()
                     ? target.has("fma")
                     : Arithmetic::bestGroup(problem.anchor(), target) == 4;
  int64_t spare = target.isX86() && !isFused ? 2 : 1;
  return (rows + 1) * vectors + spare <= target.vectorRegisters;
}

bool TileGenerator::allows(const Problem &problem,
                           const Schedule &schedule) const {
  return fitsInRegisters(problem, schedule["rows"], schedule[Schedule::panel]);
}

/// A new width gets the tallest tile that fits.
Schedule TileGenerator::adjust(const Problem &problem, Schedule schedule,
                               StringRef changed) const {
  if (changed == Schedule::panel)
    for (int64_t rows : tileRowsChoice().values)
      if (fitsInRegisters(problem, rows, schedule[Schedule::panel]))
        schedule.choices["rows"] = rows;
  return schedule;
}

TileShape bestTileShape(const Problem &problem, int64_t rows, int64_t columns,
                        bool trimsLastPanel) {
  const Target &target = problem.target;
  // More pointers to rows than this leave too few for the loop.
  constexpr int64_t maxRows = 8;
  double widening = wideningCycles(problem);
  rows = std::max<int64_t>(rows, 1);
  TileShape best{1, target.lanes(), INFINITY};
  for (int64_t width : panelChoice(target).values) {
    for (int64_t height = 1;
         height <= maxRows && fitsInRegisters(problem, height, width);
         ++height) {
      double tiles = std::ceil(double(rows) / double(height)),
             tall = double(rows) / tiles;
      double cycles =
          tiles * stepCycles(target, tall, width,
                             trimsLastPanel
                                 ? columns
                                 : int64_t(llvm::alignTo(columns, width)),
                             widening);
      if (cycles < best.cycles)
        best = {height, width, cycles};
    }
  }
  return best;
}

Blocking balanceBlocks(const Target &target, const TileShape &tile,
                       int64_t rows, int64_t columns, Blocking limit,
                       int64_t tasksPerThread) {
  Choice sizes = blockChoice("");
  Blocking blocking{sizes.atMost(limit.tiles), sizes.atMost(limit.panels),
                    limit.splitColumns};
  if (target.threads == 1 || tasksPerThread == 0)
    return blocking;
  auto tasks = [&] {
    return llvm::divideCeilSigned(rows, tile.rows * blocking.tiles) *
           llvm::divideCeilSigned(columns, tile.columns * blocking.panels);
  };
  // With this many tasks a thread, one more or less hardly matters.
  constexpr int64_t plenty = 12;
  auto isBalanced = [&] {
    return tasks() >= plenty * target.threads ||
           (tasks() >= tasksPerThread * target.threads &&
            tasks() % target.threads == 0);
  };
  int64_t &split = limit.splitColumns ? blocking.panels : blocking.tiles;
  int64_t &other = limit.splitColumns ? blocking.tiles : blocking.panels;
  while (!isBalanced() && split > 1)
    split = sizes.atMost(split - 1);
  while (tasks() < target.threads && other > 1)
    other = sizes.atMost(other - 1);
  return blocking;
}

} // namespace kerf::cpu
