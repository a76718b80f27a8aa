// Norms and softmax.

#include "frontend/onnx/Operators.h"

namespace kerf {
namespace {

/// Shapes `parameter` to broadcast along axis 1 of `x`.
Tensor perChannel(Tensor parameter, Tensor x) {
  Shape ones(std::max<int64_t>(x.rank() - 2, 0), 1);
  return reshape(parameter, join(parameter.extent(0), ones));
}

Axes axesFrom(Tensor x, int64_t axis) {
  return axisRange(x.axis(axis), x.rank());
}

double epsilon(Node &n) {
  n.ignore({"stash_type"}); // Statistics are never narrower than f32.
  return n.real("epsilon", 1e-5);
}

Tensor importBatchNorm(Node &n) {
  n.ignore({"momentum"});
  // Until opset 14, more outputs were what asked for training.
  if (n.integer("training_mode", 0) || (n.opset < 14 && n.outputCount() > 1) ||
      !n.integer("spatial", 1))
    return n.graph.fail(
        "only inference, with one mean a channel, is supported");
  // The parameters may have other types than the input.
  auto parameter = [&](size_t input) {
    return convert(n[input], n[0].elementType());
  };
  Tensor scale = parameter(1) / sqrt(parameter(4) + epsilon(n)),
         shift = parameter(2) - parameter(3) * scale;
  return n[0] * perChannel(scale, n[0]) + perChannel(shift, n[0]);
}

Outputs importLayerNorm(Node &n) {
  Axes axes = axesFrom(n[0], n.integer("axis", -1));
  Tensor y = normalize(n[0], axes, epsilon(n)) * n[1];
  Outputs outputs = n.optional(2) ? y + n[2] : y;
  if (n.outputCount() > 1) {
    Tensor x = widen(n[0]), center = mean(x, axes), deviation = x - center;
    Tensor scale = 1 / sqrt(mean(deviation * deviation, axes) + epsilon(n));
    Type stash = n.graph.ops.getF32Type();
    outputs.append({convert(center, stash), convert(scale, stash)});
  }
  return outputs;
}

Tensor importGroupNorm(Node &n) {
  Tensor x = n[0];
  SymInt groups = n.integer("num_groups");
  SymInt size =
      floorDiv(numElements(select(x.shape(), axesFrom(x, 1))), groups);
  Tensor y = normalize(reshape(x, {x.extent(0), groups, size}), 2, epsilon(n));
  // Scale and bias were per group until opset 21, and are per channel since.
  if (n.opset >= 21)
    y = reshape(y, x.shape());
  return reshape(y * perChannel(n[1], y) + perChannel(n[2], y), x.shape());
}

/// The result has the scale's type, which need not be the data's.
Tensor importRmsNorm(Node &n) {
  Tensor x = n[0], scale = n[1];
  Type type = scale.elementType();
  if (x.elementType() != type) {
    Type wide = x.elementType().isF64() ? x.elementType() : scalarTypeOf(type);
    x = convert(x, wide);
    scale = convert(scale, wide);
  }
  Axes axes = axesFrom(x, n.integer("axis", -1));
  return convert(normalize(x, axes, epsilon(n), /*centered=*/false) * scale,
                 type);
}

Tensor importLocalResponseNorm(Node &n) {
  Tensor x = n[0];
  int64_t size = n.integer("size");
  Tensor squares =
      reshape(x * x, {x.extent(0), x.extent(1),
                      numElements(select(x.shape(), axisRange(2, x.rank())))});
  Tensor sums = pool(Combiner::Sum, squares,
                     {{size}, {1}, {1}, {(size - 1) / 2}, {size / 2}});
  return x / pow(n.real("bias", 1) + n.real("alpha", 1e-4) / double(size) *
                                         reshape(sums, x.shape()),
                 n.real("beta", 0.75));
}

Tensor importLpNorm(Node &n) {
  Tensor x = n[0];
  int64_t axis = n.integer("axis", -1), p = n.integer("p", 2);
  if (p != 1 && p != 2)
    return n.graph.fail("p is {}, but must be 1 or 2", p);
  Tensor norm = p == 1 ? reduce(Combiner::Sum, abs(x), axis)
                       : sqrt(reduce(Combiner::Sum, x * x, axis));
  return where(equal(norm, 0), 0, x / norm);
}

Tensor importSoftmax(Node &n, bool log) {
  if (n.opset >= 13)
    return softmax(n[0], n.integer("axis", -1), log);
  return softmax(n[0], axesFrom(n[0], n.integer("axis", 1)), log);
}

} // namespace

void addNormOperators(OperatorTable &table) {
  table["BatchNormalization"] = importBatchNorm;
  table["LayerNormalization"] = importLayerNorm;
  table["GroupNormalization"] = importGroupNorm;
  table["InstanceNormalization"] = [](Node &n) {
    Tensor y = normalize(n[0], axesFrom(n[0], 2), epsilon(n));
    return y * perChannel(n[1], y) + perChannel(n[2], y);
  };
  table["RMSNormalization"] = importRmsNorm;
  table["LRN"] = importLocalResponseNorm;
  table["LpNormalization"] = importLpNorm;
  table["MeanVarianceNormalization"] = [](Node &n) {
    Axes axes = n.integers("axes", {0, 2, 3});
    if (axes.empty())
      axes = axisRange(0, n[0].rank());
    Tensor deviation = n[0] - mean(n[0], axes);
    return deviation /
           (sqrt(mean(deviation * deviation, axes)) + n.real("epsilon", 1e-9));
  };
  table["Softmax"] = [](Node &n) { return importSoftmax(n, /*log=*/false); };
  table["LogSoftmax"] = [](Node &n) { return importSoftmax(n, /*log=*/true); };
  computeInFloat32(table, {"BatchNormalization", "LRN", "LpNormalization",
                           "MeanVarianceNormalization"});
}

} // namespace kerf
