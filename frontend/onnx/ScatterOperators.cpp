// Operators that put elements at given places.

#include "frontend/formulas/Scatter.h"
#include "frontend/onnx/Operators.h"

namespace kerf {
namespace {

Update readUpdate(Node &n) {
  using enum Update;
  return n.choice<Update>("reduction", {{"none", Replace},
                                        {"add", Sum},
                                        {"mul", Product},
                                        {"max", Max},
                                        {"min", Min},
                                        {"mean", Mean}});
}

Tensor importTensorScatter(Node &n) {
  Tensor cache = n[0];
  int64_t axis = cache.axis(n.integer("axis", -2));
  if (n[1].rank() != cache.rank() || n.graph.failed())
    return n.graph.fail("the update must have the cache's rank");
  Tensor at = coordinates(n.graph, n[1].shape(), axis);
  if (n.optional(2))
    at = at + reshape(n[2], alongAxis(cache.extent(0), cache, 0));
  if (n.choice("mode", {"linear", "circular"}) == "circular")
    at = at % n.graph.sizes(cache.extent(axis), {});
  return scatter(cache, at, n[1], axis);
}

Tensor importMaxUnpool(Node &n) {
  Tensor x = n[0];
  std::optional<Window> window = readWindow(n, x, {});
  if (!window)
    return x;
  Shape shape(x.shape());
  for (int64_t axis = 0; axis < window->rank(); ++axis)
    shape[axis + 2] = (shape[axis + 2] - 1) * window->strides[axis] +
                      window->span(axis) - window->before[axis] -
                      window->after[axis];
  // The indices are positions in the pool's input, whose shape may be given.
  if (n.optional(2))
    shape = n.sizes(2);
  if (std::ssize(shape) != x.rank())
    return n.graph.fail("output_shape must have {} elements", x.rank());
  for (const SymInt &extent : shape)
    n.graph.require(Relation::Ordered, 0, extent, "the output's shape");
  Tensor zeros = n.graph.fill(x.elementType(), numElements(shape), 0.0);
  return reshape(scatter(zeros, flatten(n[1]), flatten(x), 0), shape);
}

Tensor importCol2Im(Node &n) {
  Shape image = n.sizes(1);
  std::optional<Window> window =
      readWindow(n, n.graph.fill(n[0].elementType(), join(1, 1, image), 0.0),
                 n.constants(2));
  return window ? foldWindows(n[0], image, *window) : n[0];
}

Tensor importOneHot(Node &n) {
  SymInt depth = readSize(n[1], 0);
  Tensor index = convert(n[0], n.graph.ops.getI64Type());
  if (n.opset >= 11)
    index = where(index < 0, index + n.graph.sizes(depth, {}), index);
  Tensor isHot = oneHot(index, depth, n.integer("axis", -1)),
         values = withExtent(n[2], 0, 2);
  return where(isHot, pick(values, 0, 1), pick(values, 0, 0));
}

} // namespace

void addScatterOperators(OperatorTable &table) {
  table["ScatterElements"] = table["Scatter"] = [](Node &n) {
    return scatterAlong(n[0], n[1], n[2], n.integer("axis", 0), readUpdate(n));
  };
  table["ScatterND"] = [](Node &n) {
    return scatterByCoordinates(n[0], n[1], n[2], readUpdate(n));
  };
  table["TensorScatter"] = importTensorScatter;
  table["MaxUnpool"] = importMaxUnpool;
  table["Col2Im"] = importCol2Im;
  table["OneHot"] = importOneHot;
  computeInFloat32(table, {"Col2Im"});
}

} // namespace kerf
