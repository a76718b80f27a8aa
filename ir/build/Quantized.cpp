#include "ir/build/Quantized.h"

#include "ir/Constants.h"

namespace kerf {

/// The same numbers, stored as signed or as unsigned bytes.
/// Instructions for dot products take an unsigned lhs and a signed rhs.
static Quantized withSignedness(Quantized x, bool isSigned) {
  if (isUnsigned(x.values.elementType()) != isSigned)
    return x;
  OpBuilder &ops = x.values.graph().ops;
  Type type = isSigned ? ops.getI8Type() : ops.getIntegerType(8, false);
  for (Tensor *part : {&x.values, &x.zero})
    *part = convert(asInt32(*part) + (isSigned ? -128 : 128), type);
  return x;
}

bool isZero(Tensor x) {
  std::optional<std::vector<double>> values = knownReals(x.value());
  return values &&
         llvm::all_of(*values, [](double value) { return value == 0; });
}

Tensor dequantize(const Quantized &x, Type elementType) {
  GraphBuilder &graph = x.values.graph();
  if (!x.values.elementType().isInteger(8) ||
      x.zero.elementType() != x.values.elementType() || !elementType.isFloat())
    return spellOut(x, elementType);
  Shape shape = broadcastShapes(
      graph, broadcastShapes(graph, x.values.shape(), x.scale.shape()),
      x.zero.shape());
  return graph.create<DequantizeOp>(
      TensorType::get(elementType, shape), broadcastTo(x.values, shape).value(),
      broadcastTo(asFloat(x.scale), shape).value(),
      broadcastTo(x.zero, shape).value());
}

Tensor spellOut(const Quantized &x, Type elementType) {
  return convert(asFloat(centered(x)) * asFloat(x.scale), elementType);
}

Tensor requantize(Tensor steps, Tensor zero) {
  return convert(round(steps) + convert(zero, steps.elementType()),
                 zero.elementType());
}

bool fitsInt32(const SymInt &depth) {
  return provablyLessEqual(depth, INT32_MAX / (UINT8_MAX * UINT8_MAX));
}

/// sum((a - p)(b - q)) = sum(ab) - p sum(b - q) - q sum(a)
Tensor integerMatmul(const Quantized &lhs, const Quantized &rhs) {
  Quantized a = withSignedness(lhs, false), b = withSignedness(rhs, true);
  if (a.values.rank() < 2 || b.values.rank() < 2)
    return matmul(centered(a), centered(b));
  Tensor sums = matmul(a.values, b.values);
  if (!isZero(a.zero))
    sums = sums - asInt32(a.zero) * reduce(Combiner::Sum, centered(b), -2);
  if (!isZero(b.zero))
    sums =
        sums - asInt32(b.zero) * reduce(Combiner::Sum, asInt32(a.values), -1);
  return sums;
}

/// The same identity. The padding is the input's zero point.
Tensor integerConv(const Quantized &input, const Quantized &filter,
                   Window window) {
  GraphBuilder &graph = input.values.graph();
  if (numElements(input.zero.shape()) != 1)
    return graph.fail("the input must have one zero point");
  Quantized x = withSignedness(input, false), w = withSignedness(filter, true);
  x.zero = reshape(x.zero, {});
  if (!isZero(x.zero) && window.isPadded()) {
    x.values = padWith(x.values, join(0, window.before, 0),
                       join(0, window.after, 0), x.zero);
    window.before = window.after = Shape(window.rank());
  }
  Tensor sums = conv(x.values, w.values, window);
  if (graph.failed())
    return sums;
  if (!isZero(x.zero))
    sums = sums -
           flatten(asInt32(x.zero) * reduce(Combiner::Sum, centered(w),
                                            axisRange(0, window.rank() + 1)));
  if (isZero(w.zero))
    return sums;

  // One filter of ones for each group sums its windows.
  ArrayRef<SymInt> shape = w.values.shape();
  Tensor windows =
      conv(x.values,
           graph.fill(w.values.elementType(), join(shape.drop_back(), 1), 1.0),
           window);
  Tensor zero = broadcastTo(
      asInt32(w.zero), join(Shape(window.rank() + 1, 1), shape.take_back(2)));
  return sums - flatten(zero) * view(windows, sums.shape(), [&](Index i) {
                  i.back() = floorDiv(i.back(), shape.back());
                  return i;
                });
}

} // namespace kerf
