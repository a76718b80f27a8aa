#include "frontend/formulas/AdvancedIndexing.h"

#include "frontend/formulas/Indexing.h"
#include "frontend/formulas/Selection.h"

namespace kerf {
namespace {

/// The axes that are indexed, and a tensor of coordinates for each.
struct Selection {
  Axes axes;
  Tensors coordinates;
  /// What those broadcast to.
  Shape shape;

  /// Where the result has the axes of `shape`: in place of the indexed ones if
  /// those are neighbours, and else first.
  int64_t firstAxis() const {
    return axes.back() - axes.front() < std::ssize(axes) ? axes.front() : 0;
  }
};

Selection selectionOf(Tensor x, ArrayRef<Tensor> indices) {
  GraphBuilder &graph = x.graph();
  Selection selection;
  int64_t axis = 0;
  auto add = [&](Tensor coordinates) {
    selection.axes.push_back(x.axis(axis++));
    selection.coordinates.push_back(
        convert(coordinates, graph.ops.getI64Type()));
    selection.shape =
        broadcastShapes(graph, selection.shape, coordinates.shape());
  };
  for (Tensor index : indices) {
    if (!index) {
      ++axis;
    } else if (index.elementType().isInteger(1) ||
               index.elementType().isUnsignedInteger(8)) {
      Tensor positions = nonZero(index);
      for (int64_t own = 0; own < index.rank(); ++own) {
        graph.require(Relation::Equal, index.extent(own), x.extent(axis),
                      "a mask's shape");
        add(pick(positions, 0, own));
      }
    } else {
      add(index);
    }
  }
  if (selection.axes.empty())
    graph.fail("no axis is indexed");
  return selection;
}

/// Whether each tensor of coordinates varies along its own axis alone.
bool isGrid(const Selection &selection) {
  size_t rank = selection.shape.size();
  if (rank != selection.axes.size() ||
      selection.axes.back() - selection.axes.front() >= int64_t(rank))
    return false;
  return llvm::all_of(llvm::seq(rank), [&](size_t axis) {
    Tensor coordinates = selection.coordinates[axis];
    return numElements(coordinates.shape()) == selection.shape[axis] &&
           coordinates.rank() >= int64_t(rank - axis) &&
           coordinates.shape().end()[int64_t(axis - rank)] ==
               selection.shape[axis];
  });
}

/// In the indexed axes, flattened into one.
Tensor positionsOf(Tensor x, const Selection &selection) {
  if (selection.axes.size() == 1)
    return selection.coordinates[0];
  Tensors all;
  for (Tensor coordinates : selection.coordinates)
    all.push_back(broadcastTo(coordinates, selection.shape));
  return flatPositions(stack(all, -1), select(x.shape(), selection.axes), 0);
}

/// The order of axes that brings the indexed ones together.
Axes gatheringOrder(Tensor x, const Selection &selection) {
  Axes order = axisRange(0, x.rank());
  llvm::erase_if(order, [&](int64_t axis) {
    return llvm::is_contained(selection.axes, axis);
  });
  order.insert(order.begin() + selection.firstAxis(), selection.axes.begin(),
               selection.axes.end());
  return order;
}

/// The other axes of `x`, with `middle` in place of the indexed ones.
Shape shapeAround(Tensor x, const Selection &selection,
                  ArrayRef<SymInt> middle) {
  Shape others = without(x.shape(), selection.axes);
  return join(ArrayRef(others).take_front(selection.firstAxis()), middle,
              ArrayRef(others).drop_front(selection.firstAxis()));
}

Tensor withOneIndexedAxis(Tensor x, const Selection &selection) {
  return reshape(transpose(x, gatheringOrder(x, selection)),
                 shapeAround(x, selection,
                             numElements(select(x.shape(), selection.axes))));
}

} // namespace

Tensor indexWith(Tensor x, ArrayRef<Tensor> indices) {
  Selection selection = selectionOf(x, indices);
  if (x.graph().failed())
    return x;
  if (!isGrid(selection))
    return take(withOneIndexedAxis(x, selection), positionsOf(x, selection),
                selection.firstAxis());
  // Gathers that keep the other axes let a transpose pass.
  for (auto [axis, coordinates] :
       llvm::zip(selection.axes, selection.coordinates))
    x = take(x, flatten(coordinates), axis);
  return x;
}

Tensor putAt(Tensor x, ArrayRef<Tensor> indices, Tensor values, Update how) {
  GraphBuilder &graph = x.graph();
  // One value under one mask needs no positions.
  if (Tensor mask = indices.back();
      mask && mask.elementType().isInteger(1) && how == Update::Replace &&
      numElements(values.shape()) == 1 &&
      llvm::none_of(indices.drop_back(),
                    [](Tensor index) { return bool(index); })) {
    int64_t later = x.rank() - (std::ssize(indices) - 1) - mask.rank();
    return where(reshape(mask, join(mask.shape(),
                                    Shape(std::max<int64_t>(later, 0), 1))),
                 reshape(values, {}), x);
  }
  Selection selection = selectionOf(x, indices);
  if (graph.failed())
    return x;
  int64_t axis = selection.firstAxis();
  Shape shape = shapeAround(x, selection, selection.shape);
  values = squeeze(
      values,
      axisRange(0, std::max<int64_t>(values.rank() - std::ssize(shape), 0)));
  SymInt count = numElements(selection.shape);
  Tensor rows = withOneIndexedAxis(x, selection);
  values =
      reshape(broadcastTo(values, shape), shapeAround(x, selection, count));
  Tensor positions =
      reshape(positionsOf(x, selection), alongAxis(count, rows, axis));
  rows = scatterAlong(rows, broadcastTo(positions, values.shape()), values,
                      axis, how);
  Axes order = gatheringOrder(x, selection);
  return transpose(reshape(rows, select(x.shape(), order)),
                   inversePermutation(order));
}

} // namespace kerf
