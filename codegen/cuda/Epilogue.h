// Finishes vectors of a tile whose sums are not all ready at once. A load from
// global memory takes about as long as a whole tile's arithmetic here, so what
// the fused operations read is loaded several vectors ahead.

#pragma once

#include "codegen/cuda/BlockEmitter.h"

namespace kerf::cuda {

class Epilogue {
public:
  /// The anchor's index of a row and a column.
  using Placement = std::function<Index(const SymInt &, const SymInt &)>;

  /// `extents` are the rows and the columns of the whole result.
  Epilogue(BlockEmitter &e, const Shape &extents, Placement place);

  /// Of each vector. It divides the columns.
  const int64_t width;

  /// Adds the vector that starts at `row` and `column`, which may be outside
  /// the result.
  void plan(const SymInt &row, const SymInt &column);
  /// Loads the constants of the first vectors, which any time will do for.
  void preloadConstants();
  /// Loads all that the next `count` vectors read.
  void preload(size_t count);
  /// Finishes the next vector, and loads for one more.
  void finishNext(Value sums);

private:
  struct Vector {
    Index index;
    SmallVector<Bound> isInside;
  };

  /// `value`, or the last before `extent`. A loop over all of them gets the
  /// same symbol for the same value, and so shares a bias among its rows.
  SymInt clamp(const SymInt &value, const SymInt &extent);

  BlockEmitter &e;
  Shape extents;
  Placement place;
  Lanes lanes;
  SmallVector<Vector> vectors;
  size_t loaded = 0, finished = 0;
  SmallVector<std::pair<Bound, SymInt>> clamped;
};

} // namespace kerf::cuda
