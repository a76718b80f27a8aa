// Activations, softmax and dropout.

#include "frontend/formulas/Elementwise.h"
#include "frontend/torch/Operators.h"

namespace kerf::torch {
namespace {

Tensor scaledElu(Tensor x, double alpha, double scale, double inputScale) {
  return scale *
         where(x > 0, x, alpha * applyReal<math::ExpM1Op>(x * inputScale));
}

/// Outside training it changes nothing.
Item importDropout(Node &n) {
  double share = n.real("p");
  if (n.flag("train", true) && share != 0)
    refuseTraining(n);
  return n.item(0);
}

} // namespace

void addActivationOperators(OperatorTables &tables) {
  OperatorTable &table = tables.fresh;
  table.add("relu", [](Node &n) { return relu(n[0]); });
  table.add("relu6", [](Node &n) { return clamp(n[0], 0, 6); });
  table.add("hardtanh", [](Node &n) {
    return clamp(n[0], n.operand("min_val", -1), n.operand("max_val", 1));
  });
  table.add("threshold_backward", [](Node &n) {
    return where(n["self"] <= n["threshold"], 0, n["grad_output"]);
  });
  table.add("threshold", [](Node &n) {
    return where(n[0] <= n["threshold"], n["value"], n[0]);
  });
  table.add("leaky_relu", [](Node &n) {
    return leakyRelu(n[0], n.operand("negative_slope", 0.01));
  });
  table.add("rrelu", [](Node &n) {
    double slope = (n.real("lower", 1.0 / 8) + n.real("upper", 1.0 / 3)) / 2;
    return n.flag("training")
               ? refuseTraining(n)
               : leakyRelu(n[0], n.graph.fill(n.computeType(), {}, slope));
  });
  table.add("_prelu_kernel", [](Node &n) { return leakyRelu(n[0], n[1]); });
  table.add("prelu", [](Node &n) {
    Tensor x = n[0], slopes = flatten(n[1]);
    return leakyRelu(
        x, reshape(slopes,
                   x.rank() < 2 ? Shape() : alongAxis(slopes.extent(0), x, 1)));
  });
  table.add("elu", [](Node &n) {
    return scaledElu(n[0], n.real("alpha", 1), n.real("scale", 1),
                     n.real("input_scale", 1));
  });
  table.add("selu", [](Node &n) {
    return scaledElu(n[0], 1.6732632423543772, 1.0507009873554805, 1);
  });
  table.add("celu", [](Node &n) {
    return scaledElu(n[0], n.real("alpha", 1), 1, 1 / n.real("alpha", 1));
  });
  table.add("gelu", [](Node &n) {
    return n.choice("approximate", {"none", "tanh"}) == "none" ? gelu(n[0])
                                                               : tanhGelu(n[0]);
  });
  table.add("sigmoid special_expit", [](Node &n) { return sigmoid(n[0]); });
  table.add("log_sigmoid log_sigmoid_forward",
            [](Node &n) { return -softplus(-n[0]); });
  table.add("silu", [](Node &n) { return swish(n[0]); });
  table.add("mish", [](Node &n) { return mish(n[0]); });
  table.add("hardsigmoid",
            [](Node &n) { return hardSigmoid(n[0], 1.0 / 6, 0.5); });
  table.add("hardswish", [](Node &n) { return hardSwish(n[0]); });
  table.add("softplus", [](Node &n) {
    Tensor beta = n.operand("beta", 1), x = n[0] * beta;
    return where(x > n.operand("threshold", 20), n[0], softplus(x) / beta);
  });
  table.add("glu", [](Node &n) {
    Tensor x = n[0];
    int64_t axis = n.integer("dim", -1);
    SymInt half = floorDiv(x.extent(axis), 2);
    return slice(x, axis, 0, half) * sigmoid(slice(x, axis, half, half));
  });

  for (bool isLogarithm : {false, true})
    table.add(isLogarithm ? "log_softmax _log_softmax" : "softmax _softmax",
              [isLogarithm](Node &n) {
                n.ignore({"half_to_float"});
                return softmax(withAnAxis(n.factor(0)), n.integer("dim"),
                               isLogarithm);
              });
  table.add("_safe_softmax", [](Node &n) {
    return maskableSoftmax(withAnAxis(n.factor(0)), n.integer("dim"));
  });

  tables.views.add(
      "dropout feature_dropout alpha_dropout feature_alpha_dropout",
      importDropout);
  table.add("native_dropout", [](Node &n) {
    Tensor x = importDropout(n).tensor;
    return Outputs{x, n.graph.fill(n.type(1), n.shape(1), 1.0)};
  });
}

} // namespace kerf::torch
