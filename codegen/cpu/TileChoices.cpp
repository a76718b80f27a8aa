#include "codegen/cpu/TileChoices.h"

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

TileShape bestTileShape(const Problem &problem, const Arithmetic &arithmetic,
                        int64_t rows, int64_t columns, bool trimsLastPanel) {
  const Target &target = problem.target;
  // More pointers to rows than this leave too few for the loop.
  constexpr int64_t maxRows = 8;
  double widening = arithmetic.wideningCycles();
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
         height <= maxRows && arithmetic.fits(height, width); ++height) {
      double tiles = std::ceil(double(rows) / double(height)),
             tall = double(rows) / tiles +
                    double(arithmetic.heldRows(height) - height);
      double cycles =
          tiles *
          stepCycles(target, tall, scale * width,
                     scale * (trimsLastPanel
                                  ? columns
                                  : int64_t(llvm::alignTo(columns, width))),
                     widening);
      // Groups take more instructions, so the loop's own count for more.
      constexpr double loopShare = 0.5;
      int64_t vectors = width / arithmetic.lanes();
      if (arithmetic.group > 1)
        cycles *= 1 + loopShare / (tall * double(vectors));
      if (cycles < leastCycles)
        std::tie(best, leastCycles) =
            std::pair(TileShape{height, width}, cycles);
    }
  }
  return best;
}

/// Of the threads' time, if the tasks are equal.
static double busyShare(int64_t tasks, int64_t threads) {
  return tasks > 0 ? double(tasks) / double(llvm::alignTo(tasks, threads)) : 1;
}

TileShape narrowToFeed(const Problem &problem, TileShape tile, int64_t rows,
                       int64_t columns, int64_t threads) {
  Choice widths = panelChoice(problem);
  // Below this many sums, a tile waits for their latency.
  int64_t leastSums = (rows > tile.rows ? 8 : 2) * problem.target.lanes();
  // A narrower tile is a little slower.
  constexpr double busyEnough = 0.8;
  while (busyShare(llvm::divideCeilSigned(rows, tile.rows) *
                       llvm::divideCeilSigned(columns, tile.columns),
                   threads) < busyEnough) {
    int64_t narrower = widths.atMost(tile.columns - 1);
    // Panels are stored whole, so the last should not be mostly empty.
    while (narrower > widths.values.front() &&
           10 * llvm::alignTo(columns, narrower) >
               11 * llvm::alignTo(columns, tile.columns))
      narrower = widths.atMost(narrower - 1);
    if (narrower == tile.columns ||
        narrower * std::min(rows, tile.rows) < leastSums)
      break;
    tile.columns = narrower;
  }
  return tile;
}

Blocking balanceBlocks(int64_t threads, const TileShape &tile, int64_t rows,
                       int64_t columns, Blocking limit,
                       int64_t tasksPerThread) {
  Choice sizes = blockChoice();
  Blocking blocking{sizes.atMost(limit.tiles), sizes.atMost(limit.panels),
                    limit.splitColumns};
  if (threads == 1 || tasksPerThread == 0)
    return blocking;
  int64_t &split = limit.splitColumns ? blocking.panels : blocking.tiles;
  int64_t &other = limit.splitColumns ? blocking.tiles : blocking.panels;
  // Smaller blocks read their operands more often, which a gain must pay for.
  constexpr double evenEnough = 0.96, leastGain = 1.05;
  Blocking best = blocking;
  double mostBusy = 0;
  while (true) {
    int64_t tasks =
        llvm::divideCeilSigned(rows, tile.rows * blocking.tiles) *
        llvm::divideCeilSigned(columns, tile.columns * blocking.panels);
    double busy = busyShare(tasks, threads);
    if (busy >= evenEnough && tasks >= tasksPerThread * threads)
      return blocking;
    if (busy > leastGain * mostBusy || busy >= evenEnough)
      std::tie(best, mostBusy) = std::pair(blocking, busy);
    if (split > 1)
      split = sizes.atMost(split - 1);
    else if (other > 1 && mostBusy < evenEnough / leastGain)
      other = sizes.atMost(other - 1);
    else
      return best;
  }
}

} // namespace kerf::cpu
