// The norms as training needs them: with their statistics, and their gradients.
// All operands have the rank of `x`, with extent 1 where they are shared.

#pragma once

#include "frontend/formulas/Axes.h"

namespace kerf {

/// In f64.
struct Moments {
  Tensor mean, variance;
};
/// From one pass over `x`, unless that is f64 too.
Moments momentsOf(Tensor x, ArrayRef<int64_t> axes);
/// The same for each image and each group of channels, as [batch, groups].
Moments momentsOfGroups(Tensor x, const SymInt &groups);
/// From [batch, groups] to a value for each channel of `x`.
Tensor forChannels(Tensor ofGroups, Tensor x);

/// What a norm has computed: `(x - mean) * rstd * weight + bias`.
struct Normalized {
  Tensor x, mean, rstd, weight;
};
struct NormGradients {
  Tensor x, weight, bias;
};

/// Unless it `measures`, its statistics do not depend on `x`.
NormGradients batchNormGradients(const Normalized &norm, Tensor gradient,
                                 bool measures);
NormGradients layerNormGradients(const Normalized &norm, Tensor gradient,
                                 int64_t firstAxis);
/// The statistics are [batch, groups].
NormGradients groupNormGradients(const Normalized &norm, Tensor gradient);

} // namespace kerf
