// Operators that put elements at given places.

#include "frontend/onnx/Operators.h"

namespace kerf {
namespace {

/// The mean of each element and its updates. Integers round down.
Tensor scatterMean(Tensor x, Tensor indices, Tensor updates, int64_t axis) {
  GraphBuilder &graph = x.graph();
  Type type = x.elementType();
  if (updates.elementType() != type || type.isInteger(1))
    return graph.fail("a mean needs data and updates of one numeric type");
  Type wide = type.isFloat() ? Type(graph.ops.getF64Type())
                             : graph.ops.getIntegerType(64);
  if (isUnsigned(type))
    wide = graph.ops.getIntegerType(64, /*isSigned=*/false);
  Tensor sum = scatter(convert(x, wide), indices, convert(updates, wide), axis,
                       Combiner::Sum);
  Tensor count =
      scatter(graph.fill(wide, x.shape(), 1.0), indices,
              graph.fill(wide, updates.shape(), 1.0), axis, Combiner::Sum);
  Tensor mean = sum / count;
  return convert(type.isFloat() ? mean : where(sum % count < 0, mean - 1, mean),
                 type);
}

/// With the node's reduction, whose running values are in memory. So where many
/// updates may meet, they have a wider type than the result.
Tensor scatterReducing(Node &n, Tensor x, Tensor indices, Tensor updates,
                       int64_t axis) {
  StringRef name =
      n.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (name == "mean")
    return scatterMean(x, indices, updates, axis);
  std::optional<Combiner> combiner = name == "add"   ? Combiner::Sum
                                     : name == "mul" ? Combiner::Product
                                                     : symbolizeCombiner(name);
  Type type = x.elementType();
  if (!type.isFloat() || updates.elementType() != type ||
      (combiner != Combiner::Sum && combiner != Combiner::Product))
    return scatter(x, indices, updates, axis, combiner);
  // Updates that are spread evenly then make short sums, and f64 would double
  // the traffic.
  constexpr int64_t fewForEach = 16;
  SymInt count = indices.extent(axis);
  Type wide = provablyLessEqual(count, maxSerialTerms) ||
                      provablyLessEqual(count, fewForEach * x.extent(axis))
                  ? scalarTypeOf(type)
                  : n.graph.ops.getF64Type();
  return convert(scatter(convert(x, wide), indices, convert(updates, wide),
                         axis, combiner),
                 type);
}

Tensor importScatterElements(Node &n) {
  Tensor x = n[0], indices = n[1];
  int64_t axis = x.axis(n.integer("axis", 0));
  if (indices.rank() != x.rank() || n.graph.failed())
    return n.graph.fail("the indices must have the data's rank");
  if (without(indices.shape(), axis) == without(x.shape(), axis))
    return scatterReducing(n, x, indices, n[2], axis);
  // They cover only a corner of the other axes.
  Tensors all;
  for (int64_t i = 0; i < x.rank(); ++i)
    all.push_back(i == axis ? convert(indices, n.graph.ops.getI64Type())
                            : coordinates(n.graph, indices.shape(), i));
  Tensor positions = flatPositions(stack(all, -1), x.shape(), 0);
  return reshape(scatterReducing(n, flatten(x), flatten(positions),
                                 flatten(broadcastTo(n[2], indices.shape())),
                                 0),
                 x.shape());
}

Tensor importScatterND(Node &n) {
  Tensor x = n[0], indices = n[1];
  int64_t depth = indices.extent(-1).constant().value_or(-1);
  if (depth < 0 || depth > x.rank() || n.graph.failed())
    return n.graph.fail("indices {} do not fit data {}",
                        toString(indices.shape()), toString(x.shape()));
  ArrayRef<SymInt> indexed = x.shape().take_front(depth);
  SymInt count = numElements(indices.shape().drop_back()),
         width = numElements(x.shape().drop_front(depth));
  Tensor rows = reshape(x, {numElements(indexed), width});
  Tensor positions = reshape(flatPositions(indices, indexed, 0), {count, 1});
  return reshape(
      scatterReducing(n, rows, positions, reshape(n[2], {count, width}), 0),
      x.shape());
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
  std::optional<Window> window = readWindow(n, moveAxis(x, 1, -1), {});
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

/// Adds up overlapping blocks in a padded image, and then crops that.
Tensor importCol2Im(Node &n) {
  Shape image = n.sizes(1);
  Axes taps = n.constants(2);
  SymInt batch = n[0].extent(0), tapCount = numElements(join(taps));
  SymInt channels = floorDiv(n[0].extent(1), tapCount);
  std::optional<Window> window = readWindow(
      n, n.graph.fill(n[0].elementType(), join(1, image, 1), 0.0), taps);
  if (!window)
    return n[0];
  Shape blocks = window->outputShape(image), padded = image;
  for (auto [extent, before, after] :
       llvm::zip(padded, window->before, window->after))
    extent += before + after;
  Shape before = std::exchange(window->before, Shape(image.size()));
  Tensor positions =
      n.graph.iota(join(window->tapShape(), blocks), [&](const Index &i) {
        return linearize(
            window->inputIndex(ArrayRef(i).drop_front(taps.size()),
                               ArrayRef(i).take_front(taps.size())),
            padded);
      });
  Tensor zeros = n.graph.fill(n[0].elementType(),
                              {batch, channels, numElements(padded)}, 0.0);
  SymInt count = numElements(positions.shape());
  Tensor y = scatter(zeros, reshape(positions, {1, 1, count}),
                     reshape(n[0], {batch, channels, count}), 2, Combiner::Sum);
  y = reshape(y, join(batch, channels, padded));
  for (int64_t axis = 0; axis < window->rank(); ++axis)
    y = slice(y, axis + 2, before[axis], image[axis]);
  return y;
}

Tensor importOneHot(Node &n) {
  Type i64 = n.graph.ops.getI64Type();
  SymInt depth = readSize(n[1], 0);
  Tensor index = unsqueeze(convert(n[0], i64), n.integer("axis", -1));
  int64_t axis = index.axis(n.integer("axis", -1));
  n.graph.require(Relation::Ordered, 0, depth, "the depth");
  if (n.opset >= 11)
    index = where(index < 0, index + n.graph.sizes(depth, {}), index);
  Tensor classes = coordinates(n.graph, alongAxis(depth, index, axis), 0);
  Tensor values = withExtent(n[2], 0, 2);
  return where(equal(index, classes), pick(values, 0, 1), pick(values, 0, 0));
}

} // namespace

void addScatterOperators(OperatorTable &table) {
  table["ScatterElements"] = table["Scatter"] = importScatterElements;
  table["ScatterND"] = importScatterND;
  table["TensorScatter"] = importTensorScatter;
  table["MaxUnpool"] = importMaxUnpool;
  table["Col2Im"] = importCol2Im;
  table["OneHot"] = importOneHot;
  computeInFloat32(table, {"Col2Im"});
}

} // namespace kerf
