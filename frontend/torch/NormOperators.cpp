// Normalisation.

#include "frontend/formulas/Norms.h"
#include "frontend/formulas/Reductions.h"
#include "frontend/torch/Operators.h"

#include <cfloat>

namespace kerf::torch {
namespace {

constexpr double defaultEpsilon = 1e-5;

/// Applies the optional weight and bias, which have the given shape in `y`.
Tensor scaleAndShift(Node &n, Tensor y, function_ref<Shape(Tensor)> shapeOf) {
  auto parameter = [&](Key key) { return reshape(n[key], shapeOf(n[key])); };
  y = widen(y);
  y = n.has("weight") ? y * parameter("weight") : y;
  return n.has("bias") ? y + parameter("bias") : y;
}

Tensor scaleAndShiftChannels(Node &n, Tensor y) {
  return scaleAndShift(n, y,
                       [&](Tensor) { return alongAxis(y.extent(1), y, 1); });
}

/// Adds the mean and one over the deviation, if the program uses them.
Outputs withStatistics(Node &n, Tensor y, Tensor x, ArrayRef<int64_t> axes,
                       double epsilon) {
  if (!n.isUsed(1) && !n.isUsed(2))
    return y;
  auto [center, scale] = statisticsOf(x, axes, epsilon);
  return {y, center, scale};
}

Axes normalizedAxes(Node &n, Tensor x) {
  return axisRange(
      x.rank() -
          std::min<int64_t>(std::ssize(n.sizes("normalized_shape")), x.rank()),
      x.rank());
}

Outputs importLayerNorm(Node &n) {
  n.ignore({"cudnn_enable"});
  Tensor x = n.factor(0);
  Axes axes = normalizedAxes(n, x);
  double epsilon = n.real("eps", defaultEpsilon);
  Tensor y = scaleAndShift(n, normalize(x, axes, epsilon),
                           [](Tensor own) { return Shape(own.shape()); });
  return withStatistics(n, y, x, axes, epsilon);
}

Tensor importRmsNorm(Node &n) {
  Tensor x = n.factor(0);
  double epsilon =
      n.real("eps", x.elementType().isF64() ? DBL_EPSILON : FLT_EPSILON);
  return scaleAndShift(
      n, normalize(x, normalizedAxes(n, x), epsilon, /*centered=*/false),
      [](Tensor own) { return Shape(own.shape()); });
}

Outputs importGroupNorm(Node &n) {
  n.ignore({"cudnn_enabled", "N", "C", "HxW"});
  Tensor x = n.factor(0);
  SymInt groups = n.size(n.has("group") ? "group" : "num_groups");
  n.graph.require(Relation::Ordered, 1, groups, "the number of groups");
  double epsilon = n.real("eps", defaultEpsilon);
  Tensor y = normalizeGroups(x, groups, epsilon);
  return withStatistics(n, scaleAndShiftChannels(n, reshape(y, x.shape())),
                        reshape(x, y.shape()), axesFrom(y, 2), epsilon);
}

/// A batch norm has statistics for each channel, and an instance norm for each
/// channel of each image. Both may take stored ones instead.
Outputs importChannelNorm(Node &n, bool measures, bool poolsBatch) {
  n.ignore({"momentum", "cudnn_enabled"});
  Tensor x = n[0];
  double epsilon = n.real("eps");
  if (measures && (n.has("running_mean") || n.has("running_var")))
    return n.graph.fail("it changes its running statistics; for inference, "
                        "call the module's eval() first");
  if (measures) {
    Axes axes = axisRange(2, x.rank());
    axes.insert(axes.begin(), poolsBatch, 0);
    return withStatistics(n,
                          scaleAndShiftChannels(n, normalize(x, axes, epsilon)),
                          x, axes, epsilon);
  }
  auto perChannel = [&](Key key, double otherwise) {
    return broadcastTo(n.operand(key, otherwise), x.extent(1));
  };
  Outputs outputs = batchNorm(x, perChannel("weight", 1), perChannel("bias", 0),
                              n["running_mean"], n["running_var"], epsilon);
  for (size_t saved = 1; saved < n.resultCount();
       ++saved) // In inference these are empty.
    outputs.push_back(n.isUsed(saved)
                          ? n.graph.fill(n.type(saved), SymInt(0), 0.0)
                          : Tensor());
  return outputs;
}

Outputs importWeightNorm(Node &n) {
  Tensor direction = n[0];
  Axes axes = axisRange(0, direction.rank());
  // Only -1 does not count from the end: it means that no axis is kept.
  if (int64_t kept = n.integer("dim", 0); kept != -1)
    llvm::erase(axes, direction.axis(kept));
  Tensor norms = vectorNorm(direction, 2, axes);
  return {direction * (n[1] / norms), norms};
}

} // namespace

void addNormOperators(OperatorTables &tables) {
  OperatorTable &table = tables.fresh;
  table.add("layer_norm native_layer_norm", importLayerNorm);
  table.add("rms_norm _fused_rms_norm", importRmsNorm);
  table.add("group_norm native_group_norm", importGroupNorm);
  table.add(
      "batch_norm native_batch_norm _native_batch_norm_legit "
      "_native_batch_norm_legit_no_training "
      "_batch_norm_no_update",
      [](Node &n) { return importChannelNorm(n, n.flag("training"), true); });
  table.add("instance_norm", [](Node &n) {
    return importChannelNorm(n, n.flag("use_input_stats"), false);
  });
  table.add("_weight_norm _weight_norm_interface", importWeightNorm);
}

} // namespace kerf::torch
