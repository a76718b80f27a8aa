// Convs whose filter has symbolic extents or is of integers, which `convolve`
// does not give to `kerf.conv`. Each is a matrix product with a view of the
// input's windows.

#pragma once

#include "ir/build/Builder.h"

namespace kerf {

/// `x` is channels-last and padded, and `window` gives just strides and
/// dilations.
Tensor unfoldedConv(Tensor x, Tensor filter, int64_t groups,
                    const Window &window);
/// Likewise a transposed conv, before any of its result is cropped.
Tensor unfoldedConvTranspose(Tensor x, Tensor filter, int64_t groups,
                             const Window &window);

} // namespace kerf
