// The builder's core, and its anchors.

#include "ir/build/Builder.h"

#include "ir/Constants.h"
#include "ir/Folding.h"

namespace kerf {

int64_t Tensor::axis(int64_t axis) const {
  if (axis >= -rank() && axis < rank())
    return axis < 0 ? axis + rank() : axis;
  builder->fail("axis {} is out of range for {}", axis, toString(type()));
  return 0;
}

Axes Tensor::axes(ArrayRef<int64_t> axes) const {
  Axes sorted = llvm::map_to_vector<4>(axes, [&](auto a) { return axis(a); });
  llvm::sort(sorted);
  if (llvm::adjacent_find(sorted) != sorted.end())
    builder->fail("an axis is named twice");
  return builder->failed() ? Axes() : sorted;
}

SymInt Tensor::extent(int64_t which) const {
  int64_t position = axis(which);
  return position < rank() ? shape()[position] : 1;
}

Tensor GraphBuilder::constant(const Literal &literal) {
  return {*this, materialize(ops, location, literal)};
}

Tensor GraphBuilder::fill(Type elementType, ArrayRef<SymInt> shape,
                          TypedAttr value) {
  TensorType type = TensorType::get(elementType, shape);
  auto op = createOp<FillOp>(ops, location, type, value);
  return shape.empty() ? Tensor(*this, op) : finish(op);
}

Tensor GraphBuilder::fill(Type elementType, ArrayRef<SymInt> shape,
                          double value) {
  return fill(elementType, shape, scalarAttribute(elementType, value));
}

Tensor GraphBuilder::iota(ArrayRef<SymInt> shape,
                          function_ref<SymInt(const Index &)> formula) {
  return create<IotaOp>(TensorType::get(ops.getI64Type(), shape),
                        makeMap(formula(coordinatesOf(shape))));
}

Tensor GraphBuilder::sizes(ArrayRef<SymInt> values, ArrayRef<SymInt> shape) {
  return create<SizesOp>(TensorType::get(ops.getI64Type(), shape), values);
}

Tensor GraphBuilder::finish(Operation *op) {
  for (OpOperand &operand :
       op->getOpOperands().take_front(tensorOperands(op).size()))
    operand.set(bringIn(operand.get()));
  Expected<TensorType> type = cast<GraphOp>(op).inferType();
  if (Error problem = type ? checkExtents(type->getShape()) : type.takeError())
    fail("{}", llvm::toString(std::move(problem)));
  Value result = op->getResult(0);
  if (!failed()) {
    result.setType(*type);
    bindLateSizes(op);
    if (Error problem = admit ? admit(op) : Error::success())
      fail("{}", llvm::toString(std::move(problem)));
  }
  if (failed()) {
    // It has the rank that was meant, which its caller may count on.
    Value like = isa<ViewOp, ReshapeOp>(op) || tensorOperands(op).empty()
                     ? result
                     : op->getOperand(isa<GatherOp>(op) ? 1 : 0);
    int64_t rank = typeOf(like).getRank();
    IRRewriter(ops).eraseOp(op);
    return {*this,
            createOp<FillOp>(ops, location,
                             TensorType::get(ops.getF32Type(), Shape(rank, 1)),
                             ops.getF32FloatAttr(0))};
  }
  while (Operation *producer = result.getDefiningOp()) {
    Value folded = fold(ops, producer);
    if (!folded)
      break;
    result = folded;
  }
  if (result != op->getResult(0))
    IRRewriter(ops).eraseOp(op);
  return {*this, result};
}

void GraphBuilder::require(Relation relation, const SymInt &a, const SymInt &b,
                           StringRef purpose) {
  if (provablyHolds(relation, a, b))
    return;
  if (provablyFails(relation, a, b)) {
    fail("{} needs {}", purpose, toString(relation, a, b));
    return;
  }
  SmallVector<std::string> nodes = nodeNames(location);
  std::string subject =
      nodes.empty() ? purpose.str()
                    : formatText("{}: {}", nodeSubject(nodes[0]), purpose);
  // What was just built may rely on it, and some are checked only when reached.
  auto isOwn = [&](Operation &op) {
    return isa<GraphOp>(op) && op.getLoc() == location;
  };
  OpBuilder early = ops;
  while (early.getInsertionPoint() != early.getBlock()->begin() &&
         isOwn(*std::prev(early.getInsertionPoint())))
    early.setInsertionPoint(&*std::prev(early.getInsertionPoint()));
  createOp<RequireOp>(early, location, relation, join(a, b), subject);
}

Error GraphBuilder::takeError() {
  return failed() ? makeError("{}", std::exchange(error, ""))
                  : Error::success();
}

//===- Anchors ------------------------------------------------------------===//

Tensor reduce(Combiner combiner, Tensor source, ArrayRef<int64_t> axes) {
  // No order of its terms makes a long product round less, so it is in f64.
  if (Type type = source.elementType();
      combiner == Combiner::Product && scalarTypeOf(type).isF32() &&
      !provablyLessEqual(numElements(select(source.shape(), source.axes(axes))),
                         maxSerialTerms))
    return convert(reduce(combiner,
                          convert(source, source.graph().ops.getF64Type()),
                          axes),
                   type);
  return source.graph().infer<ReduceOp>(combiner, source.value(),
                                        source.axes(axes));
}

Tensor mean(Tensor source, ArrayRef<int64_t> axes) {
  // Neither the sum nor the count need fit a narrow float.
  if (Type type = source.elementType(); isNarrowFloat(type))
    return relabel(mean(widen(source), axes), type);
  SymInt count = numElements(select(source.shape(), source.axes(axes)));
  return reduce(Combiner::Sum, source, axes) /
         convert(source.graph().sizes(count, {}), source.elementType());
}

Tensor softmax(Tensor source, ArrayRef<int64_t> axes, bool log) {
  return source.graph().infer<SoftmaxOp>(source.value(), source.axes(axes), log,
                                         /*maskable=*/false);
}

Tensor maskableSoftmax(Tensor source, int64_t axis) {
  return source.graph().infer<SoftmaxOp>(source.value(), source.axes(axis),
                                         /*log=*/false, /*maskable=*/true);
}

Tensor normalize(Tensor source, ArrayRef<int64_t> axes, double epsilon,
                 bool centered) {
  return source.graph().infer<NormOp>(source.value(), source.axes(axes),
                                      APFloat(epsilon), centered);
}

Tensor matmul(Tensor lhs, Tensor rhs) {
  GraphBuilder &graph = lhs.graph();
  if (graph.failed())
    return lhs;
  if (lhs.rank() == 0 || rhs.rank() == 0)
    return graph.fail("cannot multiply a scalar as a matrix");
  if (rhs.rank() == 1)
    return squeeze(matmul(lhs, unsqueeze(rhs, -1)), -1);
  if (lhs.rank() == 1)
    return squeeze(matmul(unsqueeze(lhs, 0), rhs), -2);

  SymInt depth = rhs.extent(-2);
  if (provablyLess(depth, lhs.extent(-1)) ||
      provablyLess(lhs.extent(-1), depth))
    return graph.fail("cannot multiply {} by {}", toString(lhs.shape()),
                      toString(rhs.shape()));
  lhs = withExtent(lhs, -1, depth);
  if (rhs.rank() == 2) { // One tall product is better than many short ones.
    ArrayRef<SymInt> rows = lhs.shape().drop_back();
    Tensor tall = reshape(lhs, {numElements(rows), depth});
    return reshape(graph.infer<MatmulOp>(tall.value(), rhs.value()),
                   join(rows, rhs.extent(-1)));
  }
  Shape batch = broadcastShapes(graph, lhs.shape().drop_back(2),
                                rhs.shape().drop_back(2));
  lhs = broadcastTo(lhs, join(batch, lhs.shape().take_back(2)));
  rhs = broadcastTo(rhs, join(batch, rhs.shape().take_back(2)));
  return graph.infer<MatmulOp>(lhs.value(), rhs.value());
}

static Tensor requireWindowFits(Tensor result) {
  for (const SymInt &extent : result.shape())
    result.graph().require(Relation::Ordered, 0, extent, "the window");
  return result;
}

Tensor conv(Tensor source, Tensor filter, const Window &window) {
  return requireWindowFits(source.graph().infer<ConvOp>(
      source.value(), filter.value(), window.strides, window.dilations,
      window.before, window.after));
}

Tensor pool(Combiner combiner, Tensor source, const Window &window) {
  return requireWindowFits(source.graph().infer<PoolOp>(
      combiner, source.value(), window.taps, window.strides, window.dilations,
      window.before, window.after));
}

Tensor filterGradient(Tensor source, Tensor gradient, const Window &window,
                      int64_t groups) {
  auto before = llvm::map_to_vector(
      window.before, [](const SymInt &size) { return size.constantTerm(); });
  return pick(source.graph().infer<FilterGradientOp>(
                  source.value(), gradient.value(), window.taps, window.strides,
                  window.dilations, before, groups, /*parts=*/1),
              0, 0);
}

Tensor scan(Combiner combiner, Tensor source, int64_t axis) {
  if (Type type = source.elementType();
      scalarTypeOf(type).isF32() &&
      !provablyLessEqual(source.extent(axis), maxSerialTerms))
    return convert(
        scan(combiner, convert(source, source.graph().ops.getF64Type()), axis),
        type);
  return source.graph().infer<ScanOp>(combiner, source.value(),
                                      source.axis(axis));
}

Tensor argsort(Tensor source, int64_t axis, const SymInt &count,
               bool descending) {
  GraphBuilder &graph = source.graph();
  axis = source.axis(axis);
  graph.require(Relation::Ordered, 0, count, "the number to take");
  graph.require(Relation::Ordered, count, source.extent(axis),
                "the number to take");
  if (graph.failed())
    return source;
  Shape shape(source.shape());
  shape[axis] = count;
  return graph.create<SortOp>(source.type().withShape(shape), source.value(),
                              axis, descending);
}

Tensor scatter(Tensor source, Tensor indices, Tensor updates, int64_t axis,
               std::optional<Combiner> combiner) {
  GraphBuilder &graph = source.graph();
  axis = source.axis(axis);
  Shape shape(source.shape());
  SymInt count = indices.extent(axis);
  if (graph.failed())
    return source;
  shape[axis] = count;
  return graph.infer<ScatterOp>(
      source.value(),
      broadcastTo(convert(indices, graph.ops.getI64Type()), shape).value(),
      broadcastTo(updates, shape).value(), axis,
      combiner ? CombinerAttr::get(graph.ops.getContext(), *combiner)
               : nullptr);
}

/// Each true element goes to its rank among them, and all others to a spare
/// place.
Tensor truePositions(Tensor mask) {
  GraphBuilder &graph = mask.graph();
  Type i64 = graph.ops.getI64Type();
  SymInt n = mask.extent(0);
  Tensor ranks =
      where(mask, scan(Combiner::Sum, convert(mask, i64), 0) - 1, -1);
  Tensor packed =
      scatter(graph.fill(i64, n + 1, 0.0), ranks, coordinates(graph, n, 0), 0);
  SymInt count = readSize(reduce(Combiner::Sum, convert(mask, i64), 0), 0, n);
  return slice(packed, 0, 0, count);
}

} // namespace kerf
