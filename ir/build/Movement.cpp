// The builder's operations that move elements.

#include "ir/build/Builder.h"

namespace kerf {

Tensor view(Tensor source, ArrayRef<SymInt> shape,
            function_ref<Index(const Index &)> map) {
  if (source.graph().failed())
    return source.graph().fill(source.elementType(), shape, 0.0);
  return source.graph().create<ViewOp>(source.type().withShape(shape),
                                       source.value(),
                                       makeMap(map(coordinatesOf(shape))));
}

Tensor reshape(Tensor source, ArrayRef<SymInt> shape) {
  GraphBuilder &graph = source.graph();
  Tensor result =
      graph.create<ReshapeOp>(source.type().withShape(shape), source.value());
  graph.require(Relation::Equal, numElements(source.shape()),
                numElements(shape), "the reshape");
  return result;
}

Tensor transpose(Tensor source, ArrayRef<int64_t> order) {
  if (!std::ranges::is_permutation(order, axisRange(0, source.rank())))
    return source.graph().fail("[{}] is not an order of the axes of {}",
                               joinText(order), toString(source.type()));
  return view(source, select(source.shape(), order), [&](const Index &index) {
    return select(index, inversePermutation(order));
  });
}

Tensor moveAxis(Tensor source, int64_t from, int64_t to) {
  from = source.axis(from);
  to = source.axis(to);
  if (source.graph().failed())
    return source;
  Axes order = axisRange(0, source.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return transpose(source, order);
}

Tensor slice(Tensor source, int64_t axis, const SymInt &start,
             const SymInt &count, const SymInt &step) {
  axis = source.axis(axis);
  if (source.graph().failed())
    return source;
  Shape shape(source.shape());
  shape[axis] = count;
  // The body of a loop of no steps is built, though it has nothing to read.
  if (source.extent(axis) == 0 && !start.isConstant())
    return source.graph().fill(source.elementType(), shape, 0.0);
  return view(source, shape, [&](Index index) {
    index[axis] = start + index[axis] * step;
    return index;
  });
}

Tensor unsqueeze(Tensor source, ArrayRef<int64_t> axes) {
  GraphBuilder &graph = source.graph();
  Shape ones(source.rank() + axes.size(), 1);
  Axes sorted = graph.fill(source.elementType(), ones, 0.0).axes(axes);
  return reshape(source,
                 mergeAxes(source.shape(), Shape(sorted.size(), 1), sorted));
}

Tensor squeeze(Tensor source, ArrayRef<int64_t> axes) {
  Axes sorted = source.axes(axes);
  for (int64_t axis : sorted)
    source.graph().require(Relation::Equal, source.extent(axis), 1,
                           "removing an axis");
  return reshape(source, without(source.shape(), sorted));
}

Tensor withExtent(Tensor source, int64_t axis, const SymInt &extent) {
  source.graph().require(
      Relation::Equal, source.extent(axis), extent,
      formatText("axis {} of {}", axis, toString(source.shape())));
  return slice(source, axis, 0, extent);
}

Tensor concat(ArrayRef<Tensor> parts, int64_t axis) {
  Tensor first = parts.front();
  axis = first.axis(axis);
  SmallVector<Value> values;
  for (Tensor part : parts) {
    for (int64_t other = 0; other < std::min(first.rank(), part.rank());
         ++other)
      if (other != axis && part.extent(other) != first.extent(other))
        part = withExtent(part, other, first.extent(other));
    if (part.extent(axis) != 0)
      values.push_back(part.value());
  }
  if (values.empty())
    return first;
  Tensor joined = first.graph().infer<ConcatOp>(values, axis);
  // Slices that are put together again have their source's extent.
  return slice(joined, axis, 0, simplifyByCases(joined.extent(axis)));
}

Tensor pad(Tensor source, ArrayRef<SymInt> before, ArrayRef<SymInt> after,
           TypedAttr value) {
  for (const SymInt &amount : join(before, after))
    source.graph().require(Relation::Ordered, 0, amount, "padding");
  return source.graph().infer<PadOp>(source.value(), before, after, value);
}

Tensor reverse(Tensor x, int64_t axis) {
  return slice(x, axis, x.extent(axis) - 1, x.extent(axis), -1);
}

Tensor stack(ArrayRef<Tensor> parts, int64_t axis) {
  return concat(
      llvm::map_to_vector(parts, [&](Tensor x) { return unsqueeze(x, axis); }),
      axis);
}

Tensor pick(Tensor x, int64_t axis, const SymInt &position) {
  return squeeze(slice(x, axis, position, 1), axis);
}

Tensor coordinates(GraphBuilder &graph, ArrayRef<SymInt> shape, int64_t axis,
                   Type elementType) {
  Tensor numbers = graph.iota(shape, [&](const Index &i) { return i[axis]; });
  return elementType ? convert(numbers, elementType) : numbers;
}

static Tensor gather(Tensor source, Tensor indices, int64_t axis,
                     ArrayRef<SymInt> map, Negatives negatives) {
  GraphBuilder &graph = source.graph();
  if (!indices.elementType().isInteger())
    return graph.fail("indices are {}, but must be integers",
                      dtypeName(indices.elementType()));
  return graph.infer<GatherOp>(
      source.value(), convert(indices, graph.ops.getI64Type()).value(),
      makeMap(map), axis, negatives == Negatives::Refused);
}

Tensor padWith(Tensor x, ArrayRef<SymInt> before, ArrayRef<SymInt> after,
               Tensor value) {
  if (auto constant = value.value().getDefiningOp<FillOp>())
    return pad(x, before, after, constant.getValue());
  Type i1 = x.graph().ops.getI1Type();
  return where(pad(x.graph().fill(i1, x.shape(), 1.0), before, after,
                   scalarAttribute(i1, 0)),
               pad(x, before, after, scalarAttribute(x.elementType(), 0)),
               value);
}

Tensor take(Tensor source, Tensor indices, int64_t axis, Negatives negatives) {
  axis = source.axis(axis);
  if (source.graph().failed())
    return source;
  Shape shape = join(source.shape().take_front(axis), indices.shape(),
                     source.shape().drop_front(axis + 1));
  Axes picked = axisRange(axis, axis + indices.rank());
  Tensor spread = view(indices, shape, [&](const Index &index) {
    return select(index, picked);
  });
  return gather(source, spread, axis, without(coordinatesOf(shape), picked),
                negatives);
}

Tensor takeAlongAxis(Tensor source, Tensor indices, int64_t axis,
                     Negatives negatives) {
  axis = source.axis(axis);
  for (int64_t other = 0; other < source.rank(); ++other)
    if (other != axis)
      source.graph().require(Relation::Ordered, indices.extent(other),
                             source.extent(other), "the indices' shape");
  return gather(source, indices, axis,
                without(coordinatesOf(indices.shape()), axis), negatives);
}

} // namespace kerf
