// Pooling.

#pragma once

#include "frontend/formulas/Axes.h"

namespace kerf {

/// Lengthens the padding to admit a last, partial window, unless that would
/// start beyond the input.
Window withCeilMode(Tensor x, Window window);

Tensor maxPool(Tensor x, const Window &window);
/// The position in its image of the first element of each window that is
/// `largest`.
Tensor positionsOfLargest(Tensor x, Tensor largest, const Window &window);

/// The divisor counts the padding of `counted` too, which is at most the
/// window's.
Tensor averagePool(Tensor x, const Window &window,
                   const Window *counted = nullptr);
/// Just its division, for an image of `extents`.
Tensor divideByAreas(Tensor sums, ArrayRef<SymInt> extents, Window window,
                     const Window *counted);
/// Windows whose extents differ, which make an image of `extents` from any.
/// Gives the averages.
Tensor adaptiveAveragePool(Tensor x, ArrayRef<SymInt> extents);
/// Gives the largest elements, and the position in its image of each.
std::pair<Tensor, Tensor> adaptiveMaxPool(Tensor x, ArrayRef<SymInt> extents);

/// With no window, of the whole image.
Tensor lpPool(Tensor x, double p, const std::optional<Window> &window);

} // namespace kerf
