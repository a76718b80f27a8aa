// The choices that all users of the micro-kernel have, and good guesses at
// them.

#pragma once

#include "codegen/cpu/Arithmetic.h"
#include "codegen/cpu/TaskEmitter.h"

namespace kerf::cpu {

Choice tileRowsChoice();
/// For the columns of a tile.
Choice panelChoice(const Problem &problem);
/// For the most tiles, or panels, in a task's block.
Choice blockChoice();

/// For the members of `MicroKernel` that have these names.
inline Choice unrollChoice() { return {1, 2, 4, 8}; }
inline Choice distanceChoice() { return {0, 8, 16, 64}; }

/// Keeps a tile of `rows` by `panel` within the registers.
template <template <typename> class Choices>
class TileGenerator : public TaskGenerator<Choices> {
public:
  virtual Arithmetic arithmeticOf(const Problem &problem,
                                  const Choices<int64_t> &settings) const = 0;

  bool allows(const Problem &problem,
              const Choices<int64_t> &settings) const override {
    return arithmeticOf(problem, settings).fits(settings.rows, settings.panel);
  }

  /// A new width gets the tallest tile that fits.
  void adjust(const Problem &problem, Choices<int64_t> &changed,
              const Choices<int64_t> &before) const final {
    if (changed.panel != before.panel)
      for (int64_t rows : tileRowsChoice().values)
        if (arithmeticOf(problem, changed).fits(rows, changed.panel))
          changed.rows = rows;
  }
};

struct TileShape {
  int64_t rows, columns;
};
TileShape bestTileShape(const Problem &problem, const Arithmetic &arithmetic,
                        int64_t rows, int64_t columns,
                        bool trimsLastPanel = true);
/// `tile`, or a narrower one if too few would leave many of `threads` idle.
TileShape narrowToFeed(const Problem &problem, TileShape tile, int64_t rows,
                       int64_t columns, int64_t threads);

struct Blocking {
  int64_t tiles, panels;
  bool splitColumns; // Between threads, rather than rows.
};
/// Shrinks the blocks that the caches allow until the threads have equal
/// shares, of at least `tasksPerThread` tasks where possible.
Blocking balanceBlocks(int64_t threads, const TileShape &tile, int64_t rows,
                       int64_t columns, Blocking limit, int64_t tasksPerThread);

} // namespace kerf::cpu
