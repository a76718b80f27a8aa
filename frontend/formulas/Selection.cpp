#include "frontend/formulas/Selection.h"

namespace kerf {
namespace {

/// The coordinates in `shape` of flat `positions`.
Tensors unravel(Tensor positions, ArrayRef<SymInt> shape) {
  Tensors all(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    Tensor extent = positions.graph().sizes(shape[axis], {});
    all[axis] = axis == 0 ? positions : positions % extent;
    positions = positions / extent;
  }
  return all;
}

} // namespace

Tensor nonZero(Tensor x) {
  GraphBuilder &graph = x.graph();
  Tensor positions = truePositions(flatten(convert(x, graph.ops.getI1Type())));
  if (x.rank() == 0)
    return graph.fill(positions.elementType(), {0, positions.extent(0)}, 0.0);
  return stack(unravel(positions, x.shape()), 0);
}

/// Works on rows, which it sorts by each column in turn, from the last.
UniqueSlices uniqueAlong(Tensor x, int64_t axis, bool isSorted) {
  GraphBuilder &graph = x.graph();
  axis = x.axis(axis);
  if (graph.failed())
    return {x, x, x, x};
  SymInt count = x.extent(axis), width = numElements(without(x.shape(), axis));
  Tensor rows = reshape(moveAxis(x, axis, 0), {count, width}),
         all = coordinates(graph, count, 0);
  auto sortedBy = [&](Tensor order, const SymInt &column) {
    return take(order,
                argsort(take(pick(rows, 1, column), order, 0), 0, count, false),
                0);
  };
  Tensor order =
      width == 1
          ? sortedBy(all, 0)
          : loop(graph, width, all,
                 [&](const SymInt &step, const Tensors &before) {
                   return Iteration{{sortedBy(before[0], width - 1 - step)}};
                 })[0];

  rows = take(rows, order, 0);
  Tensor differs = notEqual(rows, take(rows, maximum(all - 1, 0), 0));
  Tensor isFirst =
      squeeze(reduce(Combiner::Max, differs, 1), 1) | equal(all, 0);
  Tensor starts = truePositions(isFirst);
  SymInt groups = starts.extent(0);
  Tensor firsts = take(order, starts, 0);
  Tensor counts =
      slice(concat({starts, graph.sizes(count, SymInt(1))}, 0), 0, 1, groups) -
      starts;
  Tensor inverse = scatter(
      all, order,
      scan(Combiner::Sum, convert(isFirst, all.elementType()), 0) - 1, 0);
  if (!isSorted) {
    Tensor byPosition = argsort(firsts, 0, groups, false);
    firsts = take(firsts, byPosition, 0);
    counts = take(counts, byPosition, 0);
    inverse = take(argsort(byPosition, 0, groups, false), inverse, 0);
  }
  return {take(x, firsts, axis), firsts, inverse, counts};
}

Tensor nonMaxSuppression(Tensor boxes, Tensor scores,
                         const Suppression &limits) {
  GraphBuilder &graph = boxes.graph();
  if (boxes.rank() != 3 || scores.rank() != 3)
    return graph.fail("boxes and scores must each have 3 axes");
  boxes = withExtent(
      withExtent(withExtent(boxes, 0, scores.extent(0)), 1, scores.extent(2)),
      2, 4);

  // Only as many are sorted as any class has above the threshold. NaN sorts
  // before them all.
  SymInt count = scores.extent(2);
  if (limits.score) {
    Tensor leads =
        convert(equal(scores <= limits.score, 0), graph.ops.getI32Type());
    Tensor most =
        reduce(Combiner::Max, reduce(Combiner::Sum, leads, 2), {0, 1});
    count = min(readSize(maximum(most, 0), 0, count), count);
  }
  Tensor order = argsort(scores, 2, count, /*descending=*/true);
  auto sorted = [&](Tensor values) {
    return takeAlongAxis(broadcastTo(unsqueeze(values, 1), scores.shape()),
                         order, 2);
  };
  // The pairs are never in memory: the suppression computes those that it
  // needs.
  auto pairwise = [](Tensor (*combine)(Operand, Operand), Tensor x) {
    return combine(unsqueeze(x, -1), unsqueeze(x, -2));
  };
  Tensor area, common;
  for (int64_t axis : {0, 1}) {
    Tensor a = pick(boxes, 2, axis), b = pick(boxes, 2, axis + 2);

    Tensor low = sorted(limits.isCentered ? a - b / 2 : minimum(a, b)),
           high = sorted(limits.isCentered ? a + b / 2 : maximum(a, b));
    Tensor shared =
        maximum(pairwise(minimum, high) - pairwise(maximum, low), 0);
    area = area ? area * (high - low) : high - low;
    common = common ? common * shared : shared;
  }
  Tensor conflicts =
      common / (pairwise(operator+, area) - common) > limits.overlap;
  Tensor candidates =
      limits.score ? takeAlongAxis(scores, order, 2) > limits.score
                   : graph.fill(graph.ops.getI1Type(), order.shape(), 1.0);
  Tensor limit = convert(reshape(limits.count, {}), order.elementType());
  Tensor kept = graph.infer<SuppressOp>(candidates.value(), conflicts.value(),
                                        limit.value());

  Tensor positions = truePositions(flatten(kept));
  Tensors columns = unravel(positions, order.shape());
  columns.back() = take(flatten(order), positions, 0);
  return stack(columns, 1);
}

} // namespace kerf
