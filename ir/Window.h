// The geometry of convs and pools.

#pragma once

#include "symbolic/Shape.h"

namespace kerf {

/// How a window slides over the spatial axes of a conv or a pool.
struct Window {
  Axes taps, strides, dilations;
  Shape before, after; // Padding.

  int64_t rank() const { return std::ssize(taps); }
  Shape tapShape() const { return {taps.begin(), taps.end()}; }
  bool isPadded() const;
  /// The extent that one placement of the window covers.
  int64_t span(int64_t axis) const {
    return (taps[axis] - 1) * dilations[axis] + 1;
  }
  Shape outputShape(ArrayRef<SymInt> input) const;
  /// The input position under `tap`. It is out of range within the padding.
  Index inputIndex(ArrayRef<SymInt> output, ArrayRef<SymInt> tap) const;
};

/// The axes between the batch and the channels.
inline ArrayRef<SymInt> spatialPart(ArrayRef<SymInt> shapeOrIndex) {
  return shapeOrIndex.drop_front().drop_back();
}

} // namespace kerf
