// The norms that the builder's `normalize` does not give by itself.

#pragma once

#include "frontend/formulas/Axes.h"

namespace kerf {

/// `x * scale + shift`, each with an element for each of axis 1.
Tensor scaleChannels(Tensor x, Tensor scale, Tensor shift);

/// In inference. The parameters may have other types than `x`.
Tensor batchNorm(Tensor x, Tensor scale, Tensor bias, Tensor center,
                 Tensor variance, double epsilon);
/// The result is [batch, groups, the rest in one or two axes].
Tensor normalizeGroups(Tensor x, const SymInt &groups, double epsilon);
/// The result has the scale's type, which need not be that of `x`.
Tensor rmsNorm(Tensor x, Tensor scale, int64_t firstAxis, double epsilon);
/// The mean and one over the deviation, which a layer norm may give too.
std::pair<Tensor, Tensor> statisticsOf(Tensor x, ArrayRef<int64_t> axes,
                                       double epsilon);

Tensor localResponseNorm(Tensor x, int64_t size, double bias, double alpha,
                         double beta);
/// `p` is 1 or 2. Zeros stay zeros.
Tensor lpNormalize(Tensor x, int64_t axis, int64_t p);

} // namespace kerf
