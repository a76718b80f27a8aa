#include "frontend/formulas/Views.h"

namespace kerf {
namespace {

/// The elements that a view shows of one of its source's axes.
struct Span {
  SymInt start, count = 1, step = 1;
  /// The view's axis that runs along it, if one does.
  std::optional<int64_t> viewAxis;
};

/// None unless the view shows a box of its source, with each element once.
std::optional<SmallVector<Span>> spansOf(const View &view) {
  Index index;
  for (size_t axis = 0; axis < view.shape.size(); ++axis)
    index.push_back(view.shape[axis] == 1 ? 0 : mapVariable(axis));
  SmallVector<Span> spans;
  SmallVector<int> uses(index.size());
  for (const SymInt &coordinate : view.map(index)) {
    Span &span = spans.emplace_back(Span{coordinate});
    if (innermostIndex(coordinate) == 0)
      continue;
    int64_t axis = innermostIndex(coordinate) - 1;
    SymInt start = coordinate.substitute(index[axis], 0);
    std::optional<SymInt> step = strideOf(coordinate, index[axis]);
    if (!step || innermostIndex(start) + innermostIndex(*step) > 0 ||
        ++uses[axis] > 1)
      return std::nullopt;
    span = {start, view.shape[axis], *step, axis};
  }
  for (auto [extent, count] : llvm::zip(view.shape, uses))
    if (extent != 1 && count == 0)
      return std::nullopt;
  return spans;
}

/// `box` has the source's axes. Those before `axis` are cut to it already.
Tensor insertBox(Tensor source, Tensor box, ArrayRef<Span> spans,
                 int64_t axis) {
  GraphBuilder &graph = source.graph();
  if (axis == std::ssize(spans) || graph.failed())
    return box;
  const auto &[start, count, step, viewAxis] = spans[axis];
  Tensor part =
      insertBox(slice(source, axis, start, count, step), box, spans, axis + 1);
  if (step != 1 && count != 1)
    return scatter(
        source,
        graph.iota(part.shape(),
                   [&](const Index &i) { return start + i[axis] * step; }),
        part, axis);
  // An empty slice may start beyond the end.
  SymInt extent = source.extent(axis), before = min(start, extent - count);
  if (count == extent)
    return part;
  return withExtent(
      concat({slice(source, axis, 0, before), part,
              slice(source, axis, before + count, extent - before - count)},
             axis),
      axis, extent);
}

} // namespace

Tensor View::of(Tensor source) const {
  Tensor shown = map ? view(source, shape, map) : reshape(source, shape);
  return elementType ? bitCast(shown, elementType) : shown;
}

Tensor View::into(Tensor source, Tensor values) const {
  GraphBuilder &graph = source.graph();
  if (elementType)
    values = bitCast(values, source.elementType());
  values = broadcastTo(values, shape);
  if (graph.failed() || numElements(shape) == 0)
    return source;
  if (!map)
    return reshape(values, source.shape());
  if (std::optional<SmallVector<Span>> spans = spansOf(*this)) {
    Shape counts = llvm::map_to_vector<4>(*spans, std::mem_fn(&Span::count));
    Tensor box = view(values, counts, [&](const Index &index) {
      Index from(shape.size());
      for (auto [span, coordinate] : llvm::zip(*spans, index))
        if (span.viewAxis)
          from[*span.viewAxis] = coordinate;
      return from;
    });
    return insertBox(source, box, *spans, 0);
  }
  Tensor positions = graph.iota(
      shape, [&](const Index &i) { return linearize(map(i), source.shape()); });
  return reshape(
      scatter(flatten(source), flatten(positions), flatten(values), 0),
      source.shape());
}

View permutedView(ArrayRef<SymInt> from, ArrayRef<int64_t> order) {
  return {select(from, order),
          [inverse = inversePermutation(order)](const Index &index) {
            return select(index, inverse);
          }};
}

View slicedView(ArrayRef<SymInt> from, int64_t axis, const SymInt &start,
                const SymInt &count, const SymInt &step) {
  Shape shape(from);
  shape[axis] = count;
  return {shape, [=](Index index) {
            index[axis] = start + index[axis] * step;
            return index;
          }};
}

} // namespace kerf
