// What all formulas share.
//
// A formula is an operator of the frameworks, written with the builder. Its
// signature has tensors, sizes and plain options, so any frontend can call it.
// An optional tensor is null if it is absent. Images have their channels first.

#pragma once

#include "ir/build/Builder.h"

namespace kerf {

/// The shape in which `extent` elements broadcast along `axis` of `x`.
inline Shape alongAxis(const SymInt &extent, Tensor x, int64_t axis) {
  return join(extent,
              Shape(std::max<int64_t>(x.rank() - 1 - x.axis(axis), 0), 1));
}

inline Axes axesFrom(Tensor x, int64_t axis) {
  return axisRange(x.axis(axis), x.rank());
}

/// The dialect puts channels last, so each window is wrapped in these. The
/// channels-last pass cancels those between two windows.
inline Tensor channelsLast(Tensor x) { return moveAxis(x, 1, -1); }
inline Tensor channelsFirst(Tensor x) { return moveAxis(x, -1, 1); }

} // namespace kerf
