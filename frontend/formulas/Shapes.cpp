#include "frontend/formulas/Shapes.h"

namespace kerf {

Tensor integerRange(GraphBuilder &graph, const SymInt &start,
                    const SymInt &limit, const SymInt &step) {
  SymInt size = max(step, -step);
  graph.require(Relation::Ordered, 1, size, "a range's step");
  SymInt sign = provablyLessEqual(0, step) ? 1 : 2 * oneIfPositive(step) - 1;
  SymInt count = max(ceilDiv((limit - start) * sign, size), 0);
  return graph.iota(count, [&](const Index &i) { return start + i[0] * step; });
}

Tensor rangeOf(Tensor start, Tensor limit, Tensor step) {
  GraphBuilder &graph = start.graph();
  Type type = start.elementType(),
       wide = type.isFloat() ? scalarTypeOf(type) : graph.ops.getF64Type();
  Tensor first = convert(reshape(start, {}), wide),
         stride = convert(reshape(step, {}), wide);
  SymInt count =
      readSize(maximum(ceil((convert(limit, wide) - first) / stride), 0), 0);
  Tensor i = coordinates(graph, count, 0, type.isFloat() ? wide : type);
  return type.isFloat() ? convert(first + i * stride, type) : start + i * step;
}

Tensor reshapeInferring(Tensor x, Shape shape) {
  SymInt known = 1, *inferred = nullptr;
  for (SymInt &extent : shape) {
    if (extent == -1 && !inferred) {
      inferred = &extent;
      continue;
    }
    x.graph().require(Relation::Ordered, 0, extent, "the new shape");
    known *= extent;
  }
  if (inferred) {
    *inferred = floorDiv(numElements(x.shape()), known);
    // Where the formulas cancel, the extent stands even if the tensor is empty.
    if (known == 0 || *inferred * known != numElements(x.shape()))
      x.graph().require(Relation::Ordered, 1, known, "inferring an extent");
  }
  return reshape(x, shape);
}

Tensor repeatAxes(Tensor x, ArrayRef<SymInt> counts) {
  Shape shape(x.shape());
  if (counts.size() != shape.size())
    return x.graph().fail("repeats must have {} elements", shape.size());
  for (auto [extent, count] : llvm::zip(shape, counts)) {
    x.graph().require(Relation::Ordered, 0, count, "repeats");
    extent *= count;
  }
  return view(x, shape, [&](Index index) {
    for (auto [coordinate, extent] : llvm::zip(index, x.shape()))
      coordinate = mod(coordinate, extent);
    return index;
  });
}

Tensor depthToSpace(Tensor x, const SymInt &side, bool isPixelFirst) {
  SymInt batch = x.extent(0), c = floorDiv(x.extent(1), side * side);
  SymInt h = x.extent(2), w = x.extent(3);
  x = isPixelFirst ? transpose(reshape(x, {batch, side, side, c, h, w}),
                               {0, 3, 4, 1, 5, 2})
                   : transpose(reshape(x, {batch, c, side, side, h, w}),
                               {0, 1, 4, 2, 5, 3});
  return reshape(x, {batch, c, h * side, w * side});
}

Tensor spaceToDepth(Tensor x, const SymInt &side, bool isPixelFirst) {
  SymInt batch = x.extent(0), c = x.extent(1);
  SymInt h = floorDiv(x.extent(2), side), w = floorDiv(x.extent(3), side);
  x = transpose(reshape(x, {batch, c, h, side, w, side}),
                isPixelFirst ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4});
  return reshape(x, {batch, c * side * side, h, w});
}

} // namespace kerf
