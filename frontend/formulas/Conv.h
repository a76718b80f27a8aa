// Convolution. A filter has at least one tap along each axis. Where their
// number is symbolic, the taps of the window mean nothing.

#pragma once

#include "frontend/formulas/Axes.h"
#include "ir/build/Quantized.h"

namespace kerf {

/// The extent that `filter` covers on each axis.
Shape spansOf(Tensor filter, const Window &window);

/// The filter is [outputs, inputs of a group, taps...].
Tensor convolve(Tensor x, Tensor filter, int64_t groups, const Window &window);
/// The int32 sums of the centered values' products. The filter may have a zero
/// point for each output.
Tensor convolveIntegers(Quantized x, Quantized filter, int64_t groups,
                        const Window &window);

/// The filter is [inputs, outputs of a group, taps...]. The result starts at
/// `window.before` of the full one, and has `extents`, filled up with zeros.
Tensor convolveTransposed(Tensor x, Tensor filter, int64_t groups,
                          const Window &window, ArrayRef<SymInt> extents);

Tensor addBias(Tensor image, Tensor bias);

/// A depthwise conv of [batch, channels, time] in which no step sees a later
/// one. `past` has the steps before the first. Gives the next `past` too.
std::pair<Tensor, Tensor> causalConv(Tensor x, Tensor filter, Tensor past,
                                     int64_t dilation);

} // namespace kerf
