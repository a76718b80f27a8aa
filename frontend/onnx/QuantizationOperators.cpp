// Quantisation. All its forms become one: a contraction of the stored 8-bit
// integers, corrected for their zero points in int32, and then scaled. Maps do
// the rest, so requantising fuses into the contraction's kernel.

#include "frontend/onnx/Operators.h"

#include "ir/Folding.h"

namespace kerf {
namespace {

Tensor asInt32(Tensor x) { return convert(x, x.graph().ops.getI32Type()); }
Tensor asFloat(Tensor x) { return convert(x, x.graph().ops.getF32Type()); }
bool isSingle(Tensor x) { return numElements(x.shape()) == 1; }

/// A scale or a zero point, shaped to broadcast against `x`.
Tensor spreadOver(Tensor x, Tensor parameter, int64_t axis,
                  int64_t blockSize = 0) {
  if (isSingle(parameter) && blockSize == 0)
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

/// The same numbers, stored as signed or as unsigned bytes.
/// Instructions for dot products take an unsigned lhs and a signed rhs.
Quantized withSignedness(Quantized x, bool isSigned) {
  if (isUnsigned(x.values.elementType()) != isSigned)
    return x;
  OpBuilder &ops = x.values.graph().ops;
  Type type = isSigned ? ops.getI8Type() : ops.getIntegerType(8, false);
  for (Tensor *part : {&x.values, &x.zero})
    *part = convert(asInt32(*part) + (isSigned ? -128 : 128), type);
  return x;
}

/// `steps` is the value over its scale.
Tensor requantize(Tensor steps, Tensor zero) {
  return convert(round(steps) + convert(zero, steps.elementType()),
                 zero.elementType());
}

/// The inputs from `first` on are a scale and a zero point.
Quantized readParameters(Node &n, Tensor x, size_t first, int64_t axis,
                         Type type, int64_t blockSize = 0) {
  return {x, spreadOver(x, n[first], axis, blockSize),
          n.optional(first + 1) ? spreadOver(x, n[first + 1], axis, blockSize)
                                : n.graph.fill(type, {}, 0.0)};
}

bool isSameNumber(Tensor a, Tensor b) {
  return a.type() == b.type() && isSingle(a) && knownReals(a.value()) &&
         knownReals(a.value()) == knownReals(b.value());
}

bool isPositive(Tensor scale) {
  std::optional<std::vector<double>> known =
      isSingle(scale) ? knownReals(scale.value()) : std::nullopt;
  return known && known->front() > 0 &&
         std::isnormal(float(256 * known->front()));
}

Tensor dequantize(Node &n, const Quantized &x, Type type) {
  Tensor y = convert(
      asFloat(asInt32(x.values) - asInt32(x.zero)) * asFloat(x.scale), type);
  if (x.values.elementType().isInteger(8))
    n.noteDequantized(y, x);
  return y;
}

Tensor importQuantize(Node &n) {
  n.ignore({"saturate", "precision"}); // For 8-bit floats, and never below f32.
  Type type = n.integer("output_dtype", 0)
                  ? n.elementType("output_dtype")
                  : n.graph.ops.getIntegerType(8, false);
  Quantized to = readParameters(n, n[0], 1, n.integer("axis", 1), type,
                                n.integer("block_size", 0));
  std::optional<Quantized> from = n.quantized(0);
  if (from && n[0].elementType().isF32() &&
      isSameNumber(from->scale, to.scale) &&
      isSameNumber(from->zero, to.zero) && isPositive(to.scale))
    return from->values;
  return requantize(asFloat(n[0]) / asFloat(to.scale), to.zero);
}

Tensor importDequantize(Node &n) {
  Type type = n.integer("output_dtype", 0) ? n.elementType("output_dtype")
                                           : n[1].elementType();
  Quantized x = readParameters(n, n[0], 1, n.integer("axis", 1),
                               n[0].elementType(), n.integer("block_size", 0));
  return dequantize(n, x, type);
}

Outputs importDynamicQuantize(Node &n) {
  Tensor x = n[0];
  Axes all = axisRange(0, x.rank());
  Tensor low = minimum(reshape(reduce(Combiner::Min, x, all), {}), 0);
  Tensor high = maximum(reshape(reduce(Combiner::Max, x, all), {}), 0);
  Tensor scale = where(equal(high, low), 1, (high - low) / 255);
  Tensor zero =
      convert(round(-low / scale), n.graph.ops.getIntegerType(8, false));
  return {requantize(x / scale, zero), scale, zero};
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

/// The values less their zero points, for a sum that int32 may not hold.
Tensor centered(const Quantized &x) {
  return asFloat(asInt32(x.values) - asInt32(x.zero));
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
                    : matmul(centered(a), centered(b));
  return requantizeSums(n, sums, asFloat(a.scale) * asFloat(b.scale));
}

Tensor importQLinearConv(Node &n) {
  Quantized x = readFactor(n, 0, 1, 2, 1), w = readFactor(n, 3, 4, 5, 0);
  Tensor sums = fitsInt32(numElements(without(w.values.shape(), 0)))
                    ? integerConv(n, x, w)
                    : convolve(n, centered(x), centered(w));
  if (n.optional(8))
    sums = sums + convert(spreadOver(sums, n[8], 1), sums.elementType());
  return requantizeSums(n, sums,
                        x.scale * spreadOver(sums, flatten(w.scale), 1));
}

} // namespace

bool isZero(Tensor x) {
  std::optional<std::vector<double>> values = knownReals(x.value());
  return values &&
         llvm::all_of(*values, [](double value) { return value == 0; });
}

Tensor selectFromInput(Node &n, function_ref<Tensor(Tensor)> select) {
  std::optional<Quantized> x = n.quantized(0);
  if (!x || !isPositive(x->scale) || !isSingle(x->zero))
    return select(n[0]);
  x->values = select(x->values);
  return dequantize(n, *x, n[0].elementType());
}

bool isEvenAlong(const std::optional<Quantized> &x, ArrayRef<int64_t> axes) {
  return x && llvm::all_of(axes, [&](int64_t axis) {
           int64_t fromEnd = axis < 0 ? axis : axis - x->values.rank();
           return llvm::all_of(ArrayRef{x->scale, x->zero},
                               [&](Tensor parameter) {
                                 return parameter.rank() < -fromEnd ||
                                        parameter.extent(fromEnd) == 1;
                               });
         });
}

bool fitsInt32(const SymInt &depth) {
  return provablyLessEqual(depth, INT32_MAX / (UINT8_MAX * UINT8_MAX));
}

Tensor rescale(Tensor sums, Tensor first, Tensor second, Type type) {
  return convert(asFloat(sums) * (asFloat(first) * asFloat(second)), type);
}

/// sum((a - p)(b - q)) = sum(ab) - p sum(b - q) - q sum(a)
Tensor integerMatmul(const Quantized &lhs, const Quantized &rhs) {
  Quantized a = withSignedness(lhs, false), b = withSignedness(rhs, true);
  if (a.values.rank() < 2 || b.values.rank() < 2)
    return matmul(asInt32(a.values) - asInt32(a.zero),
                  asInt32(b.values) - asInt32(b.zero));
  Tensor sums = matmul(a.values, b.values);
  if (!isZero(a.zero))
    sums = sums - asInt32(a.zero) * reduce(Combiner::Sum,
                                           asInt32(b.values) - asInt32(b.zero),
                                           -2);
  if (!isZero(b.zero))
    sums =
        sums - asInt32(b.zero) * reduce(Combiner::Sum, asInt32(a.values), -1);
  return sums;
}

/// Likewise. The padding is the input's zero point.
Tensor integerConv(Node &n, const Quantized &input, const Quantized &filter) {
  Quantized x = withSignedness(input, false), w = withSignedness(filter, true);
  if (!isSingle(x.zero))
    return n.graph.fail("the input must have one zero point");
  Tensor sums = convolve(n, x.values, w.values, x.zero);
  auto perChannel = [&](Tensor values) {
    return spreadOver(sums, flatten(values), 1);
  };
  if (!isZero(x.zero))
    sums = sums -
           perChannel(asInt32(x.zero) *
                      reduce(Combiner::Sum, asInt32(w.values) - asInt32(w.zero),
                             axisRange(1, w.values.rank())));
  if (isZero(w.zero) || n.graph.failed())
    return sums;
  // One filter of ones for each group sums its windows.
  int64_t groups = n.integer("group", 1);
  Tensor windows =
      convolve(n, x.values,
               n.graph.fill(w.values.elementType(),
                            join(groups, w.values.shape().drop_front()), 1.0),
               x.zero);
  return sums - perChannel(asInt32(w.zero)) *
                    view(windows, sums.shape(), [&](Index i) {
                      i[1] = floorDiv(i[1], floorDiv(sums.extent(1), groups));
                      return i;
                    });
}

void addQuantizationOperators(OperatorTable &table) {
  table["QuantizeLinear"] = importQuantize;
  table["DequantizeLinear"] = importDequantize;
  table["DynamicQuantizeLinear"] = importDynamicQuantize;
  table["MatMulInteger"] = [](Node &n) {
    return integerMatmul(readFactor(n, 0, {}, 2, -2),
                         readFactor(n, 1, {}, 3, -1));
  };
  table["ConvInteger"] = [](Node &n) {
    return integerConv(n, readFactor(n, 0, {}, 2, 1),
                       readFactor(n, 1, {}, 3, 0));
  };
  table["QLinearMatMul"] = importQLinearMatMul;
  table["QLinearConv"] = importQLinearConv;
}

} // namespace kerf
