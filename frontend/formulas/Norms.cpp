#include "frontend/formulas/Norms.h"

namespace kerf {

Tensor scaleChannels(Tensor x, Tensor scale, Tensor shift) {
  Shape ones(std::max<int64_t>(x.rank() - 2, 0), 1);
  auto perChannel = [&](Tensor parameter) {
    return reshape(parameter, join(parameter.extent(0), ones));
  };
  return x * perChannel(scale) + perChannel(shift);
}

Tensor batchNorm(Tensor x, Tensor scale, Tensor bias, Tensor center,
                 Tensor variance, double epsilon) {
  for (Tensor *parameter : {&scale, &bias, &center, &variance})
    *parameter = convert(*parameter, x.elementType());
  scale = scale / sqrt(variance + epsilon);
  return scaleChannels(x, scale, bias - center * scale);
}

Tensor normalizeGroups(Tensor x, const SymInt &groups, double epsilon) {
  // A channel's scale is then the same along each run, if those are not short.
  constexpr int64_t minRun = 16;
  SymInt size =
             floorDiv(numElements(select(x.shape(), axesFrom(x, 1))), groups),
         pixels = x.rank() > 2 ? numElements(x.shape().drop_front(2)) : 1;
  Shape group = pixels.typical() >= minRun && mod(x.extent(1), groups) == 0
                    ? Shape{floorDiv(x.extent(1), groups), pixels}
                    : Shape{size};
  x = reshape(x, join(x.extent(0), groups, group));
  return normalize(x, axesFrom(x, 2), epsilon);
}

Tensor rmsNorm(Tensor x, Tensor scale, int64_t firstAxis, double epsilon) {
  Type type = scale.elementType();
  if (x.elementType() != type) {
    Type wide = x.elementType().isF64() ? x.elementType() : scalarTypeOf(type);
    x = convert(x, wide);
    scale = convert(scale, wide);
  }
  Axes axes = axesFrom(x, firstAxis);
  return convert(normalize(x, axes, epsilon, /*centered=*/false) * scale, type);
}

std::pair<Tensor, Tensor> statisticsOf(Tensor x, ArrayRef<int64_t> axes,
                                       double epsilon) {
  x = widen(x);
  Tensor center = mean(x, axes), deviation = x - center;
  return {center, 1 / sqrt(mean(deviation * deviation, axes) + epsilon)};
}

Tensor localResponseNorm(Tensor x, int64_t size, double bias, double alpha,
                         double beta) {
  Tensor squares =
      reshape(x * x, {x.extent(0), x.extent(1),
                      numElements(select(x.shape(), axisRange(2, x.rank())))});
  Tensor sums = pool(Combiner::Sum, squares,
                     {{size}, {1}, {1}, {(size - 1) / 2}, {size / 2}});
  return x / pow(bias + alpha / double(size) * reshape(sums, x.shape()), beta);
}

Tensor lpNormalize(Tensor x, int64_t axis, int64_t p) {
  if (p != 1 && p != 2)
    return x.graph().fail("p is {}, but must be 1 or 2", p);
  Tensor norm = p == 1 ? reduce(Combiner::Sum, abs(x), axis)
                       : sqrt(reduce(Combiner::Sum, x * x, axis));
  return where(equal(norm, 0), 0, x / norm);
}

} // namespace kerf
