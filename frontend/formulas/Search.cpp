#include "frontend/formulas/Search.h"

#include "frontend/formulas/Functions.h"
#include "frontend/formulas/Reductions.h"

namespace kerf {

Tensor searchSorted(Tensor sorted, Tensor values, bool countsEqual) {
  GraphBuilder &graph = sorted.graph();
  SymInt count = sorted.extent(-1);
  Shape shape(values.shape());
  if (sorted.rank() == 1)
    values = flatten(values);
  if (graph.failed() || sorted.rank() != values.rank())
    return graph.fail("{} has no row for each of {}", toString(sorted.shape()),
                      toString(shape));
  // A search that has ended goes on reading, perhaps one past the end.
  sorted = pad(sorted, Shape(sorted.rank()), join(Shape(sorted.rank() - 1), 1),
               scalarAttribute(sorted.elementType(), 0));
  Tensor zeros = graph.fill(graph.ops.getI64Type(), values.shape(), 0.0);
  auto halve = [&](const SymInt &, const Tensors &bounds) {
    Tensor low = bounds[0], high = bounds[1], middle = (low + high) / 2;
    Tensor pivot = takeAlongAxis(sorted, middle, -1);
    Tensor isBelow =
        (countsEqual ? pivot > values : pivot >= values) | equal(low, high);
    return Iteration{
        {where(isBelow, low, middle + 1), where(isBelow, middle, high)}};
  };
  int64_t steps = llvm::bit_width(uint64_t(count.range().max));
  return reshape(
      loop(graph, steps, {zeros, zeros + graph.sizes(count, {})}, halve)[0],
      shape);
}

Tensor startsRun(Tensor x) {
  Tensor before = view(x, x.shape(), [](Index i) {
    i.back() = max(i.back() - 1, 0);
    return i;
  });
  return notEqual(x, before) |
         equal(coordinates(x.graph(), x.extent(-1), 0), 0);
}

Tensor positionOfMedian(Tensor x, bool skipsNaN) {
  GraphBuilder &graph = x.graph();
  Tensor length = graph.sizes(x.extent(-1), {});
  // NaN sorts last.
  Tensor numbers = length - reduce(Combiner::Sum,
                                   convert(isNaN(x), length.elementType()), -1);
  Tensor rank = skipsNaN ? (numbers - 1) / 2
                         : where(numbers < length, numbers, (length - 1) / 2);
  return takeAlongAxis(argsort(x, -1, x.extent(-1), false), rank, -1);
}

Tensor positionOfMode(Tensor x) {
  Tensor order = argsort(x, -1, x.extent(-1), false),
         rank = coordinates(x.graph(), x.extent(-1), 0);
  Tensor runStart =
      scan(Combiner::Max,
           where(startsRun(takeAlongAxis(x, order, -1)), rank, 0), -1);
  return takeAlongAxis(
      order, positionOfExtreme(rank - runStart, -1, Combiner::Max, false), -1);
}

} // namespace kerf
