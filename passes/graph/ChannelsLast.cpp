// One sweep, in order:
// 1. The result of a conv or a pool is "anchored": it has the wanted layout.
//    So has an input that is read as if its channels were first.
// 2. A view of an anchored value is noted as a transpose, still owed, of
//    another anchored value.
// 3. An operation that reads such a view, and works in any layout, is redone on
//    the anchored side. Then its own result owes the transpose.
// The next conv's transpose composes with the owed one, and both vanish.

#include "ir/Decisions.h"
#include "passes/Rewriting.h"

namespace kerf {

#define GEN_PASS_DEF_CHANNELSLASTPASS
#include "passes/Passes.h.inc"

namespace {

/// For each axis of `view`, the source axis that it walks along, if the view
/// keeps axes apart. Slices, strides and broadcasts do.
std::optional<Axes> axisOrder(ViewOp view) {
  int64_t rank = typeOf(view).getRank();
  if (typeOf(view.getSource()).getRank() != rank)
    return std::nullopt;
  Axes order(rank, -1), unclaimed;
  for (auto [from, coordinate] : llvm::enumerate(view.getMap())) {
    auto walking =
        llvm::filter_to_vector(axisRange(0, rank), [&](int64_t axis) {
          return coordinate.dependsOn(mapVariable(axis));
        });
    if (walking.empty())
      unclaimed.push_back(int64_t(from));
    else if (walking.size() > 1 || order[walking[0]] != -1)
      return std::nullopt;
    else
      order[walking[0]] = int64_t(from);
  }
  const int64_t *next = unclaimed.begin();
  for (int64_t &from : order)
    from = from == -1 ? *next++ : from;
  return order;
}

bool isChannelsLastInput(Value input) {
  int64_t rank = typeOf(input).getRank();
  Axes channelsFirst = axisRange(0, rank);
  if (rank < 3)
    return false;
  std::rotate(channelsFirst.begin() + 1, channelsFirst.end() - 1,
              channelsFirst.end());
  return llvm::any_of(input.getUsers(), [&](Operation *user) {
    auto view = dyn_cast<ViewOp>(user);
    return view && view.getPermutation() == channelsFirst;
  });
}

class Propagation {
public:
  explicit Propagation(func::FuncOp function) {
    anchored.insert_range(
        llvm::make_filter_range(function.getArguments(), isChannelsLastInput));
    for (Operation &op : llvm::reverse(function.front()))
      if (llvm::any_of(op.getUsers(), [&](Operation *user) {
            return isa<WindowedOp>(user) || leadsToWindow.contains(user);
          }))
        leadsToWindow.insert(&op);
  }

  void visit(Operation *op) {
    if (auto view = dyn_cast<ViewOp>(op))
      return noteView(view);
    if (auto product = dyn_cast<MatmulOp>(op))
      return permuteWeights(product);
    auto permutable = dyn_cast<PermutableOp>(op);
    bool worksInAnyLayout = permutable && permutable.isPermutable();
    for (Value operand : op->getOperands())
      if (auto found = owed.find(operand);
          worksInAnyLayout && found != owed.end())
        return sink(op, found->second);
    // With no conv or pool to come, the transpose can only move, not vanish.
    if ((isa<WindowedOp>(op) && (leadsToWindow.contains(op) ||
                                 decideWhether("channels-last", op, true))) ||
        (worksInAnyLayout &&
         llvm::any_of(op->getOperands(), [&](Value operand) {
           return anchored.contains(operand);
         })))
      anchored.insert(op->getResult(0));
  }

private:
  void noteView(ViewOp view) {
    // Compose it with the transpose that it may read by now.
    GraphBuilder graph(view);
    Tensor composed = graph.finish(graph.ops.clone(*view));
    replace(view, composed);
    view = composed.value().getDefiningOp<ViewOp>();
    if (!view || !anchored.contains(view.getSource()))
      return;
    std::optional<Axes> order = axisOrder(view);
    if (order && llvm::is_sorted(*order))
      anchored.insert(view);
    else if (order)
      owed[view] = *order;
  }

  void sink(Operation *op, Axes order) {
    GraphBuilder graph(op);
    Axes inverse = inversePermutation(order);
    SmallVector<Value> operands;
    for (Value operand : tensorOperands(op))
      operands.push_back(transpose(graph(operand), inverse).value());
    Operation *moved = graph.ops.clone(*op);
    moved->setOperands(operands);
    TensorType type = typeOf(op->getResult(0));
    moved->getResult(0).setType(
        type.withShape(select(type.getShape(), inverse)));

    cast<PermutableOp>(moved).permuteAxes(order);
    Tensor result = graph.finish(moved), restored = transpose(result, order);
    anchored.insert(result.value());
    if (restored.value() != result.value())
      owed[restored.value()] = order;
    replace(op->getResult(0), restored);
  }

  /// flatten(transpose(x)) * w is flatten(x) * w, with the rows of w reordered.
  void permuteWeights(MatmulOp product) {
    auto flatten = product.getLhs().getDefiningOp<ReshapeOp>();
    if (!flatten || !owed.contains(flatten.getSource()) ||
        typeOf(product).getRank() != 2 || !weights.isConstant(product.getRhs()))
      return;
    Axes inverse = inversePermutation(owed[flatten.getSource()]);
    ArrayRef<SymInt> features = shapeOf(flatten.getSource()).drop_front();
    if (inverse[0] != 0 || !isStatic(features) ||
        numElements(features) != shapeOf(flatten)[1])
      return;
    GraphBuilder graph(product);
    Tensor x = transpose(graph(flatten.getSource()), inverse);
    Tensor w = graph(product.getRhs());
    inverse.push_back(std::ssize(inverse));
    Tensor permuted =
        transpose(reshape(w, join(1, features, w.extent(1))), inverse);
    replace(product,
            matmul(reshape(x, shapeOf(flatten)), reshape(permuted, w.shape())));
  }

  DenseSet<Operation *> leadsToWindow;
  DenseSet<Value> anchored;
  DenseMap<Value, Axes> owed;
  WeightAnalysis weights;
};

struct ChannelsLastPass : impl::ChannelsLastPassBase<ChannelsLastPass> {
  void runOnOperation() override {
    Propagation propagation(getOperation());
    for (GraphOp op : snapshot(getOperation()))
      propagation.visit(op);
    eraseDeadOperations(getOperation());
  }
};

} // namespace
} // namespace kerf
