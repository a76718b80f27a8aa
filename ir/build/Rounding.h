// Rounds a constant weight to integers, with a scale for each of its columns.
// Unlike other work on weights, this is done at once: the integers, their
// scales and any corrections all need the same passes over it.

#pragma once

#include "ir/Literal.h"

namespace kerf {

/// The terms that a weight has in one sum of a product.
struct WeightColumn {
  double largest; // The greatest magnitude.
  double length;  // The Euclidean norm.
  /// The greatest magnitude of the sum of rows 2k and 2k + 1 of the last of the
  /// depth's axes.
  double largestPair;
};

struct RoundedWeight {
  Literal integers;
  /// With extent 1 along the depth. Each is at least FLT_MIN, or else NaN, if
  /// its column is not finite.
  Literal scales;
};

/// `weight` is f32, and its `depthAxes` are adjacent. `scaleOf` must bring a
/// column within the range of `type`, which is i8 or i16.
RoundedWeight roundColumns(const Literal &weight, ArrayRef<int64_t> depthAxes,
                           Type type,
                           function_ref<double(const WeightColumn &)> scaleOf);

} // namespace kerf
