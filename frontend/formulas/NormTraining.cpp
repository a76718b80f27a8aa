// Each sum is over axes of `x` itself, with no reshape before it, so that all
// of this works in any layout.

#include "frontend/formulas/NormTraining.h"

namespace kerf {
namespace {

Tensor sumOver(Tensor x, ArrayRef<int64_t> axes) {
  return reduce(Combiner::Sum, x, axes);
}

/// The mean over each group of [batch, channels, 1...], as [batch, groups].
Tensor meanOfGroups(Tensor x, const SymInt &groups) {
  return squeeze(
      mean(reshape(x, {x.extent(0), groups, floorDiv(x.extent(1), groups)}), 2),
      2);
}

} // namespace

/// The mean of squares less the squared mean cancels, but f64 has the digits to
/// spare that f32 would lose.
Moments momentsOf(Tensor x, ArrayRef<int64_t> axes) {
  Tensor wide = convert(widen(x), x.graph().ops.getF64Type()),
         center = mean(wide, axes);
  if (!x.elementType().isF64())
    return {center, maximum(mean(wide * wide, axes) - center * center, 0)};
  Tensor deviation = x - center;
  return {center, mean(deviation * deviation, axes)};
}

Moments momentsOfGroups(Tensor x, const SymInt &groups) {
  auto [center, variance] = momentsOf(x, axisRange(2, x.rank()));
  Tensor common = meanOfGroups(center, groups),
         offset = center - forChannels(common, x);
  return {common, meanOfGroups(variance + offset * offset, groups)};
}

Tensor forChannels(Tensor ofGroups, Tensor x) {
  if (x.rank() < 2)
    return x.graph().fail("{} has no channels", toString(x.type()));
  return reshape(broadcastTo(unsqueeze(ofGroups, 2),
                             join(ofGroups.shape(),
                                  floorDiv(x.extent(1), ofGroups.extent(1)))),
                 join(x.shape().take_front(2), Shape(x.rank() - 2, 1)));
}

NormGradients batchNormGradients(const Normalized &norm, Tensor gradient,
                                 bool measures) {
  Axes axes = axisRange(0, gradient.rank());
  llvm::erase(axes, 1);
  Tensor deviation = norm.x - norm.mean, total = sumOver(gradient, axes),
         covariance = sumOver(gradient * deviation, axes), free = gradient;
  if (measures) {
    Tensor count = convert(
        gradient.graph().sizes(numElements(select(gradient.shape(), axes)), {}),
        gradient.elementType());
    free = gradient - total / count -
           deviation * (covariance / count * norm.rstd * norm.rstd);
  }
  return {free * (norm.rstd * norm.weight), covariance * norm.rstd, total};
}

NormGradients layerNormGradients(const Normalized &norm, Tensor gradient,
                                 int64_t firstAxis) {
  Axes outer = axisRange(0, firstAxis),
       inner = axisRange(firstAxis, gradient.rank());
  Tensor unit = (norm.x - norm.mean) * norm.rstd,
         scaled = gradient * norm.weight;
  Tensor free =
      scaled - mean(scaled, inner) - unit * mean(scaled * unit, inner);
  // A fused multiply-add would leave the rounding of `scaled` of a lone
  // element.
  bool isAlone = numElements(select(gradient.shape(), inner)) == 1;
  return {isAlone ? gradient * 0 : free * norm.rstd,
          sumOver(gradient * unit, outer), sumOver(gradient, outer)};
}

NormGradients groupNormGradients(const Normalized &norm, Tensor gradient) {
  Tensor x = norm.x, rstd = forChannels(norm.rstd, x),
         deviation = x - forChannels(norm.mean, x);
  Axes pixels = axisRange(2, x.rank());
  Tensor total = sumOver(gradient, pixels),
         covariance = sumOver(gradient * deviation, pixels) * rstd;
  Tensor count =
      convert(x.graph().sizes(numElements(select(x.shape(), pixels)), {}),
              gradient.elementType());
  auto shared = [&](Tensor ofChannels) {
    return forChannels(
               meanOfGroups(ofChannels * norm.weight, norm.mean.extent(1)), x) /
           count * rstd;
  };
  return {gradient * (norm.weight * rstd) - shared(total) -
              deviation * (shared(covariance) * rstd),
          sumOver(covariance, 0), sumOver(total, 0)};
}

} // namespace kerf
