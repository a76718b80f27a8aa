// Threads share out a kernel's results. Where those are few and each is a long
// sum, the sum is cut into parts, which are more results, and a second kernel
// combines the parts.

#include "ir/Decisions.h"
#include "passes/Rewriting.h"

namespace kerf {

#define GEN_PASS_DEF_SPLITSUMSPASS
#include "passes/Passes.h.inc"

namespace {

/// The results along the last axis that one thread takes at once.
constexpr int64_t resultsAtOnce = 64;

/// For sums of `depth` terms that make so many `tasks`, each with so much
/// `work` for each term. 1 if they are best left whole.
int64_t partsFor(const SymInt &depth, int64_t tasks, int64_t work,
                 int64_t threads) {
  // Tens of microseconds, to pay for the second kernel.
  constexpr int64_t minPartWork = 1 << 17, minPartDepth = 256;
  if (tasks >= threads || tasks == 0)
    return 1;
  int64_t most = std::min({2 * threads, depth.typical() * work / minPartWork,
                           depth.typical() / minPartDepth});
  for (int64_t parts = most; 2 * parts > most && parts > 1; --parts)
    if (mod(depth, parts) == 0)
      return parts;
  return std::max<int64_t>(most, 1);
}

void split(ReduceOp op, int64_t threads) {
  ArrayRef<int64_t> axes = op.getAxes();
  ArrayRef<SymInt> shape = shapeOf(op.getSource());
  if (axes.empty() || axes.back() - axes.front() >= std::ssize(axes))
    return;
  SymInt outer = numElements(shape.take_front(axes.front())),
         depth = numElements(select(shape, axes)),
         inner = numElements(shape.drop_front(axes.back() + 1));
  int64_t parts =
      partsFor(depth, (outer * ceilDiv(inner, resultsAtOnce)).typical(),
               std::min(inner.typical(), resultsAtOnce), threads);
  if (parts == 1)
    return;
  GraphBuilder graph(op);
  Tensor x = reshape(widen(graph(op.getSource())), {outer, depth, inner});
  x = pad(x, Shape(3), {0, mod(-depth, parts), 0},
          identityOf(op.getCombiner(), x.elementType()));
  x = reshape(x, {outer, parts, ceilDiv(depth, parts), inner});
  x = reduce(op.getCombiner(), reduce(op.getCombiner(), x, 2), 1);
  replace(op, convert(reshape(x, shapeOf(op)), elementTypeOf(op)));
}

/// What is left over is a product of its own, as a padded factor would have to
/// be copied.
void split(MatmulOp op, int64_t threads) {
  // The rows of a tile, and the multiply-adds that take as long as an element
  // of a reduction.
  constexpr int64_t rowsAtOnce = 6, productsPerElement = 4;
  if (typeOf(op).getRank() != 2 || isNarrowFloat(elementTypeOf(op)) ||
      op->hasAttr(formatAttribute))
    return;
  SymInt rows = shapeOf(op)[0], columns = shapeOf(op)[1],
         depth = shapeOf(op.getLhs())[1];
  // A tile can be half as wide, and most of the threads beat a second kernel.
  int64_t tasks =
      (ceilDiv(rows, rowsAtOnce) * ceilDiv(2 * columns, resultsAtOnce))
          .typical();
  tasks += tasks / 2;
  int64_t parts = partsFor(
      depth, tasks, (ceilDiv(rows, productsPerElement) * columns).typical(),
      threads);
  // Threads that share out the depth each read only their own part of lhs.
  constexpr int64_t deep = 1024, fewRows = 64;
  if (parts > 1 && !decideWhether("split-depth", {op}, true))
    return;
  if (parts == 1 && threads > 1 && depth.typical() >= deep &&
      rows.typical() <= fewRows && elementTypeOf(op).isF32() &&
      !WeightAnalysis().isWidened(op.getRhs()) &&
      decideWhether("split-depth", {op}, false))
    parts = threads;
  if (parts == 1)
    return;
  GraphBuilder graph(op);
  Tensor lhs = graph(op.getLhs()), rhs = graph(op.getRhs());
  SymInt length = floorDiv(depth, parts), most = length * parts;
  Tensor products = matmul(
      view(lhs, {parts, rows, length},
           [&](const Index &i) { return Index{i[1], i[0] * length + i[2]}; }),
      reshape(slice(rhs, 0, 0, most), {parts, length, columns}));
  Tensor sum = reshape(reduce(Combiner::Sum, products, 0), shapeOf(op));
  if (most != depth)
    sum = sum + matmul(slice(lhs, 1, most, depth - most),
                       slice(rhs, 0, most, depth - most));
  replace(op, sum);
}

/// Tasks that share out the results would each transform or copy one operand
/// again. Parts repeat nothing, so a sum is cut wherever it is deep.
void split(FilterGradientOp op, int64_t threads) {
  // To write and add a part's results then takes a few percent of its time.
  constexpr int64_t minPartPixels = 1024;
  int64_t parts =
      std::min(op.getWorkPerElement().typical() / minPartPixels, 2 * threads);
  parts = parts < threads ? parts : parts / threads * threads;
  if (parts <= 1 || threads == 1 || op.getParts() != 1)
    return;
  GraphBuilder graph(op);
  Tensor inParts = graph.infer<FilterGradientOp>(
      widen(graph(op.getSource())).value(),
      widen(graph(op.getGradient())).value(), op.getTaps(), op.getStrides(),
      op.getDilations(), op.getBefore(), op.getGroups(), parts);
  replace(op, convert(reduce(Combiner::Sum, inParts, 0), elementTypeOf(op)));
}

/// Each part of the updates is added to zeros of its own.
void split(ScatterOp op, int64_t threads) {
  constexpr int64_t minPartUpdates = 1 << 14;
  if (op.getCombiner() != Combiner::Sum || typeOf(op).getRank() != 1 ||
      isNarrowFloat(elementTypeOf(op)) || !provablyLess(0, shapeOf(op)[0]))
    return;
  SymInt length = shapeOf(op)[0], count = shapeOf(op.getIndices())[0];
  int64_t parts = std::min(
      threads, count.typical() / std::max(minPartUpdates, length.typical()));
  if (parts <= 1)
    return;
  GraphBuilder graph(op);
  auto inParts = [&](Value all) {
    return reshape(pad(graph(all), SymInt(0), mod(-count, parts),
                       scalarAttribute(elementTypeOf(all), 0)),
                   {parts, ceilDiv(count, parts)});
  };
  Tensor sums = scatter(graph.fill(elementTypeOf(op), {parts, length}, 0.0),
                        inParts(op.getIndices()), inParts(op.getUpdates()), 1,
                        Combiner::Sum);
  replace(op, graph(op.getSource()) + flatten(reduce(Combiner::Sum, sums, 0)));
}

struct SplitSumsPass : impl::SplitSumsPassBase<SplitSumsPass> {
  using Base::Base;

  void runOnOperation() override {
    WeightAnalysis weights;
    SmallVector<GraphOp> ops = snapshot(getOperation());
    llvm::erase_if(
        ops, [&](GraphOp op) { return weights.isConstant(op->getResult(0)); });
    for (Operation *op : ops) {
      if (auto reduction = dyn_cast<ReduceOp>(op))
        split(reduction, threads);
      else if (auto product = dyn_cast<MatmulOp>(op); product && splitsProducts)
        split(product, threads);
      else if (auto filter = dyn_cast<FilterGradientOp>(op);
               filter && splitsProducts)
        split(filter, threads);
      else if (auto updates = dyn_cast<ScatterOp>(op))
        split(updates, threads);
    }
    eraseDeadOperations(getOperation());
  }
};

} // namespace
} // namespace kerf
