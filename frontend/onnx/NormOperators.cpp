// Norms and softmax.

#include "frontend/formulas/Norms.h"
#include "frontend/onnx/Operators.h"

namespace kerf {
namespace {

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
  return batchNorm(n[0], n[1], n[2], n[3], n[4], epsilon(n));
}

Outputs importLayerNorm(Node &n) {
  Axes axes = axesFrom(n[0], n.integer("axis", -1));
  Tensor y = normalize(n[0], axes, epsilon(n)) * n[1];
  Outputs outputs = n.optional(2) ? y + n[2] : y;
  if (n.outputCount() > 1) {
    auto [center, scale] = statisticsOf(n[0], axes, epsilon(n));
    Type stash = n.graph.ops.getF32Type();
    outputs.append({convert(center, stash), convert(scale, stash)});
  }
  return outputs;
}

Tensor importGroupNorm(Node &n) {
  Tensor x = n[0];
  Tensor y = normalizeGroups(x, n.integer("num_groups"), epsilon(n));
  // Scale and bias were per group until opset 21, and are per channel since.
  if (n.opset >= 21)
    y = reshape(y, x.shape());
  return reshape(scaleChannels(y, n[1], n[2]), x.shape());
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
    return scaleChannels(y, n[1], n[2]);
  };
  table["RMSNormalization"] = [](Node &n) {
    return rmsNorm(n[0], n[1], n.integer("axis", -1), epsilon(n));
  };
  // ONNX Runtime's, which it has among ONNX's own.
  table["SimplifiedLayerNormalization"] = [](Node &n) {
    int64_t axis = n.integer("axis", -1);
    Tensor x = widen(n[0]);
    Tensor scale = 1 / sqrt(mean(x * x, axesFrom(x, axis)) + epsilon(n));
    return Outputs{rmsNorm(n[0], n[1], axis, epsilon(n)),
                   convert(scale, n.graph.ops.getF32Type())};
  };
  table["LRN"] = [](Node &n) {
    return localResponseNorm(n[0], n.integer("size"), n.real("bias", 1),
                             n.real("alpha", 1e-4), n.real("beta", 0.75));
  };
  table["LpNormalization"] = [](Node &n) {
    return lpNormalize(n[0], n.integer("axis", -1), n.integer("p", 2));
  };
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
