// Operators whose results may share memory with an argument.

#include "frontend/formulas/Indexing.h"
#include "frontend/torch/Scope.h"

namespace kerf::torch {
namespace {

/// A stand-in for `x`, without the parts of a complex number.
Tensor standInFor(Tensor x, bool isComplex) {
  return x.graph().fill(x.graph().ops.getF32Type(),
                        x.shape().drop_back(isComplex), 0.0);
}

Tensor sourceOf(Node &n) {
  return standInFor(n.tensor(0), n.item(0).isComplex());
}

int64_t axisOf(Node &n, Key key, std::optional<int64_t> otherwise = {}) {
  return withAnAxis(sourceOf(n)).axis(n.integer(key, otherwise));
}

Item reshaped(Node &n) {
  n.ignoreOthers();
  return n.viewOfFirst({n.shape()});
}

/// A copy, unless `shares` says otherwise of the source's and the result's
/// layouts.
Item viewOrCopy(Node &n, Item view,
                function_ref<bool(const Layout &, const Layout &)> shares) {
  const TensorMeta *source = n.item(0).meta;
  if (!source || !n.meta() ||
      !shares(n.scope.layoutOf(*source), n.scope.layoutOf(*n.meta())))
    view.alias = nullptr;
  return view;
}

/// A copy is contiguous, and is made only of a source that is not.
Item importReshape(Node &n) {
  return viewOrCopy(n, reshaped(n),
                    [](const Layout &source, const Layout &result) {
                      return source.isContiguous() || !result.isContiguous();
                    });
}

Item importConversion(Node &n) {
  n.ignore({"other"});
  Item source = n.item(0);
  if (n.meta() && source.isComplex() != n.meta()->isComplex())
    return n.graph.fail(
        "conversions between real and complex tensors are not supported");
  if (n.flag("copy") || n.tensor(0).elementType() != n.type())
    return convert(n.tensor(0), n.type());
  return viewOrCopy(n, source, std::mem_fn(&Layout::hasStridesOf));
}

Item importBits(Node &n) {
  if (n.item(0).isComplex() || (n.meta() && n.meta()->isComplex()))
    return n.graph.fail("complex tensors cannot be viewed as another type");
  return n.viewOfFirst(
      {.shape = Shape(n.tensor(0).shape()), .elementType = n.type()});
}

/// Whether an axis goes depends on its extent, and the rank must not.
Item importSqueeze(Node &n) {
  Tensor x = withAnAxis(sourceOf(n));
  Axes axes = x.axes(n.integers("dim", axisRange(0, x.rank())));
  Shape kept = n.shape();
  size_t next = 0;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    SymInt extent = x.extent(axis);
    bool isKept = next < kept.size() && kept[next] == extent;
    next += isKept;
    if (isKept && !extent.isConstant() && llvm::is_contained(axes, axis))
      require(
          n.graph,
          *apply(n.graph, "!=", {Number::integer(extent), Number::integer(1)}),
          "an axis that squeeze kept as the model was traced");
  }
  return reshaped(n);
}

Item permuted(Node &n, Axes order) {
  Tensor x = sourceOf(n);
  if (x.rank() == 0)
    return n.item(0);
  for (int64_t &axis : order)
    axis = x.axis(axis);
  if (!std::ranges::is_permutation(order, axisRange(0, x.rank())))
    return n.graph.fail("[{}] is not an order of {} axes", joinText(order),
                        x.rank());
  return n.viewOfFirst(permutedView(x.shape(), order));
}

Item swapped(Node &n, int64_t first, int64_t second) {
  Tensor x = withAnAxis(sourceOf(n));
  Axes order = axisRange(0, x.rank());
  std::swap(order[x.axis(first)], order[x.axis(second)]);
  return permuted(n, order);
}

Item importMoveAxes(Node &n) {
  Tensor x = withAnAxis(sourceOf(n));
  Axes sources = n.integers("source"), targets = n.integers("destination"),
       order(x.rank(), -1);
  for (auto [source, target] : llvm::zip(sources, targets))
    order[x.axis(target)] = x.axis(source);
  for (int64_t axis = 0; axis < x.rank(); ++axis)
    if (auto *gap = llvm::find(order, -1);
        gap != order.end() && !llvm::is_contained(order, axis))
      *gap = axis;
  return permuted(n, order);
}

/// `source`, broadcast to the shape of the node's first result.
Item expanded(Node &n, const Item &source) {
  Tensor x = standInFor(source.tensor, source.isComplex());
  Shape shape = n.shape();
  broadcastTo(x, shape); // It checks that they fit.
  if (n.graph.failed())
    return x;
  auto map = [from = Shape(x.shape())](const Index &index) {
    Index own(ArrayRef(index).take_back(from.size()));
    for (auto [coordinate, extent] : llvm::zip(own, from))
      coordinate = extent == 1 ? 0 : coordinate;
    return own;
  };
  return n.viewOf(source, {shape, map});
}

Item importExpand(Node &n) {
  n.ignoreOthers();
  Tensor x = n.tensor(0);
  return n.graph.failed() ? x : expanded(n, n.item(0));
}

//===- A view of each tensor in a list ------------------------------------===//

Outputs importBroadcastTensors(Node &n) {
  Outputs views;
  for (size_t i = 0, count = n.tensors(0).size();
       i < count && !n.graph.failed(); ++i)
    views.push_back(expanded(n, (*n.item(0).list)[i]));
  return views;
}

Outputs importMeshgrid(Node &n) {
  size_t count = n.tensors(0).size();
  bool swaps = n.choice("indexing", {"ij", "xy"}) == "xy" && count > 1;
  Shape shape = n.shape();
  if (shape.size() != count)
    return n.graph.fail("a grid has an axis for each vector");
  Outputs grids;
  for (size_t i = 0; i < count && !n.graph.failed(); ++i) {
    const Item &vector = (*n.item(0).list)[i];
    Shape own(count, 1);
    size_t axis = swaps && i < 2 ? 1 - i : i;
    own[axis] = shape[axis];
    Item along = n.viewOf(vector, {own});
    along.meta = vector.meta; // It says whether the elements are complex.
    grids.push_back(n.graph.failed() ? along : expanded(n, along));
  }
  return grids;
}

//===- Views that a `_scatter` writes through -----------------------------===//

View sliceOf(Node &n) {
  Tensor x = sourceOf(n);
  int64_t axis = x.axis(n.integer("dim", 0));
  SymInt step = n.size("step", 1);
  n.graph.require(Relation::Ordered, 1, step, "a slice's step");
  auto [first, count] = positionsOfSlice(x.extent(axis), n.size("start", 0),
                                         n.size("end", INT64_MAX), step);
  return n.graph.failed() ? View()
                          : slicedView(x.shape(), axis, first, count, step);
}

View narrowed(Node &n, int64_t axis, SymInt start, const SymInt &count) {
  Tensor x = sourceOf(n);
  start = fromFront(start, x.extent(axis));
  n.graph.require(Relation::Ordered, 0, start, "the index");
  n.graph.require(Relation::Ordered, 0, count, "the length");
  n.graph.require(Relation::Ordered, start + count, x.extent(axis),
                  "the index");
  return n.graph.failed() ? View() : slicedView(x.shape(), axis, start, count);
}

View withoutAxis(View view, int64_t axis) {
  if (!view.map)
    return view;
  return {without(view.shape, axis),
          [axis, map = view.map](const Index &index) {
            return map(mergeAxes(index, SymInt(0), axis));
          }};
}

View selectionOf(Node &n) {
  int64_t axis = axisOf(n, "dim");
  return withoutAxis(narrowed(n, axis, n.size("index"), 1), axis);
}

View diagonalOf(Node &n) {
  Tensor x = sourceOf(n);
  int64_t rows = axisOf(n, "dim1", 0), columns = axisOf(n, "dim2", 1);
  SymInt offset = n.size("offset", 0), down = max(-offset, 0),
         right = max(offset, 0);
  Axes both = x.axes({rows, columns});
  if (n.graph.failed())
    return {};
  SymInt length = max(min(x.extent(rows) - down, x.extent(columns) - right), 0);
  return {join(without(x.shape(), both), length), [=](const Index &index) {
            Index source = mergeAxes(ArrayRef(index).drop_back(),
                                     Index(2, index.back()), both);
            source[rows] += down;
            source[columns] += right;
            return source;
          }};
}

/// Of the memory of `storage`, which holds the first argument.
View stridesOf(Node &n, Tensor storage, const TensorMeta *meta) {
  Shape shape = n.sizes("size"), strides = n.sizes("stride");
  std::optional<Axes> order =
      meta ? n.scope.layoutOf(*meta).denseOrder() : std::nullopt;
  if (!order || meta->isComplex()) {
    n.graph.fail("the source must be real, and have no gaps in memory");
    return {};
  }
  SymInt offset =
      n.size("storage_offset", n.scope.sizeOf(n.item(0).meta->offset));
  return stridedView(n.graph, storage.shape(), *order, shape, strides,
                     offset - n.scope.sizeOf(meta->offset));
}

Item importAsStrided(Node &n) {
  if (!n.item(0).alias)
    return n.tensor(0);
  Alias &root = n.item(0).alias->root();
  Item storage(root.read());
  storage.alias = &root;
  View view = stridesOf(n, storage.tensor, root.meta);
  if (Type type = n.tensor(0).elementType();
      type != storage.tensor.elementType())
    view.elementType = type;
  return n.scope.viewOf(storage, view);
}

Tensor scatterThrough(Node &n, const View &view) {
  Tensor values = n.factor("src");
  return n.graph.failed() ? values : view.into(n.tensor(0), values);
}

//===- Several views of one source ----------------------------------------===//

/// Each part is as long as it is declared.
Outputs importSplit(Node &n) {
  int64_t axis = axisOf(n, "dim", 0);
  n.ignoreOthers();
  Outputs parts;
  SymInt start;
  for (size_t part = 0; part < n.resultCount() && !n.graph.failed(); ++part) {
    Shape shape = n.shape(part);
    SymInt count = axis < std::ssize(shape) ? shape[axis] : -1;
    parts.push_back(n.viewOfFirst(narrowed(n, axis, start, count)));
    start += count;
  }
  n.graph.require(Relation::Equal, start, sourceOf(n).extent(axis),
                  "the sum of the parts");
  return parts;
}

Outputs importUnbind(Node &n) {
  int64_t axis = axisOf(n, "dim", 0);
  n.graph.require(Relation::Equal, sourceOf(n).extent(axis),
                  int64_t(n.resultCount()), "the number of parts");
  Outputs parts;
  for (size_t part = 0; part < n.resultCount() && !n.graph.failed(); ++part)
    parts.push_back(
        n.viewOfFirst(withoutAxis(narrowed(n, axis, int64_t(part), 1), axis)));
  return parts;
}

Item importUnfold(Node &n) {
  Tensor x = sourceOf(n);
  int64_t axis = axisOf(n, "dimension");
  SymInt size = n.size("size"), step = n.size("step"),
         extent = withAnAxis(x).extent(axis);
  n.graph.require(Relation::Ordered, 1, step, "the step");
  n.graph.require(Relation::Ordered, size, extent, "a window");
  if (x.rank() == 0)
    return n.viewOfFirst({{size}, [](const Index &) { return Index(); }});
  Shape shape = join(x.shape(), size);
  shape[axis] = floorDiv(extent - size, step) + 1;
  return n.viewOfFirst({shape, [=](Index index) {
                          SymInt within = index.pop_back_val();
                          index[axis] = index[axis] * step + within;
                          return index;
                        }});
}

} // namespace

void addViewOperators(OperatorTables &tables) {
  OperatorTable &table = tables.views;
  table.add("alias detach lift_fresh positive resolve_conj resolve_neg",
            [](Node &n) { return n.item(0); });
  table.add("to type_as contiguous", importConversion);
  table.add("requires_grad", [](Node &n) {
    n.ignoreOthers();
    return n.item(0);
  });
  table.add("view _unsafe_view view_as unsqueeze unflatten atleast_1d.default "
            "atleast_2d.default atleast_3d.default",
            reshaped);
  table.add("reshape reshape_as _reshape_alias flatten ravel", importReshape);
  table.add("squeeze", importSqueeze);
  table.add("view.dtype", importBits);
  table.add("expand expand_as broadcast_to", importExpand);
  table.add("broadcast_tensors", importBroadcastTensors);
  table.add("meshgrid", importMeshgrid);

  table.add("permute", [](Node &n) { return permuted(n, n.integers("dims")); });
  table.add("transpose swapaxes swapdims",
            [](Node &n) { return swapped(n, n.integer(1), n.integer(2)); });
  table.add("t", [](Node &n) { return swapped(n, 0, -1); });
  table.add("mT", [](Node &n) { return swapped(n, -2, -1); });
  table.add("numpy_T", [](Node &n) {
    return permuted(n, Axes(llvm::reverse(axisRange(0, sourceOf(n).rank()))));
  });
  table.add("movedim moveaxis", importMoveAxes);

  for (auto [name, viewOf] : {std::pair{"slice", &sliceOf},
                              {"select", selectionOf},
                              {"diagonal", diagonalOf}}) {
    table.add(name, [viewOf](Node &n) { return n.viewOfFirst(viewOf(n)); });
    tables.fresh.add(formatText("{}_scatter", name), [viewOf](Node &n) {
      return scatterThrough(n, viewOf(n));
    });
  }
  table.add("as_strided", importAsStrided);
  tables.fresh.add("as_strided_scatter", [](Node &n) {
    return scatterThrough(n, stridesOf(n, n.tensor(0), n.item(0).meta));
  });
  table.add("narrow.default", [](Node &n) {
    return n.viewOfFirst(
        narrowed(n, axisOf(n, "dim"), n.size("start"), n.size("length")));
  });
  table.add("unfold", importUnfold);
  table.add("split split_with_sizes chunk tensor_split.sections "
            "tensor_split.indices unsafe_split "
            "unsafe_split_with_sizes unsafe_chunk",
            importSplit);
  table.add("unbind", importUnbind);
}

} // namespace kerf::torch
