// Operators that choose elements by their values. How many they choose is often
// a late size.

#include "frontend/onnx/Operators.h"

namespace kerf {
namespace {

Outputs importTopK(Node &n) {
  n.ignore({"sorted"}); // It always is.
  int64_t axis = n.integer("axis", -1);
  SymInt count =
      n.opset < 10 ? n.integer("k") : readSize(n[1], 0, n[0].extent(axis));
  Tensor positions = argsort(n[0], axis, count, n.integer("largest", 1));
  return {takeAlongAxis(n[0], positions, axis), positions};
}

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

Tensor importNonZero(Node &n) {
  Tensor positions =
      truePositions(flatten(convert(n[0], n.graph.ops.getI1Type())));
  if (n[0].rank() == 0)
    return n.graph.fill(positions.elementType(), {0, positions.extent(0)}, 0.0);
  return stack(unravel(positions, n[0].shape()), 0);
}

Tensor importCompress(Node &n) {
  Tensor positions = truePositions(flatten(n[1]));
  return n.has("axis") ? take(n[0], positions, n.integer("axis"))
                       : take(flatten(n[0]), positions, 0);
}

/// Works on rows, which it sorts by each column in turn, from the last.
Outputs importUnique(Node &n) {
  constexpr int64_t maxColumns = 64;
  int64_t axis = n.has("axis") ? n[0].axis(n.integer("axis")) : 0;
  Tensor x = n.has("axis") ? n[0] : flatten(n[0]);
  SymInt count = x.extent(axis),
         width = n.graph.failed() ? 0 : numElements(without(x.shape(), axis));
  if (!width.isConstant() || width.constantTerm() > maxColumns)
    return n.graph.fail("along an axis, slices must have at most {} elements",
                        maxColumns);
  Tensor rows = reshape(moveAxis(x, axis, 0), {count, width}),
         all = coordinates(n.graph, count, 0), order = all;
  for (int64_t column = width.constantTerm(); column-- > 0;)
    order = take(
        order, argsort(take(pick(rows, 1, column), order, 0), 0, count, false),
        0);

  rows = take(rows, order, 0);
  Tensor differs = notEqual(rows, take(rows, maximum(all - 1, 0), 0));
  Tensor isFirst =
      squeeze(reduce(Combiner::Max, differs, 1), 1) | equal(all, 0);
  Tensor starts = truePositions(isFirst);
  SymInt groups = starts.extent(0);
  Tensor firsts = take(order, starts, 0);
  Tensor counts = slice(concat({starts, n.graph.sizes(count, SymInt(1))}, 0), 0,
                        1, groups) -
                  starts;
  Tensor inverse = scatter(
      all, order,
      scan(Combiner::Sum, convert(isFirst, all.elementType()), 0) - 1, 0);
  if (!n.integer("sorted", 1)) {
    Tensor byPosition = argsort(firsts, 0, groups, false);
    firsts = take(firsts, byPosition, 0);
    counts = take(counts, byPosition, 0);
    inverse = take(argsort(byPosition, 0, groups, false), inverse, 0);
  }
  return {take(x, firsts, axis), firsts, inverse, counts};
}

Tensor importNonMaxSuppression(Node &n) {
  Tensor boxes = n[0], scores = n[1];
  if (boxes.rank() != 3 || scores.rank() != 3)
    return n.graph.fail("boxes and scores must each have 3 axes");
  boxes = withExtent(
      withExtent(withExtent(boxes, 0, scores.extent(0)), 1, scores.extent(2)),
      2, 4);
  auto setting = [&](size_t input, Type type) {
    return n.optional(input) ? reshape(n[input], {})
                             : n.graph.fill(type, {}, 0.0);
  };
  Tensor order = argsort(scores, 2, scores.extent(2), /*descending=*/true);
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
    bool isCentered = n.integer("center_point_box", 0);
    Tensor low = sorted(isCentered ? a - b / 2 : minimum(a, b)),
           high = sorted(isCentered ? a + b / 2 : maximum(a, b));
    Tensor shared =
        maximum(pairwise(minimum, high) - pairwise(maximum, low), 0);
    area = area ? area * (high - low) : high - low;
    common = common ? common * shared : shared;
  }
  Tensor conflicts = common / (pairwise(operator+, area) - common) >
                     setting(3, boxes.elementType());
  Tensor candidates =
      n.optional(4)
          ? takeAlongAxis(scores, order, 2) > setting(4, {})
          : n.graph.fill(n.graph.ops.getI1Type(), scores.shape(), 1.0);
  Tensor kept =
      n.graph.infer<SuppressOp>(candidates.value(), conflicts.value());
  kept = kept & (scan(Combiner::Sum, convert(kept, order.elementType()), 2) <=
                 setting(2, order.elementType()));

  Tensor positions = truePositions(flatten(kept));
  Tensors columns = unravel(positions, scores.shape());
  columns.back() = take(flatten(order), positions, 0);
  return stack(columns, 1);
}

} // namespace

void addSelectionOperators(OperatorTable &table) {
  table["TopK"] = importTopK;
  table["NonZero"] = importNonZero;
  table["Compress"] = importCompress;
  table["Unique"] = importUnique;
  table["NonMaxSuppression"] = importNonMaxSuppression;
}

} // namespace kerf
