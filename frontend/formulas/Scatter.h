// Putting elements at given places.

#pragma once

#include "frontend/formulas/Axes.h"

namespace kerf {

/// How an element and its updates become one.
enum class Update : uint8_t { Replace, Sum, Product, Max, Min, Mean };

/// The inverse of `takeAlongAxis`.
Tensor scatterAlong(Tensor x, Tensor indices, Tensor updates, int64_t axis,
                    Update how);
/// The inverse of `gatherByCoordinates`.
Tensor scatterByCoordinates(Tensor x, Tensor indices, Tensor updates,
                            Update how);

/// The gradient of a `take` of a list of `positions`, from an axis of `extent`.
Tensor addBack(Tensor gradient, Tensor positions, int64_t axis,
               const SymInt &extent);

/// Adds up the overlapping windows `columns`, which are [batch, channels *
/// taps, windows], in images of the extents `image`.
Tensor foldWindows(Tensor columns, ArrayRef<SymInt> image, Window window);
/// Whether each of `indices` is each number below `depth`, along a new `axis`.
Tensor oneHot(Tensor indices, const SymInt &depth, int64_t axis);

} // namespace kerf
