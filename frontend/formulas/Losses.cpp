#include "frontend/formulas/Losses.h"

#include "frontend/formulas/Reductions.h"

namespace kerf {

Tensor negativeLikelihood(Tensor logs, Tensor labels, Tensor classWeights,
                          std::optional<int64_t> ignoredLabel,
                          LossReduction reduction, Negatives negatives) {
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
      -squeeze(takeAlongAxis(logs, unsqueeze(labels, 1), 1, negatives), 1) *
          weights,
      0);

  auto total = [](Tensor x) {
    return reshape(reduce(Combiner::Sum, flatten(x), 0), {});
  };
  if (reduction == LossReduction::Mean)
    return total(losses) / total(weights);
  return reduction == LossReduction::Sum ? total(losses) : losses;
}

/// A path goes through the labels with a blank before, between and after them.
/// At each step it stays, moves on, or skips a blank between two that differ.
Tensor ctcLoss(Tensor logs, Tensor labels, Tensor logCounts, Tensor labelCounts,
               int64_t blank) {
  GraphBuilder &graph = logs.graph();
  SymInt batch = logs.extent(1), count = 2 * labels.extent(1) + 1;
  if (logs.rank() != 3 || labels.rank() != 2)
    return graph.fail("wanted [time, batch, classes], and [batch, labels]");
  Tensor state = coordinates(graph, count, 0),
         last = unsqueeze(2 * labelCounts, 1);
  auto shifted = [&](Tensor x, int64_t steps, double fill) {
    return slice(
        pad(x, {0, steps}, {0, 0}, scalarAttribute(x.elementType(), fill)), 1,
        0, count);
  };
  Tensor spread = take(
      pad(labels, {0, 0}, {0, 1}, scalarAttribute(labels.elementType(), 0)),
      state / 2, 1);
  Tensor classes =
      where(equal(state % 2, 1) & (state < last), spread, double(blank));
  Tensor maySkip = notEqual(classes, shifted(classes, 2, double(blank)));
  Tensor atStart =
      where(equal(state, 0), 0,
            graph.fill(logs.elementType(), {batch, count}, -INFINITY));
  auto step = [&](const SymInt &time, const Tensors &before) {
    Tensor paths =
        stack({before[0], shifted(before[0], 1, -INFINITY),
               where(maySkip, shifted(before[0], 2, -INFINITY), -INFINITY)},
              0);
    Tensor next =
        squeeze(logSumExp(paths, 0), 0) +
        takeAlongAxis(pick(logs, 0, time), classes, 1, Negatives::Refused);
    return Iteration{{where(graph.sizes(time, {}) < unsqueeze(logCounts, 1),
                            next, before[0])}};
  };
  Tensor ends = loop(graph, logs.extent(0), atStart, step)[0];
  return -squeeze(
      logSumExp(where((state <= last) & (state + 1 >= last), ends, -INFINITY),
                1),
      1);
}

} // namespace kerf
