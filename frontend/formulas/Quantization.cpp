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

Tensor centeredMatmul(const Quantized &a, const Quantized &b) {
  return fitsInt32(a.values.extent(-1))
             ? integerMatmul(a, b)
             : matmul(asFloat(centered(a)), asFloat(centered(b)));
}

Tensor dequantizePacked(Tensor codes, int64_t axis, Packed form,
                        Type elementType) {
  // Blocks lie along the matrix's depth. Without any, `axis` is its columns.
  bool hasBlocks = form.block > 0;
  if (!hasBlocks && numElements(form.scales.shape()) == 1)
    axis = -1;
  axis = codes.axis(axis);
  int64_t place = hasBlocks ? -1 : 0;
  auto asMatrix = [&](Tensor x) {
    x = moveAxis(x, axis, place);
    SymInt others = numElements(without(x.shape(), x.axis(place)));
    return reshape(x, hasBlocks ? Shape{others, x.extent(-1)}
                                : Shape{x.extent(0), others});
  };
  for (Tensor *parameter : {&form.scales, &form.zeros}) {
    if (numElements(parameter->shape()) == 1) {
      *parameter = reshape(*parameter, {});
      continue;
    }
    spreadOver(codes, *parameter, axis, form.block); // For its checks.
    *parameter =
        hasBlocks ? asMatrix(*parameter) : unsqueeze(flatten(*parameter), 1);
  }
  Tensor matrix = asMatrix(codes);
  if (codes.graph().failed())
    return codes;
  constexpr int64_t chunk = 32; // What kernels take at once.
  int64_t whole = roundUp(matrix.extent(1), chunk).constantTerm();
  form.block = hasBlocks ? std::min(form.block, whole) : whole;
  Tensor reals = transpose(unpackCodes(matrix, form, elementType), {1, 0});
  return moveAxis(reshape(reals, moveAxis(codes, axis, place).shape()), place,
                  axis);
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
