// The gradients of pools, for an input whose spatial extents are `image`.

#pragma once

#include "frontend/formulas/Axes.h"

namespace kerf {

/// `positions` are those of `positionsOfLargest`.
Tensor maxPoolGradient(Tensor gradient, Tensor positions,
                       ArrayRef<SymInt> image, const Window &window);
Tensor sumPoolGradient(Tensor gradient, ArrayRef<SymInt> image,
                       const Window &window);
Tensor adaptiveAveragePoolGradient(Tensor gradient, ArrayRef<SymInt> image);
/// Of any pool that picks the elements at `positions` in their image.
Tensor pickingGradient(Tensor gradient, Tensor positions,
                       ArrayRef<SymInt> image);

} // namespace kerf
