// Classification losses.

#include "frontend/onnx/Operators.h"

namespace kerf {
namespace {

/// `logs` is [batch, classes, ...], and the labels are input 1.
Tensor negativeLikelihood(Node &n, Tensor logs) {
  Tensor labels = convert(n[1], n.graph.ops.getI64Type());
  Tensor counts =
      n.has("ignore_index")
          ? notEqual(labels,
                     n.graph.sizes(SymInt(n.integer("ignore_index")), {}))
          : equal(labels, labels);
  labels = where(counts, labels, 0);
  Tensor one = n.graph.fill(logs.elementType(), {}, 1.0);
  Tensor weights =
      where(counts, n.optional(2) ? take(n[2], labels, 0) : one, 0);
  Tensor losses = where(
      counts,
      -squeeze(takeAlongAxis(logs, unsqueeze(labels, 1), 1), 1) * weights, 0);

  StringRef reduction = n.choice("reduction", {"mean", "sum", "none"});
  auto total = [](Tensor x) {
    return reshape(reduce(Combiner::Sum, flatten(x), 0), {});
  };
  if (reduction == "mean")
    return total(losses) / total(weights);
  return reduction == "sum" ? total(losses) : losses;
}

} // namespace

void addLossOperators(OperatorTable &table) {
  table["NegativeLogLikelihoodLoss"] = [](Node &n) {
    return negativeLikelihood(n, n[0]);
  };
  table["SoftmaxCrossEntropyLoss"] = [](Node &n) {
    Tensor logs = softmax(n[0], 1, /*log=*/true);
    return Outputs{negativeLikelihood(n, logs), logs};
  };
  computeInFloat32(table,
                   {"NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"});
}

} // namespace kerf
