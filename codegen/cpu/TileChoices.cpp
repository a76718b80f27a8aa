#include "codegen/cpu/TileChoices.h"

#include "codegen/cpu/Arithmetic.h"
#include "codegen/cpu/Cost.h"

namespace kerf::cpu {

/// Each row's pointer takes a general register, of which x86 has 15.
Choice tileRowsChoice() { return Choice(axisRange(1, 11)); }

Choice panelChoice(const Problem &problem) {
  int64_t strip =
      problem.packing ? std::max<int64_t>(problem.packing->width, 1) : 1;
  Choice choice;
  for (int64_t vectors : {1, 2, 3, 4, 6})
    if (int64_t columns = vectors * sumLanes(problem.anchor(), problem.target);
        columns % strip == 0)
      choice.values.push_back(columns);
  return choice;
}

Choice blockChoice() {
  return {1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 48, 64, 96, 128};
}

bool fitsInRegisters(const Problem &problem, int64_t rows, int64_t columns) {
  // The sums, a line of rhs, and one element of lhs. With no FMA, a product
  // too.
  const Target &target = problem.target;
  int64_t vectors = columns / sumLanes(problem.anchor(), target);
  bool isFused = elementTypeOf(problem.anchor()->getOperand(0)).isFloat()
                     ? target.has("fma")
                     : Arithmetic::bestGroup(problem.anchor(), target) == 4;
  int64_t spare = target.isX86() && !isFused ? 2 : 1;
  return (rows + 1) * vectors + spare <= target.vectorRegisters;
}

TileShape bestTileShape(const Problem &problem, int64_t rows, int64_t columns,
                        bool trimsLastPanel) {
  const Target &target = problem.target;
  // More pointers to rows than this leave too few for the loop.
  constexpr int64_t maxRows = 8;
  double widening = wideningCycles(problem);
  rows = std::max<int64_t>(rows, 1);
  TileShape best{1, sumLanes(problem.anchor(), target)};
  // The costs are those of f32, of which a wider sum takes the room of two.
  int64_t scale = target.lanes() / best.columns;
  double leastCycles = INFINITY;
  // Each strip is a stream of its own, and the hardware's prefetcher feeds only
  // a few at full rate.
  constexpr int64_t maxStrips = 4;
  int64_t strip = problem.packing ? problem.packing->width : 0;
  for (int64_t width : panelChoice(problem).values) {
    if (strip > 0 && width > maxStrips * strip)
      break;
    for (int64_t height = 1;
         height <= maxRows && fitsInRegisters(problem, height, width);
         ++height) {
      double tiles = std::ceil(double(rows) / double(height)),
             tall = double(rows) / tiles;
      double cycles =
          tiles *
          stepCycles(target, tall, scale * width,
                     scale * (trimsLastPanel
                                  ? columns
                                  : int64_t(llvm::alignTo(columns, width))),
                     widening);
      if (cycles < leastCycles)
        std::tie(best, leastCycles) =
            std::pair(TileShape{height, width}, cycles);
    }
  }
  return best;
}

Blocking balanceBlocks(const Target &target, const TileShape &tile,
                       int64_t rows, int64_t columns, Blocking limit,
                       int64_t tasksPerThread) {
  Choice sizes = blockChoice();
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
