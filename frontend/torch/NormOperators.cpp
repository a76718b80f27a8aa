// Normalisation.

#include "frontend/formulas/NormTraining.h"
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

/// The mean and one over the deviation, as the norm computes with them.
std::pair<Tensor, Tensor> rounded(Node &n, const Moments &moments,
                                  double epsilon) {
  return {convert(moments.mean, n.computeType()),
          convert(1 / sqrt(moments.variance + epsilon), n.computeType())};
}

/// An optional argument with an element for each channel of `x`.
Tensor perChannel(Node &n, Key key, Tensor x, double otherwise) {
  return reshape(broadcastTo(n.has(key)
                                 ? n.as(key, x.elementType())
                                 : n.graph.fill(x.elementType(), {}, otherwise),
                             x.extent(1)),
                 join(1, alongAxis(x.extent(1), x, 1)));
}

/// python/kerf/_torch/saving.py has the backward pass repeat these very steps.
Tensor applyStatistics(Node &n, Tensor x, Tensor center, Tensor rstd) {
  return (x - center) * (rstd * perChannel(n, "weight", x, 1)) +
         perChannel(n, "bias", x, 0);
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
  if (!n.isUsed(1) && !n.isUsed(2))
    return scaleAndShiftChannels(
        n, reshape(normalizeGroups(x, groups, epsilon), x.shape()));
  auto [center, rstd] = rounded(n, momentsOfGroups(x, groups), epsilon);
  return {applyStatistics(n, widen(x), forChannels(center, x),
                          forChannels(rstd, x)),
          center, rstd};
}

/// Gives its statistics too, and then any running ones after this batch.
Outputs importTrainingBatchNorm(Node &n) {
  Tensor x = n[0];
  Axes axes = axisRange(0, x.rank());
  llvm::erase(axes, x.axis(1));
  Moments moments = momentsOf(x, axes);
  auto [center, rstd] = rounded(n, moments, n.real("eps"));
  Outputs outputs{applyStatistics(n, x, center, rstd), center, rstd};
  Tensor count =
      convert(n.graph.sizes(numElements(select(x.shape(), axes)), {}),
              moments.mean.elementType());
  auto blended = [&](Key key, Tensor latest) {
    Tensor share = n.as("momentum", count.elementType());
    return flatten(latest) * share +
           n.as(key, count.elementType()) * (1 - share);
  };
  if (n.has("running_mean"))
    outputs.insert(
        outputs.end(),
        {blended("running_mean", moments.mean),
         blended("running_var", moments.variance * count / (count - 1))});
  return outputs;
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
  if (measures && poolsBatch)
    return importTrainingBatchNorm(n);
  if (measures) {
    Axes axes = axisRange(2, x.rank());
    return scaleAndShiftChannels(n, normalize(x, axes, epsilon));
  }
  Outputs outputs = batchNorm(x, flatten(perChannel(n, "weight", x, 1)),
                              flatten(perChannel(n, "bias", x, 0)),
                              n["running_mean"], n["running_var"], epsilon);
  // In inference, the saved statistics are empty.
  for (size_t saved = 1; saved < n.resultCount(); ++saved)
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

//===- Gradients ----------------------------------------------------------===//

/// Those that the program uses.
Outputs usedOf(Node &n, const NormGradients &gradients) {
  n.ignore({"output_mask"});
  Tensors all{gradients.x, gradients.weight, gradients.bias};
  for (auto [number, each] : llvm::enumerate(all))
    each = n.isUsed(number) ? reshape(each, n.shape(number)) : Tensor();
  return all;
}

Outputs importBatchNormGradients(Node &n) {
  Tensor x = widen(n.tensor("input"));
  bool measures = n.flag(n.has("update") ? "update" : "train");
  Key rstd = n.has("save_var") ? "save_var" : "save_invstd";
  n.ignore(
      {"running_mean", "running_var", "save_mean", rstd, "eps", "reserve"});
  Normalized norm{
      x, perChannel(n, measures ? "save_mean" : "running_mean", x, 0),
      measures ? perChannel(n, rstd, x, 1)
               : 1 / sqrt(perChannel(n, "running_var", x, 1) + n.real("eps")),
      perChannel(n, "weight", x, 1)};
  return usedOf(
      n, batchNormGradients(norm, n.as("grad_out", x.elementType()), measures));
}

Outputs importLayerNormGradients(Node &n) {
  n.ignore({"bias"});
  Tensor x = widen(n.tensor("input"));
  Type type = x.elementType();
  int64_t firstAxis = x.rank() - std::ssize(normalizedAxes(n, x));
  Shape ofRows =
      join(x.shape().take_front(firstAxis), Shape(x.rank() - firstAxis, 1));
  Normalized norm{x, reshape(n.as("mean", type), ofRows),
                  reshape(n.as("rstd", type), ofRows),
                  n.has("weight") ? n.as("weight", type)
                                  : n.graph.fill(type, {}, 1.0)};
  return usedOf(n, layerNormGradients(norm, n.as("grad_out", type), firstAxis));
}

Outputs importGroupNormGradients(Node &n) {
  n.ignore({"N", "C", "HxW"});
  Tensor x = widen(n.tensor("input"));
  Type type = x.elementType();
  Shape ofGroups{x.extent(0), n.size("group")};
  n.graph.require(Relation::Ordered, 1, ofGroups[1], "the number of groups");
  Normalized norm{x, reshape(n.as("mean", type), ofGroups),
                  reshape(n.as("rstd", type), ofGroups),
                  perChannel(n, "weight", x, 1)};
  return n.graph.failed()
             ? Outputs(x)
             : usedOf(n, groupNormGradients(norm, n.as("grad_out", type)));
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
  table.add("_native_batch_norm_legit_functional", [](Node &n) {
    if (n.flag("training"))
      return importTrainingBatchNorm(n);
    Outputs outputs = importChannelNorm(n, false, true);
    outputs.resize(3);
    outputs.insert(outputs.end(),
                   {n.tensor("running_mean"), n.tensor("running_var")});
    return outputs;
  });
  table.add("native_batch_norm_backward batch_norm_backward",
            importBatchNormGradients);
  table.add("native_layer_norm_backward", importLayerNormGradients);
  table.add("native_group_norm_backward", importGroupNormGradients);
  table.add("instance_norm", [](Node &n) {
    return importChannelNorm(n, n.flag("use_input_stats"), false);
  });
  table.add("_weight_norm _weight_norm_interface", importWeightNorm);
}

} // namespace kerf::torch
