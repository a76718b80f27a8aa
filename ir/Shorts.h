// Products of f32 that may be multiplied as 16-bit integers, or *shorts*.
//
// Each row of lhs and each column of the weight gets a scale of its own, by
// which its Euclidean length is at most one of the limits below. By Cauchy and
// Schwarz, no sum of their products exceeds the product of those lengths, which
// 32 bits hold. So no input can make a sum overflow, however deep it is. Unlike
// a fixed number of bits, this also leaves all the room to the few elements
// that are large.

#pragma once

#include "ir/Dialect.h"

#include <cmath>

namespace kerf {

/// Marks an ungrouped product of f32 by a constant weight, whose kernel may
/// round both factors to shorts. The evaluator does not.
inline constexpr StringLiteral shortsAttribute = "kerf.shorts";
/// On a conv of floats that were, or may be, rounded: the one m of Winograd's
/// F(m, r) that it may use, or 0 for none. Its error depends on that.
inline constexpr StringLiteral winogradAttribute = "kerf.winograd";

inline bool mayMultiplyShorts(Operation *anchor) {
  return anchor && anchor->hasAttr(shortsAttribute);
}

inline std::optional<int64_t> fixedWinogradOf(Operation *anchor) {
  auto outputs = anchor->getAttrOfType<IntegerAttr>(winogradAttribute);
  return outputs ? std::optional(outputs.getInt()) : std::nullopt;
}

inline constexpr int64_t maxRowLength = INT16_MAX, maxColumnLength = UINT16_MAX;
static_assert(maxRowLength * maxColumnLength <= INT32_MAX);
/// In a deeper product, too little would be left for each element.
inline constexpr int64_t maxShortsDepth = 1 << 18;

/// The length to scale so many elements to, if it is to be at most `limit` once
/// they are rounded. Each moves by less than 1, in any rounding mode, and the
/// length itself may have been worked out in f32.
inline double lengthBeforeRounding(int64_t limit, int64_t count) {
  return 0.99 * double(limit) - std::sqrt(double(count));
}

} // namespace kerf
