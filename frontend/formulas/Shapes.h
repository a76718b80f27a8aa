// Making tensors, and rearranging them.

#pragma once

#include "ir/build/Builder.h"

namespace kerf {

/// Python's `range`, of int64.
Tensor integerRange(GraphBuilder &graph, const SymInt &start,
                    const SymInt &limit, const SymInt &step);
/// The same for scalars of any type. The count is worked out as data, which
/// folds if it can.
Tensor rangeOf(Tensor start, Tensor limit, Tensor step);

/// `reshape`, where one extent may be -1, to take up the rest.
Tensor reshapeInferring(Tensor x, Shape shape);
Tensor repeatAxes(Tensor x, ArrayRef<SymInt> counts);

/// Between channels and squares of `side` pixels. If `isPixelFirst`, the
/// channels of each pixel of a square are together.
Tensor depthToSpace(Tensor x, const SymInt &side, bool isPixelFirst);
Tensor spaceToDepth(Tensor x, const SymInt &side, bool isPixelFirst);

} // namespace kerf
