// A product's `kerf.row_statistic`, gathered from the stages of its left-hand
// side as they pass through shared memory.

#pragma once

#include "codegen/cuda/SharedTile.h"
#include "codegen/cuda/Team.h"

namespace kerf::cuda {

/// Null if it has none. If it has one, a block must see whole steps of all the
/// depth.
RowStatisticOp statisticOf(const Product &product);

class RowScales {
public:
  using Values = Emitter::Values;

  /// So many `threads` share these `rows` of the tile whose first is `corner`.
  /// Does nothing if the product has no statistic.
  RowScales(BlockEmitter &e, const Product &product, const SymInt &corner,
            const Span &rows, int64_t threads);

  /// What a loop over the depth must carry.
  Values start() const;
  Values absorb(ValueRange carried, const SharedTile &stage) const;
  /// Fills `room`, which is for a float a row. The threads must then pass a
  /// barrier.
  void finish(ValueRange carried, const Pointer &room);
  /// For the next elements that are finished, which are in `row` of those.
  void supply(const SymInt &row) const;

private:
  SymInt ownRow(size_t number) const;

  BlockEmitter &e;
  RowStatisticOp op;
  Span rows;
  Pointer table;
  Team team;
  int64_t teams;
  Values pivots; // Of this thread's rows.
};

} // namespace kerf::cuda
