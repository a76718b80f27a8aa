// The sums behind a `kerf.row_statistic`, in one pass over the row. They are of
// each element's distance from the first, so that the variance does not cancel.

#pragma once

#include "codegen/emit/KernelEmitter.h"

namespace kerf {

struct Moments {
  /// Of no elements yet. `row` is the source's index, less its last axis.
  static Moments start(KernelEmitter &e, RowStatisticOp op,
                       ArrayRef<SymInt> row, const Lanes &lanes = {});
  /// Lane by lane.
  void add(Real x);
  /// Once all of the row is added.
  Value statistic(RowStatisticOp op) const;

  Real pivot, sum, squares;
};

/// The statistic at `index`, by a loop of its own.
Value emitRowStatistic(KernelEmitter &e, RowStatisticOp op, const Index &index,
                       const Lanes &lanes);

} // namespace kerf
