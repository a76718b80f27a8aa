// What follows from the order of elements. All of it is along the last axis.

#pragma once

#include "ir/build/Builder.h"

namespace kerf {

/// For each of `values`, how many of the `sorted` row come before it; or before
/// it and equal to it. There is one row, or one for each row of the values.
Tensor searchSorted(Tensor sorted, Tensor values, bool countsEqual);

/// Whether each element differs from the one before it. The first does.
Tensor startsRun(Tensor x);

/// The position of the lower middle element. It is that of the first NaN if
/// there is one, unless those are skipped.
Tensor positionOfMedian(Tensor x, bool skipsNaN);
/// The last position of the smallest of the most frequent values.
Tensor positionOfMode(Tensor x);

} // namespace kerf
