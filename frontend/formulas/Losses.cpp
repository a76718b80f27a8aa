#include "frontend/formulas/Losses.h"

namespace kerf {

Tensor negativeLikelihood(Tensor logs, Tensor labels, Tensor classWeights,
                          std::optional<int64_t> ignoredLabel,
                          LossReduction reduction) {
  GraphBuilder &graph = logs.graph();
  labels = convert(labels, graph.ops.getI64Type());
  Tensor counts = ignoredLabel
                      ? notEqual(labels, graph.sizes(SymInt(*ignoredLabel), {}))
                      : equal(labels, labels);
  labels = where(counts, labels, 0);
  Tensor one = graph.fill(logs.elementType(), {}, 1.0);
  Tensor weights =
      where(counts, classWeights ? take(classWeights, labels, 0) : one, 0);
  Tensor losses = where(
      counts,
      -squeeze(takeAlongAxis(logs, unsqueeze(labels, 1), 1), 1) * weights, 0);

  auto total = [](Tensor x) {
    return reshape(reduce(Combiner::Sum, flatten(x), 0), {});
  };
  if (reduction == LossReduction::Mean)
    return total(losses) / total(weights);
  return reduction == LossReduction::Sum ? total(losses) : losses;
}

} // namespace kerf
