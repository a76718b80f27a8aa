#include "frontend/formulas/Scatter.h"

#include "frontend/formulas/Indexing.h"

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

/// The running values are in memory. So where many updates may meet, they have
/// a wider type than the result.
Tensor scatterReducing(Tensor x, Tensor indices, Tensor updates, int64_t axis,
                       Update how) {
  if (how == Update::Mean)
    return scatterMean(x, indices, updates, axis);
  std::optional<Combiner> combiner;
  if (how != Update::Replace)
    combiner = how == Update::Sum       ? Combiner::Sum
               : how == Update::Product ? Combiner::Product
               : how == Update::Max     ? Combiner::Max
                                        : Combiner::Min;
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
                  : x.graph().ops.getF64Type();
  return convert(scatter(convert(x, wide), indices, convert(updates, wide),
                         axis, combiner),
                 type);
}

} // namespace

Tensor scatterAlong(Tensor x, Tensor indices, Tensor updates, int64_t axis,
                    Update how) {
  GraphBuilder &graph = x.graph();
  axis = x.axis(axis);
  if (indices.rank() != x.rank() || graph.failed())
    return graph.fail("the indices must have the data's rank");
  if (without(indices.shape(), axis) == without(x.shape(), axis))
    return scatterReducing(x, indices, updates, axis, how);
  // They cover only a corner of the other axes.
  Tensors all;
  for (int64_t i = 0; i < x.rank(); ++i)
    all.push_back(i == axis ? convert(indices, graph.ops.getI64Type())
                            : coordinates(graph, indices.shape(), i));
  Tensor positions = flatPositions(stack(all, -1), x.shape(), 0);
  return reshape(scatterReducing(flatten(x), flatten(positions),
                                 flatten(broadcastTo(updates, indices.shape())),
                                 0, how),
                 x.shape());
}

Tensor addBack(Tensor gradient, Tensor positions, int64_t axis,
               const SymInt &extent) {
  Shape shape(gradient.shape());
  shape[axis] = extent;
  positions =
      reshape(positions, alongAxis(positions.extent(0), gradient, axis));
  return scatterAlong(gradient.graph().fill(gradient.elementType(), shape, 0.0),
                      broadcastTo(positions, gradient.shape()), gradient, axis,
                      Update::Sum);
}

Tensor scatterByCoordinates(Tensor x, Tensor indices, Tensor updates,
                            Update how) {
  GraphBuilder &graph = x.graph();
  int64_t depth = indices.extent(-1).constant().value_or(-1);
  if (depth < 0 || depth > x.rank() || graph.failed())
    return graph.fail("indices {} do not fit data {}",
                      toString(indices.shape()), toString(x.shape()));
  ArrayRef<SymInt> indexed = x.shape().take_front(depth);
  SymInt count = numElements(indices.shape().drop_back()),
         width = numElements(x.shape().drop_front(depth));
  Tensor rows = reshape(x, {numElements(indexed), width});
  Tensor positions = reshape(flatPositions(indices, indexed, 0), {count, 1});
  return reshape(scatterReducing(rows, positions,
                                 reshape(updates, {count, width}), 0, how),
                 x.shape());
}

/// Each pixel gathers from the few windows that cover it. `columns` is [batch,
/// channels, taps..., windows...].
static Tensor sumOverWindows(Tensor columns, ArrayRef<SymInt> image,
                             const Window &window) {
  int64_t rank = window.rank();
  Shape covers, before(columns.rank()), after(columns.rank());
  for (int64_t axis = 0; axis < rank; ++axis) {
    int64_t stride = window.strides[axis], ofWindows = 2 + rank + axis;
    covers.push_back(ceilDiv(window.taps[axis], stride));
    after[2 + axis] = covers[axis] * stride - window.taps[axis];
    before[ofWindows] = covers[axis] - 1;
    after[ofWindows] = max(ceilDiv(image[axis] + window.before[axis], stride) -
                               columns.extent(ofWindows),
                           0);
  }
  columns =
      pad(columns, before, after, scalarAttribute(columns.elementType(), 0));
  Tensor terms =
      view(columns, join(columns.shape().take_front(2), covers, image),
           [&](Index i) {
             for (int64_t axis = 0; axis < rank; ++axis) {
               SymInt back = i[2 + axis],
                      pixel = i[2 + rank + axis] + window.before[axis];
               int64_t stride = window.strides[axis];
               i[2 + axis] = mod(pixel, stride) + back * stride;
               i[2 + rank + axis] =
                   floorDiv(pixel, stride) + covers[axis] - 1 - back;
             }
             return i;
           });
  Axes axes = axisRange(2, 2 + rank);
  return squeeze(numElements(covers) == 1 ? terms
                                          : reduce(Combiner::Sum, terms, axes),
                 axes);
}

/// Dilated windows are scattered into a padded image, which is then cropped.
Tensor foldWindows(Tensor columns, ArrayRef<SymInt> image, Window window) {
  GraphBuilder &graph = columns.graph();
  SymInt batch = columns.extent(0),
         channels = floorDiv(columns.extent(1), numElements(window.tapShape()));
  Shape blocks = window.outputShape(image), padded(image);
  if (!graph.failed() && llvm::product_of(window.dilations) == 1)
    return sumOverWindows(
        reshape(columns, join(batch, channels, window.tapShape(), blocks)),
        image, window);
  for (auto [extent, before, after] :
       llvm::zip(padded, window.before, window.after))
    extent += before + after;
  Shape before = std::exchange(window.before, Shape(image.size()));
  Tensor positions =
      graph.iota(join(window.tapShape(), blocks), [&](const Index &i) {
        return linearize(
            window.inputIndex(ArrayRef(i).drop_front(window.rank()),
                              ArrayRef(i).take_front(window.rank())),
            padded);
      });
  Tensor zeros = graph.fill(columns.elementType(),
                            {batch, channels, numElements(padded)}, 0.0);
  SymInt count = numElements(positions.shape());
  Tensor y =
      scatter(zeros, reshape(positions, {1, 1, count}),
              reshape(columns, {batch, channels, count}), 2, Combiner::Sum);
  y = reshape(y, join(batch, channels, padded));
  for (int64_t axis = 0; axis < window.rank(); ++axis)
    y = slice(y, axis + 2, before[axis], image[axis]);
  return y;
}

Tensor oneHot(Tensor indices, const SymInt &depth, int64_t axis) {
  GraphBuilder &graph = indices.graph();
  graph.require(Relation::Ordered, 0, depth, "the depth");
  indices = unsqueeze(indices, axis);
  return equal(indices, coordinates(graph, alongAxis(depth, indices, axis), 0,
                                    indices.elementType()));
}

} // namespace kerf
