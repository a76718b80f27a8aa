// For each part of the state:
// 1. Follows its next value back through appends, scatters and branches.
// 2. If that leads to the part itself and some append, moves that axis first.
// 3. Builds those changes again in that layout, and marks them as in place.
//    Before each scatter, a journal takes what it will overwrite.

#include "ir/State.h"
#include "passes/Rewriting.h"

namespace kerf {

#define GEN_PASS_DEF_HOLDSTATEPASS
#include "passes/Passes.h.inc"

namespace {

struct Change {
  Operation *op;
  Value result;
};

/// Those that make `value` from `state`, in order. None if it is not made so.
std::optional<SmallVector<Change>> changesTo(Value value, Value state) {
  SmallVector<Change> changes;
  while (std::optional<SmallChange> change = asSmallChange(value)) {
    changes.insert(changes.begin(), {change->op, value});
    value = change->source;
  }
  return value == state ? std::optional(changes) : std::nullopt;
}

/// The concat's axis for each axis of the change's result.
Axes orderOf(const Change &append) {
  auto view = append.result.getDefiningOp<ViewOp>();
  return view ? *view.getPermutation()
              : axisRange(0, typeOf(append.result).getRank());
}

/// Null unless `value` is the result of a branch, and has no other use.
BranchOp branchBehind(Value value) {
  return value.hasOneUse() ? value.getDefiningOp<BranchOp>() : nullptr;
}

/// What may happen to a part in a step.
struct Fate {
  Axes appendedAxes;
  bool staysAsItIs = false, isScatteredFlat = false;

  void follow(Value value, Value state) {
    if (BranchOp branch = branchBehind(value)) {
      for (const BranchSide &side : sidesOf(branch))
        if (Value inside = side.argumentFor(state))
          follow(side.result(cast<OpResult>(value).getResultNumber()).get(),
                 inside);
      return;
    }
    staysAsItIs |= value == state;
    for (const Change &change :
         changesTo(value, state).value_or(SmallVector<Change>())) {
      if (auto concat = dyn_cast<ConcatOp>(change.op)) {
        Axes order = orderOf(change);
        appendedAxes.push_back(llvm::find(order, concat.getAxis()) -
                               order.begin());
      } else {
        isScatteredFlat |= change.op->getResult(0) != change.result;
      }
    }
  }

  std::optional<int64_t> growingAxis() const {
    return !appendedAxes.empty() && llvm::all_equal(appendedAxes) &&
                   !isScatteredFlat
               ? std::optional(appendedAxes.front())
               : std::nullopt;
  }
};

/// Notes what a scatter into `source`, which is `state` or a reshape of it,
/// will overwrite.
void addJournal(Tensor state, Tensor source, Tensor indices, int64_t axis) {
  GraphBuilder &graph = state.graph();
  // A run has all of the last axes along which the indices do not vary.
  int64_t runAxis = source.rank();
  while (runAxis > axis + 1 && isUniformAlong(indices.value(), runAxis - 1))
    --runAxis;
  Tensor picks = withoutRepeats(indices, axisRange(runAxis, source.rank())),
         extent = graph.sizes(source.extent(axis), {});
  picks = where(picks < 0, picks + extent, picks);
  picks = where((picks < 0) | (picks >= extent), 0, picks); // As kernels do.
  Tensor starts =
      picks *
          graph.sizes(numElements(source.shape().drop_front(axis + 1)), {}) +
      graph.iota(picks.shape(), [&](Index i) {
        i[axis] = 0;
        return linearize(i, source.shape());
      });
  SymInt count = numElements(picks.shape().take_front(runAxis));
  Tensor before =
      reshape(takeAlongAxis(source, broadcastTo(picks, indices.shape()), axis),
              {count, numElements(source.shape().drop_front(runAxis))});
  starts = reshape(starts, {count, 1});
  JournalOp::create(graph.ops, graph.location, state.value(), starts.value(),
                    before.value());
}

class Holder {
public:
  /// `axis` is the one to have first.
  explicit Holder(int64_t axis) : axis(axis) {}

  /// Makes `state`, which may be null, and its next value `use` as they are
  /// held.
  void hold(OpOperand &use, BlockArgument state, bool mayOverwrite) {
    if (BranchOp branch = branchBehind(use.get()))
      return holdInBranch(branch, cast<OpResult>(use.get()), state,
                          mayOverwrite);
    std::optional<SmallVector<Change>> changes = changesTo(use.get(), state);
    holdArgument(state);
    Value held = state;
    for (const Change &change : changes.value_or(SmallVector<Change>()))
      held = held ? redo(change, held, mayOverwrite) : held;
    GraphBuilder graph(use.getOwner());
    use.set(changes && held ? held : toHeld(graph(use.get())).value());
  }

private:
  Tensor toHeld(Tensor x) const { return axis ? moveAxis(x, axis, 0) : x; }
  Tensor fromHeld(Tensor x) const { return axis ? moveAxis(x, 0, axis) : x; }

  TensorType heldType(Value value) const {
    ArrayRef<SymInt> shape = shapeOf(value);
    return axis ? typeOf(value).withShape(
                      join(shape[axis], without(shape, axis)))
                : typeOf(value);
  }

  /// Its readers get it as it was, but for `except`.
  void holdArgument(BlockArgument state, Operation *except = nullptr) const {
    if (!state)
      return;
    auto reads = llvm::to_vector(llvm::make_pointer_range(state.getUses()));
    state.setType(heldType(state));
    GraphBuilder graph(OpBuilder::atBlockBegin(state.getOwner()),
                       state.getLoc());
    Value seen = fromHeld(graph(state)).value();
    for (OpOperand *read : reads)
      if (read->getOwner() != except)
        read->set(seen);
  }

  void holdInBranch(BranchOp branch, OpResult result, BlockArgument state,
                    bool mayOverwrite) {
    mayOverwrite &= state && soleUser(state) == branch;
    for (const BranchSide &side : sidesOf(branch)) {
      BlockArgument inside = state ? side.argumentFor(state) : nullptr;
      func::FuncOp function = side.function;
      hold(side.result(result.getResultNumber()), inside, mayOverwrite);
      retype(function);
      if (inside)
        function.setArgAttr(inside.getArgNumber(), stateAttribute,
                            UnitAttr::get(branch.getContext()));
    }
    holdArgument(state, branch);
    result.setType(heldType(result));
  }

  /// Makes `change` to `held`. Null if it cannot be made in that layout.
  Value redo(const Change &change, Value held, bool mayOverwrite) const {
    GraphBuilder graph(change.result.getDefiningOp());
    graph.location = change.op->getLoc();
    Tensor next = isa<ConcatOp>(change.op)
                      ? append(change, graph(held))
                      : overwrite(change, graph(held), mayOverwrite);
    if (!next || graph.failed())
      return {};
    replace(change.result, fromHeld(next));
    if (auto view = change.result.getDefiningOp<ViewOp>()) {
      // What reads the concat itself is to read the state too.
      GraphBuilder early(change.op);
      if (Operation *op = next.value().getDefiningOp())
        hoist(op, change.op);
      Axes back = inversePermutation(orderOf(change));
      replace(view.getSource(), transpose(fromHeld(early(next.value())), back));
    }
    return next.value();
  }

  /// Moves `op`, and what it needs, before `position`.
  static void hoist(Operation *op, Operation *position) {
    if (op->isBeforeInBlock(position))
      return;
    for (Value operand : op->getOperands())
      if (Operation *producer = operand.getDefiningOp())
        hoist(producer, position);
    op->moveBefore(position);
  }

  Tensor append(const Change &change, Tensor held) const {
    auto op = cast<ConcatOp>(change.op);
    Axes order = orderOf(change);
    if (order[axis] != int64_t(op.getAxis()))
      return {};
    Tensors parts{held};
    for (Value part : op.getParts().drop_front())
      parts.push_back(toHeld(transpose(held.graph()(part), order)));
    return markInPlace<ConcatOp>(concat(parts, 0));
  }

  Tensor overwrite(const Change &change, Tensor held, bool mayOverwrite) const {
    GraphBuilder &graph = held.graph();
    auto op = cast<ScatterOp>(change.op);
    auto along = int64_t(op.getAxis());
    along = axis == 0 ? along : along == axis ? 0 : along + (along < axis);
    Tensor source = reshape(held, heldType(op.getSource()).getShape()),
           indices = toHeld(graph(op.getIndices()));
    if (mayOverwrite)
      addJournal(held, source, indices, along);
    Tensor next = scatter(source, indices, toHeld(graph(op.getUpdates())),
                          along, op.getCombiner());
    return reshape(mayOverwrite ? markInPlace<ScatterOp>(next) : next,
                   held.shape());
  }

  template <typename Op> static Tensor markInPlace(Tensor x) {
    if (auto op = x.value().getDefiningOp<Op>())
      op->setAttr(inPlaceAttribute, UnitAttr::get(op.getContext()));
    return x;
  }

  int64_t axis;
};

struct HoldStatePass : impl::HoldStatePassBase<HoldStatePass> {
  void runOnOperation() override {
    func::FuncOp model = modelIn(getOperation());
    Builder builder(&getContext());
    for (const StatePart &part : stateOf(model)) {
      OpOperand &next = model.front().back().getOpOperand(part.output);
      BlockArgument state = model.getArgument(part.input);
      Fate fate;
      fate.follow(next.get(), state);
      std::optional<int64_t> axis = fate.growingAxis();
      if (axis)
        model.setArgAttr(part.input, heldAxisAttribute,
                         builder.getI64IntegerAttr(*axis));
      else if (!fate.staysAsItIs)
        model.setArgAttr(part.input, replacedAttribute, builder.getUnitAttr());
      Holder(axis.value_or(0)).hold(next, state, /*mayOverwrite=*/true);
      // So that the next part sees how many uses each value really has.
      llvm::for_each(functionsOf(model), eraseDeadOperations);
    }
    retype(model);
  }
};

} // namespace
} // namespace kerf
