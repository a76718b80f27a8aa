// Operators on bytes. Most are an ordinary one between dequantising and
// quantising, which the `quantized-products` pass knows what to do with.

#include "frontend/formulas/Elementwise.h"
#include "frontend/formulas/Quantization.h"
#include "frontend/onnx/microsoft/Microsoft.h"

namespace kerf::microsoft {
namespace {

Tensor realsOf(const Quantized &x) {
  return dequantize(x, x.values.graph().ops.getF32Type());
}

/// The input `first`, which its scale and its zero point follow.
Tensor readReals(Node &n, size_t first) {
  return realsOf(readBytes(n, first, first + 1, first + 2));
}

/// Quantises `y` by the inputs from `scale` on. With no zero point, it has the
/// type of the input `like`.
Tensor toBytes(Node &n, Tensor y, size_t scale, size_t like = 0) {
  return requantize(y / reshape(asFloat(n[scale]), {}),
                    n.optional(scale + 1)
                        ? reshape(n[scale + 1], {})
                        : n.graph.fill(n[like].elementType(), {}, 0.0));
}

/// The f32 product of the reals that `a` and `b` stand for, with `bias` among
/// its integer sums.
Tensor multiply(const Quantized &a, const Quantized &b, Tensor bias = {}) {
  Tensor sums = centeredMatmul(a, b);
  if (bias)
    sums = sums + convert(bias, sums.elementType());
  return asFloat(sums) * (asFloat(a.scale) * asFloat(b.scale));
}

Tensor importQGemm(Node &n) {
  for (auto [input, flag] : {std::pair{0, "transA"}, {3, "transB"}})
    if (n.integer(flag, 0))
      n.replaceInput(input, moveAxis(n[input], -1, 0));
  Tensor y =
      multiply(readBytes(n, 0, 1, 2), readBytes(n, 3, 4, 5), n.optional(6)) *
      n.real("alpha", 1);
  return n.optional(7) ? toBytes(n, y, 7) : y;
}

Tensor importQLinearConcat(Node &n) {
  Tensors parts;
  for (size_t first = 2; first < std::max<size_t>(n.items().size(), 3);
       first += 3)
    parts.push_back(toBytes(n, readReals(n, first), 0, first));
  return concat(parts, n.integer("axis"));
}

Tensor importQLinearSoftmax(Node &n) {
  Tensor x = readReals(n, 0);
  int64_t axis = n.integer("axis", -1);
  return toBytes(
      n, softmax(x, n.integer("opset") < 13 ? axesFrom(x, axis) : Axes{axis}),
      3);
}

Tensor importQLinearReduceMean(Node &n) {
  Axes axes = n[0].axes(n.integers("axes", {}));
  Tensor y = toBytes(n, mean(readReals(n, 0), axes), 3);
  return n.integer("keepdims") ? y : squeeze(y, axes);
}

Outputs importQEmbedNorm(Node &n) {
  auto table = [&](size_t number) {
    return n.optional(2 + number)
               ? realsOf(readBytes(n, 2 + number, 8 + number, 13 + number))
               : Tensor();
  };
  for (size_t input : {2, 3, 5, 6})
    n[input]; // Fails if it is missing. Only the segments' table may be.
  if (n.graph.failed())
    return n[0];
  return embedAndNormalize(
      n, {table(0), table(1), table(2), table(3), table(4)}, n.optional(7), {});
}

/// Its weights are [directions, inputs, gates], with a scale for each direction
/// or for each gate too.
Outputs importQuantizedLstm(Node &n) {
  for (auto [values, scale] : {std::pair{1, 8}, {2, 10}}) {
    Tensor w = n[values];
    auto shaped = [&](Tensor x) {
      return x.rank() == 2 ? unsqueeze(x, 1) : spreadOver(w, x, 0);
    };
    n.replaceInput(
        values,
        moveAxis(realsOf({w, shaped(n[scale]), shaped(n[scale + 1])}), -1, -2));
  }
  return importLstm(n,
                    [](Tensor x) { return realsOf(quantizeDynamically(x)); });
}

/// Makes `entry` take and give its channels last, if the node asks for that.
Tensor inLayoutOf(Node &n, function_ref<Outputs(Node &)> entry) {
  if (!n.integer("channels_last", 0))
    return entry(n)[0].tensor;
  n.replaceInput(0, moveAxis(n[0], -1, 1));
  return moveAxis(entry(n)[0].tensor, 1, -1);
}

} // namespace

void addQuantizedOperators(OperatorTable &table,
                           const OperatorTable &standard) {
  for (StringRef name : {"QuantizeLinear", "DequantizeLinear"})
    table[name] = standard.at(name);

  table["QLinearAdd"] = [](Node &n) {
    return toBytes(n, readReals(n, 0) + readReals(n, 3), 6);
  };
  table["QLinearMul"] = [](Node &n) {
    return toBytes(n, readReals(n, 0) * readReals(n, 3), 6);
  };
  table["QLinearSigmoid"] = [](Node &n) {
    return toBytes(n, sigmoid(readReals(n, 0)), 3);
  };
  table["QLinearLeakyRelu"] = [](Node &n) {
    return toBytes(n, leakyRelu(readReals(n, 0), n.real("alpha", 0.01)), 3);
  };
  table["QLinearWhere"] = [](Node &n) {
    return toBytes(n, where(n[0], readReals(n, 1), readReals(n, 4)), 7, 1);
  };
  table["QLinearConcat"] = importQLinearConcat;
  table["QLinearSoftmax"] = importQLinearSoftmax;
  table["QLinearReduceMean"] = importQLinearReduceMean;
  for (StringRef name : {"AveragePool", "GlobalAveragePool"})
    table[("QLinear" + name).str()] = [pool = standard.at(name)](Node &n) {
      Tensor bytes = n[0];
      n.replaceInput(0, readReals(n, 0));
      Tensor y = inLayoutOf(n, pool);
      n.replaceInput(0, bytes);
      return toBytes(n, y, 3);
    };
  table["QLinearConv"] = [conv = standard.at("QLinearConv")](Node &n) {
    return inLayoutOf(n, conv);
  };
  table["NhwcMaxPool"] = [pool = standard.at("MaxPool")](Node &n) {
    n.replaceInput(0, moveAxis(n[0], -1, 1));
    return moveAxis(pool(n)[0].tensor, 1, -1);
  };

  table["QGemm"] = importQGemm;
  table["DynamicQuantizeMatMul"] = [](Node &n) {
    Quantized a = quantizeDynamically(n[0]);
    return plusOptional(n, multiply(a, readBytes(n, 1, 2, 3)), 4);
  };
  table["MatMulIntegerToFloat"] = [](Node &n) {
    Tensor y = multiply(readBytes(n, 0, 2, 4), readBytes(n, 1, 3, 5));
    return plusOptional(n, convert(y, n[2].elementType()), 6);
  };
  table["QAttention"] = [](Node &n) {
    Tensor y = multiply(readBytes(n, 0, 3, 6), readBytes(n, 1, 4, 7));
    return attendProjection(n, convert(y, n[2].elementType()) + n[2],
                            n.optional(5), n.optional(8), {});
  };
  table["QEmbedLayerNormalization"] = importQEmbedNorm;
  table["DynamicQuantizeLSTM"] = importQuantizedLstm;
}

} // namespace kerf::microsoft
