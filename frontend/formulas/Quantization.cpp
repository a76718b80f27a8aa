#include "frontend/formulas/Quantization.h"

namespace kerf {

Tensor spreadOver(Tensor x, Tensor parameter, int64_t axis, int64_t blockSize) {
  if (numElements(parameter.shape()) == 1 && blockSize == 0)
    return reshape(parameter, {});
  axis = x.axis(axis);
  if (blockSize <= 0)
    return reshape(parameter, alongAxis(parameter.extent(0), x, axis));
  if (parameter.rank() != x.rank())
    return x.graph().fail("blocked parameters need the input's rank");
  for (int64_t i = 0; i < x.rank(); ++i)
    parameter =
        withExtent(parameter, i,
                   i == axis ? ceilDiv(x.extent(i), blockSize) : x.extent(i));
  return view(parameter, x.shape(), [&](Index i) {
    i[axis] = floorDiv(i[axis], blockSize);
    return i;
  });
}

Quantized quantizeDynamically(Tensor x) {
  Axes all = axisRange(0, x.rank());
  Tensor low = minimum(reshape(reduce(Combiner::Min, x, all), {}), 0);
  Tensor high = maximum(reshape(reduce(Combiner::Max, x, all), {}), 0);
  Tensor scale = where(equal(high, low), 1, (high - low) / 255);
  Tensor zero =
      convert(round(-low / scale), x.graph().ops.getIntegerType(8, false));
  return {requantize(x / scale, zero), scale, zero};
}

} // namespace kerf
