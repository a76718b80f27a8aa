// Choosing elements by their values. How many are chosen is often a late size.

#pragma once

#include "ir/build/Builder.h"

namespace kerf {

/// The coordinates of the elements that are not 0, as [axes, count].
Tensor nonZero(Tensor x);

struct UniqueSlices {
  Tensor slices;
  /// Where each of those first occurs, which of them each of the source's is,
  /// and how often each occurs.
  Tensor firsts, inverse, counts;
};
/// Unless `isSorted`, they are in the order in which they first occur.
UniqueSlices uniqueAlong(Tensor x, int64_t axis, bool isSorted);

/// All are scalars.
struct Suppression {
  /// The most boxes of a class, and the overlap beyond which the lesser of two
  /// goes.
  Tensor count, overlap;
  /// Optional: what a box must exceed.
  Tensor score;
  /// Whether a box is its center and its size, or two corners.
  bool isCentered = false;
};
/// `boxes` is [batch, boxes, 4] and `scores` [batch, classes, boxes]. Gives the
/// coordinates in `scores` of those that stay.
Tensor nonMaxSuppression(Tensor boxes, Tensor scores,
                         const Suppression &limits);

} // namespace kerf
