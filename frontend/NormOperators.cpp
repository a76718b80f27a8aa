// Norms and softmax.

#include "frontend/Operators.h"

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
  if (n.integer("training_mode", 0) || !n.integer("spatial", 1))
    return n.graph.fail(
        "only inference, with one mean a channel, is supported");
  Tensor scale = n[1] / sqrt(n[4] + epsilon(n));
  return n[0] * perChannel(scale, n[0]) + perChannel(n[2] - n[3] * scale, n[0]);
}

Outputs importLayerNorm(Node &n) {
  Axes axes = axesFrom(n[0], n.integer("axis", -1));
  Tensor y = normalize(n[0], axes, epsilon(n)) * n[1];
  Outputs outputs = n.optional(2) ? y + n[2] : y;
  if (n.outputCount() > 1) {
    Tensor center = mean(n[0], axes), deviation = n[0] - center;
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
  table["RMSNormalization"] = [](Node &n) {
    Axes axes = axesFrom(n[0], n.integer("axis", -1));
    return normalize(n[0], axes, epsilon(n), /*centered=*/false) * n[1];
  };
  table["Softmax"] = [](Node &n) { return importSoftmax(n, /*log=*/false); };
  table["LogSoftmax"] = [](Node &n) { return importSoftmax(n, /*log=*/true); };
}

} // namespace kerf
