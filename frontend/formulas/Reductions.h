// Reductions and running totals. Reduced axes stay, with extent 1.

#pragma once

#include "ir/build/Builder.h"

namespace kerf {

Tensor logSumExp(Tensor x, ArrayRef<int64_t> axes);
/// Order 0 counts what is not zero, and the infinite ones take an extreme.
Tensor vectorNorm(Tensor x, double order, ArrayRef<int64_t> axes);
/// The first or the last position of the extreme value. NaN is extreme.
Tensor positionOfExtreme(Tensor x, int64_t axis, Combiner extreme, bool last);
/// The positions of the `count` largest along `axis`, or smallest, in order.
Tensor topPositions(Tensor x, int64_t axis, const SymInt &count, bool largest);

/// If `isExclusive`, each total leaves out its own element.
Tensor runningTotal(Combiner combiner, Tensor x, int64_t axis, bool isBackward,
                    bool isExclusive);
Tensor logCumSumExp(Tensor x, int64_t axis);

} // namespace kerf
