// Pooling over one, two or three axes.

#include "frontend/formulas/PoolGradients.h"
#include "frontend/formulas/Pools.h"
#include "frontend/torch/Operators.h"

namespace kerf::torch {
namespace {

Window poolWindow(Node &n, int64_t rank) {
  Axes taps = n.perAxis("kernel_size", rank);
  return readWindow(n, taps, taps);
}

Outputs importMaxPool(Node &n, int64_t rank) {
  Tensor x = withRank(n.tensor(0), rank + 2);
  Window window = poolWindow(n, rank);
  if (n.graph.failed())
    return x;
  window = n.flag("ceil_mode") ? withCeilMode(x, window) : window;
  Tensor largest = maxPool(x, window);
  return {largest,
          n.isUsed(1) ? positionsOfLargest(x, largest, window) : Tensor()};
}

Tensor importAveragePool(Node &n, int64_t rank) {
  Tensor x = withRank(n[0], rank + 2);
  Window given = poolWindow(n, rank);
  bool countsPadding = n.flag("count_include_pad", true);
  if (n.graph.failed())
    return x;
  Window window = n.flag("ceil_mode") ? withCeilMode(x, given) : given;
  if (n.has("divisor_override"))
    return channelsFirst(pool(Combiner::Sum, channelsLast(x), window)) /
           n["divisor_override"];
  return averagePool(x, window, countsPadding ? &given : nullptr);
}

Outputs importAdaptivePool(Node &n, int64_t rank, bool takesMax) {
  Tensor x = withRank(n[0], rank + 2);
  Shape extents = n.sizes("output_size");
  if (extents.size() == 1)
    extents.resize(rank, SymInt(extents[0]));
  for (const SymInt &extent : extents)
    n.graph.require(Relation::Ordered, 0, extent, "the output size");
  if (std::ssize(extents) != rank || n.graph.failed())
    return n.graph.fail("wanted {} output sizes", rank);
  if (numElements(extents) == 0)
    return Tensors(2, n.graph.fill(n.type(), n.shape(), 0.0));
  if (!takesMax)
    return adaptiveAveragePool(x, extents);
  auto [largest, positions] = adaptiveMaxPool(x, extents);
  return {largest, positions};
}

//===- Gradients ----------------------------------------------------------===//

struct PoolGradient {
  PoolGradient(Node &n, int64_t rank)
      : x(withRank(n.tensor("self"), rank + 2)),
        gradient(withRank(n["grad_output"], rank + 2)),
        image(x.shape().drop_front(std::min<int64_t>(x.rank(), 2))) {}

  Tensor positions(Node &n) const {
    return reshape(n.tensor("indices"), gradient.shape());
  }

  Tensor x, gradient;
  Shape image;
};

Tensor importMaxPoolGradient(Node &n, int64_t rank) {
  n.ignore({"ceil_mode"}); // The gradient has each window.
  PoolGradient given(n, rank);
  Window window = poolWindow(n, rank);
  return n.graph.failed() ? given.x
                          : maxPoolGradient(given.gradient, given.positions(n),
                                            given.image, window);
}

Tensor importAveragePoolGradient(Node &n, int64_t rank) {
  PoolGradient given(n, rank);
  Window plain = poolWindow(n, rank);
  bool countsPadding = n.flag("count_include_pad");
  if (n.graph.failed())
    return given.x;
  Window window = n.flag("ceil_mode") ? withCeilMode(given.x, plain) : plain;
  return sumPoolGradient(n.has("divisor_override")
                             ? given.gradient / n["divisor_override"]
                             : divideByAreas(given.gradient, given.image,
                                             window,
                                             countsPadding ? &plain : nullptr),
                         given.image, window);
}

void addPoolGradients(OperatorTable &table, int64_t rank) {
  table.add(formatText("max_pool{}d_with_indices_backward", rank),
            [rank](Node &n) { return importMaxPoolGradient(n, rank); });
  table.add(formatText("avg_pool{}d_backward", rank),
            [rank](Node &n) { return importAveragePoolGradient(n, rank); });
  table.add(
      formatText("_adaptive_avg_pool{}d_backward", rank), [rank](Node &n) {
        PoolGradient given(n, rank);
        for (const SymInt &extent :
             join(given.image, given.gradient.shape().drop_front(2)))
          n.graph.require(Relation::Ordered, 1, extent, "the image");
        return n.graph.failed()
                   ? given.x
                   : adaptiveAveragePoolGradient(given.gradient, given.image);
      });
  table.add(
      formatText(
          "adaptive_max_pool{0}d_backward fractional_max_pool{0}d_backward",
          rank),
      [rank](Node &n) {
        n.ignore({"kernel_size", "output_size"});
        PoolGradient given(n, rank);
        return n.graph.failed()
                   ? given.x
                   : pickingGradient(given.gradient, given.positions(n),
                                     given.image);
      });
}

} // namespace

void addPoolOperators(OperatorTables &tables) {
  OperatorTable &table = tables.fresh;
  for (int64_t rank : {1, 2, 3}) {
    table.add(formatText("max_pool{0}d max_pool{0}d_with_indices", rank),
              [rank](Node &n) { return importMaxPool(n, rank); });
    table.add(formatText("avg_pool{}d", rank),
              [rank](Node &n) { return importAveragePool(n, rank); });
    table.add(formatText("adaptive_max_pool{}d", rank),
              [rank](Node &n) { return importAdaptivePool(n, rank, true); });
    table.add(
        rank == 1
            ? "adaptive_avg_pool1d"
            : formatText("adaptive_avg_pool{0}d _adaptive_avg_pool{0}d", rank),
        [rank](Node &n) { return importAdaptivePool(n, rank, false); });
    if (rank > 1)
      addPoolGradients(table, rank);
  }
}

} // namespace kerf::torch
