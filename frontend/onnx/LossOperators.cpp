// Classification losses.

#include "frontend/formulas/Losses.h"
#include "frontend/onnx/Operators.h"

namespace kerf {
namespace {

/// `logs` is [batch, classes, ...], and the labels are input 1.
Tensor importLoss(Node &n, Tensor logs) {
  using enum LossReduction;
  return negativeLikelihood(
      logs, n[1], n.optional(2),
      n.has("ignore_index") ? std::optional(n.integer("ignore_index"))
                            : std::nullopt,
      n.choice<LossReduction>("reduction",
                              {{"mean", Mean}, {"sum", Sum}, {"none", None}}));
}

} // namespace

void addLossOperators(OperatorTable &table) {
  table["NegativeLogLikelihoodLoss"] = [](Node &n) {
    return importLoss(n, n[0]);
  };
  table["SoftmaxCrossEntropyLoss"] = [](Node &n) {
    Tensor logs = softmax(n[0], 1, /*log=*/true);
    return Outputs{importLoss(n, logs), logs};
  };
  computeInFloat32(table,
                   {"NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"});
}

} // namespace kerf
