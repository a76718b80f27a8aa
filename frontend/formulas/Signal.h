// Fourier transforms and their windows. The last axis of a signal has a real
// part, and perhaps an imaginary one.

#pragma once

#include "ir/build/Builder.h"

namespace kerf {

/// Of `length` points along the last axis but one. A one-sided spectrum has
/// just its first half.
Tensor fourierTransform(Tensor x, const SymInt &length, bool isInverse,
                        bool isOneSided);
/// [batch, time, parts] becomes [batch, frames, length, parts].
Tensor framesOf(Tensor x, const SymInt &length, const SymInt &step);
/// a - b cos(x) + c cos(2x), in f64.
Tensor cosineWindow(GraphBuilder &graph, const SymInt &size, bool isPeriodic,
                    double a, double b, double c = 0);

} // namespace kerf
