// Quantisation.

#include "frontend/formulas/Conv.h"
#include "frontend/formulas/Quantization.h"
#include "frontend/onnx/Operators.h"

namespace kerf {
namespace {

/// The inputs from `first` on are a scale and a zero point.
Quantized readParameters(Node &n, Tensor x, size_t first, int64_t axis,
                         Type type, int64_t blockSize = 0) {
  return {x, spreadOver(x, n[first], axis, blockSize),
          n.optional(first + 1) ? spreadOver(x, n[first + 1], axis, blockSize)
                                : n.graph.fill(type, {}, 0.0)};
}

Tensor importQuantize(Node &n) {
  n.ignore({"saturate", "precision"}); // For 8-bit floats, and never below f32.
  Type type = n.integer("output_dtype", 0)
                  ? n.elementType("output_dtype")
                  : n.graph.ops.getIntegerType(8, false);
  Quantized to = readParameters(n, n[0], 1, n.integer("axis", 1), type,
                                n.integer("block_size", 0));
  return requantize(asFloat(n[0]) / asFloat(to.scale), to.zero);
}

Tensor importDequantize(Node &n) {
  Type type = n.integer("output_dtype", 0) ? n.elementType("output_dtype")
                                           : n[1].elementType();
  Quantized x = readParameters(n, n[0], 1, n.integer("axis", 1),
                               n[0].elementType(), n.integer("block_size", 0));
  return dequantize(x, type);
}

/// A matmul's lhs may have parameters for each row, and its rhs for each
/// column.
Quantized readFactor(Node &n, size_t values, std::optional<size_t> scale,
                     size_t zero, int64_t axis) {
  Tensor x = n[values];
  auto shaped = [&](Tensor parameter) {
    return parameter.rank() > 1 ? parameter : spreadOver(x, parameter, axis);
  };
  if (!x.elementType().isInteger(8))
    n.graph.fail("an operand is {}, but must be int8 or uint8",
                 dtypeName(x.elementType()));
  return {x, scale ? shaped(n[*scale]) : Tensor(),
          n.optional(zero) ? shaped(n[zero])
                           : n.graph.fill(x.elementType(), {}, 0.0)};
}

Tensor requantizeSums(Node &n, Tensor sums, Tensor scale) {
  return requantize(asFloat(sums) *
                        (scale / asFloat(spreadOver(sums, n[6], 1))),
                    spreadOver(sums, n[7], 1));
}

Tensor importQLinearMatMul(Node &n) {
  Quantized a = readFactor(n, 0, 1, 2, -2), b = readFactor(n, 3, 4, 5, -1);
  Tensor sums = fitsInt32(a.values.extent(-1))
                    ? integerMatmul(a, b)
                    : matmul(asFloat(centered(a)), asFloat(centered(b)));
  return requantizeSums(n, sums, asFloat(a.scale) * asFloat(b.scale));
}

Tensor importQLinearConv(Node &n) {
  Quantized x = readFactor(n, 0, 1, 2, 1), w = readFactor(n, 3, 4, 5, 0);
  std::optional<Window> window = readFilterWindow(n, x.values, w.values);
  if (!window)
    return x.values;
  int64_t groups = n.integer("group", 1);
  Tensor sums = fitsInt32(numElements(without(w.values.shape(), 0)))
                    ? convolveIntegers(x, w, groups, *window)
                    : convolve(asFloat(centered(x)), asFloat(centered(w)),
                               groups, *window);
  if (n.optional(8))
    sums = sums + convert(spreadOver(sums, n[8], 1), sums.elementType());
  return requantizeSums(n, sums,
                        x.scale * spreadOver(sums, flatten(w.scale), 1));
}

} // namespace

void addQuantizationOperators(OperatorTable &table) {
  table["QuantizeLinear"] = importQuantize;
  table["DequantizeLinear"] = importDequantize;
  table["DynamicQuantizeLinear"] = [](Node &n) {
    Quantized y = quantizeDynamically(n[0]);
    return Outputs{y.values, y.scale, y.zero};
  };
  table["MatMulInteger"] = [](Node &n) {
    return integerMatmul(readFactor(n, 0, {}, 2, -2),
                         readFactor(n, 1, {}, 3, -1));
  };
  table["ConvInteger"] = [](Node &n) {
    Quantized x = readFactor(n, 0, {}, 2, 1), w = readFactor(n, 1, {}, 3, 0);
    std::optional<Window> window = readFilterWindow(n, x.values, w.values);
    return window ? convolveIntegers(x, w, n.integer("group", 1), *window)
                  : x.values;
  };
  table["QLinearMatMul"] = importQLinearMatMul;
  table["QLinearConv"] = importQLinearConv;
}

} // namespace kerf
