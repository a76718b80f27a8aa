// Taking parts of tensors, and padding them. Negative positions count from the
// end.

#pragma once

#include "frontend/formulas/Axes.h"

namespace kerf {

SymInt fromFront(const SymInt &position, const SymInt &extent);

/// The positions that a slice takes along one axis.
struct Positions {
  SymInt first, count;
};
/// Those of `start:end:step`, where the step is positive.
Positions positionsOfSlice(const SymInt &extent, const SymInt &start,
                           const SymInt &end, const SymInt &step);
/// Python's `x[start:end:step]` along `axis`.
Tensor sliceAxis(Tensor x, int64_t axis, SymInt start, SymInt end, SymInt step);
/// Parts whose `lengths` add up to the extent of `axis`.
Tensors splitAxis(Tensor x, int64_t axis, ArrayRef<SymInt> lengths);
/// `take`, but one known index makes a slice, which every kernel can read in
/// place.
Tensor gatherAlong(Tensor x, Tensor indices, int64_t axis);
/// The last axis of `indices` has coordinates for the axes after the first
/// `batch`, which both share.
Tensor gatherByCoordinates(Tensor x, Tensor indices, int64_t batch);
/// The positions in `shape` of such coordinates. One that is out of range puts
/// its position out of range.
Tensor flatPositions(Tensor indices, ArrayRef<SymInt> shape, int64_t batch);

enum class PadMode : uint8_t { Constant, Reflect, Edge, Wrap };
/// Negative padding crops. `value` is a scalar, for the first mode.
Tensor padOrCrop(Tensor x, ArrayRef<SymInt> before, ArrayRef<SymInt> after,
                 PadMode mode, Tensor value);

/// Zeroes the matrices' elements below or above the diagonal that is `offset`
/// to the right of the main one.
Tensor triangleOf(Tensor x, Operand offset, bool keepsUpper);

} // namespace kerf
