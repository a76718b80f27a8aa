// Quantisation.

#include "frontend/formulas/Coded.h"
#include "frontend/formulas/Conv.h"
#include "frontend/formulas/Quantization.h"
#include "frontend/onnx/Operators.h"

#include "ir/Constants.h"
#include "ir/Folding.h"

namespace kerf {
namespace {

/// The inputs from `first` on are a scale and a zero point.
Quantized readParameters(Node &n, Tensor x, size_t first, int64_t axis,
                         Type type, int64_t blockSize = 0) {
  return {x, spreadOver(x, n[first], axis, blockSize),
          n.optional(first + 1) ? spreadOver(x, n[first + 1], axis, blockSize)
                                : n.graph.fill(type, {}, 0.0)};
}

/// That input, with any codes as their numbers.
Tensor numbersOf(Node &n, size_t input) {
  return n.codingOf(input) ? decode(n[input], n.codingOf(input)) : n[input];
}

Item importQuantize(Node &n) {
  n.ignore({"precision"}); // It is never below f32.
  auto dtype =
      int32_t(n.codingOf(2) ? n.codingOf(2) : n.integer("output_dtype", 0));
  Encoding how{.saturates = n.integer("saturate", 1) != 0};
  Type type = !dtype || isCodedType(dtype)
                  ? n.graph.ops.getIntegerType(8, false)
                  : n.elementType("output_dtype");
  for (size_t input : {0, 1, 2})
    if (n.codingOf(input))
      n.replaceInput(input, numbersOf(n, input));
  Quantized to = readParameters(n, n[0], 1, n.integer("axis", 1), type,
                                n.integer("block_size", 0));
  Tensor steps = asFloat(n[0]) / asFloat(to.scale);
  if (!isCodedType(dtype))
    return requantize(steps, to.zero);
  if (isCodedInteger(dtype))
    steps =
        clamp(round(steps) + asFloat(to.zero), double(rangeOfCoded(dtype).min),
              double(rangeOfCoded(dtype).max));
  else if (!isZero(to.zero))
    steps = steps + asFloat(to.zero);
  return Item::ofCodes(encode(steps, dtype, how), dtype);
}

Tensor importDequantize(Node &n) {
  Type type = n.integer("output_dtype", 0) ? n.elementType("output_dtype")
                                           : numbersOf(n, 1).elementType();
  return importDequantized(n, 1, n.integer("axis", 1),
                           n.integer("block_size", 0), type);
}

/// Whether input 0 is a weight that only a `kerf.unpack` keeps as small as it
/// is.
bool staysPacked(Node &n, Tensor scale, int64_t blockSize, Type elementType) {
  WeightAnalysis weights;
  bool isNarrow = n.codingOf(0)
                      ? bitsOfCoded(n.codingOf(0)) < 8
                      : n[0].elementType().isInteger(8) && blockSize > 0;
  return isNarrow && n[0].rank() >= 2 && weights.isConstant(n[0].value()) &&
         !isSmallEnoughToFold(n[0].value()) &&
         scalarTypeOf(scale.elementType()).isF32() &&
         scalarTypeOf(elementType).isF32();
}

Tensor requantizeSums(Node &n, Tensor sums, Tensor scale) {
  return requantize(asFloat(sums) *
                        (scale / asFloat(spreadOver(sums, n[6], 1))),
                    spreadOver(sums, n[7], 1));
}

Tensor importQLinearMatMul(Node &n) {
  Quantized a = readBytes(n, 0, 1, 2, -2), b = readBytes(n, 3, 4, 5, -1);
  Tensor sums = centeredMatmul(a, b);
  return requantizeSums(n, sums, asFloat(a.scale) * asFloat(b.scale));
}

Tensor importQLinearConv(Node &n) {
  Quantized x = readBytes(n, 0, 1, 2, 1), w = readBytes(n, 3, 4, 5, 0);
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

Quantized readBytes(Node &n, size_t values, std::optional<size_t> scale,
                    size_t zero, int64_t axis) {
  Tensor x = n[values];
  auto shaped = [&](Tensor parameter) {
    return parameter.rank() > 1 ? parameter : spreadOver(x, parameter, axis);
  };
  if (!x.elementType().isInteger(8))
    n.graph.fail("input {} is {}, but must be int8 or uint8", values,
                 dtypeName(x.elementType()));
  return {x, scale ? shaped(n[*scale]) : Tensor(),
          n.optional(zero) ? shaped(n[zero])
                           : n.graph.fill(x.elementType(), {}, 0.0)};
}

Tensor importDequantized(Node &n, size_t parameters, int64_t axis,
                         int64_t blockSize, Type elementType) {
  int32_t coding = n.codingOf(0);
  Tensor x = numbersOf(n, 0), scale = numbersOf(n, parameters),
         zero = n.optional(parameters + 1) ? numbersOf(n, parameters + 1)
                                           : Tensor();
  if (zero && zero.elementType() != x.elementType() && coding)
    return n.graph.fail("the zero point must have the type of the data");
  if (staysPacked(n, scale, blockSize, elementType)) {
    bool hasLevels = coding && !isCodedInteger(coding);
    Packed form{.bits = coding ? bitsOfCoded(coding) : 8,
                .block = blockSize,
                .scales = scale,
                .zeros = zero ? zero : n.graph.fill(x.elementType(), {}, 0.0),
                .levels = hasLevels ? levelsOfFloat4() : ArrayRef<float>()};
    if (!hasLevels)
      form.zeros = offsetToUnsigned(form.zeros, form.bits);
    // Flipping the sign bit adds as much to a signed code.
    Tensor codes = !coding ? offsetToUnsigned(x, 8)
                   : hasLevels || isUnsigned(x.elementType())
                       ? n[0]
                       : n[0] ^ double(1 << (form.bits - 1));
    return dequantizePacked(codes, axis, form, elementType);
  }
  auto spread = [&](Tensor parameter) {
    return spreadOver(x, parameter, axis, blockSize);
  };
  if (x.elementType().isFloat())
    return convert((zero && !isZero(zero) ? x - spread(zero) : x) *
                       asFloat(spread(scale)),
                   elementType);
  return dequantize(
      {x, spread(scale),
       zero ? spread(zero) : n.graph.fill(x.elementType(), {}, 0.0)},
      elementType);
}

void addQuantizationOperators(OperatorTable &table) {
  table["QuantizeLinear"] = importQuantize;
  table["DequantizeLinear"] = importDequantize;
  table["DynamicQuantizeLinear"] = [](Node &n) {
    Quantized y = quantizeDynamically(n[0]);
    return Outputs{y.values, y.scale, y.zero};
  };
  table["MatMulInteger"] = [](Node &n) {
    return integerMatmul(readBytes(n, 0, {}, 2, -2),
                         readBytes(n, 1, {}, 3, -1));
  };
  table["ConvInteger"] = [](Node &n) {
    Quantized x = readBytes(n, 0, {}, 2, 1), w = readBytes(n, 1, {}, 3, 0);
    std::optional<Window> window = readFilterWindow(n, x.values, w.values);
    return window ? convolveIntegers(x, w, n.integer("group", 1), *window)
                  : x.values;
  };
  table["QLinearMatMul"] = importQLinearMatMul;
  table["QLinearConv"] = importQLinearConv;
}

} // namespace kerf
