#include "passes/Rewriting.h"

namespace kerf {

#define GEN_PASS_DEF_FOLDBATCHNORMPASS
#include "passes/Passes.h.inc"

namespace {

/// A value as `anchor * scale + shift`, moved about by reshapes and transposes.
class AffineChain {
public:
  AffineChain(Operation *anchor, WeightAnalysis &weights)
      : anchor(anchor), weights(weights), end(anchor->getResult(0)),
        index(coordinatesOf(shapeOf(end))), channel(index.back()),
        channels(shapeOf(end).back()) {}

  /// Follows the anchor's result for as long as the chain is its only use.
  void grow() {
    while (end.hasOneUse()) {
      Operation *next = *end.user_begin();
      if (std::optional<Index> moved = resultIndex(next, index))
        index = *moved;
      else if (!takeStep(next))
        return;
      end = next->getResult(0);
    }
  }

  void fold() {
    if (llvm::none_of(steps, [](const Step &step) { return step.isScale; }))
      return;
    GraphBuilder graph(steps.back().map);
    Type type = elementTypeOf(end);
    Tensor scale = graph.fill(type, channels, 1.0);
    Tensor shift = graph.fill(type, channels, 0.0);
    for (const Step &step : steps) {
      Tensor constant =
          view(graph(step.constant), channels, [&](const Index &i) {
            Index at(typeOf(step.constant).getRank());
            at[step.axis] = i[0];
            return at;
          });
      scale = step.isScale ? step.apply(scale, constant) : scale;
      shift = step.apply(shift, constant);
    }

    // Redo the anchor and its movements here, where the constants exist.
    Tensor filter = graph(anchor->getOperand(1));
    ArrayRef<SymInt> outputs =
        filter.shape().take_back(isa<WindowedOp>(anchor) ? 2 : 1);
    Value scaled = (filter * reshape(scale, outputs)).value();
    Operation *redone = graph.ops.clone(*anchor);
    redone->setOperand(1, scaled);
    Value value = (graph(redone->getResult(0)) + shift).value();
    for (Operation *op = anchor; op != steps.back().map;) {
      op = *op->user_begin();
      if (isa<MapOp>(op))
        continue;
      Operation *moved = graph.ops.clone(*op);
      moved->setOperand(0, value);
      value = moved->getResult(0);
    }
    replace(steps.back().map->getResult(0), graph(value));
  }

private:
  struct Step {
    MapOp map;
    Value constant;
    int64_t axis; // Of the channels.
    Tensor (*apply)(Operand, Operand);
    bool isScale;
  };

  bool takeStep(Operation *op) {
    auto map = dyn_cast<MapOp>(op);
    Operation *scalar = map ? map.getSoleOperation() : nullptr;
    int64_t axis = llvm::find(index, channel) - index.begin();
    if (!scalar || map.getNumOperands() != 2 || axis == std::ssize(index))
      return false;
    bool isFirst = map.getOperand(0) == end;
    Step step{map, map.getOperand(isFirst ? 1 : 0), axis, nullptr,
              isa<arith::MulFOp, arith::DivFOp>(scalar)};
    if (isa<arith::AddFOp>(scalar))
      step.apply = operator+;
    else if (isa<arith::MulFOp>(scalar))
      step.apply = operator*;
    else if (isFirst && isa<arith::SubFOp>(scalar))
      step.apply = operator-;
    else if (isFirst && isa<arith::DivFOp>(scalar))
      step.apply = operator/;
    if (!step.apply || !isPerChannelConstant(step.constant, axis))
      return false;
    steps.push_back(step);
    return true;
  }

  bool isPerChannelConstant(Value value, int64_t channelAxis) {
    for (int64_t axis = 0; axis < typeOf(value).getRank(); ++axis)
      if (axis != channelAxis && !isUniformAlong(value, axis))
        return false;
    auto view = value.getDefiningOp<ViewOp>();
    return shapeOf(value)[channelAxis] == channels &&
           (knownReal(value) ||
            weights.isConstant(view ? view.getSource() : value));
  }

  Operation *anchor;
  WeightAnalysis &weights;
  Value end;
  Index index; // Of `end`, in the anchor's coordinates.
  SymInt channel, channels;
  SmallVector<Step> steps;
};

/// Whether something else reads `weight`, or what it is a rearrangement of.
bool isShared(Value weight) {
  Operation *op = weight.getDefiningOp();
  return !weight.hasOneUse() ||
         (isRearrangement(op) && isShared(op->getOperand(0)));
}

struct FoldBatchNormPass : impl::FoldBatchNormPassBase<FoldBatchNormPass> {
  void runOnOperation() override {
    WeightAnalysis weights;
    for (GraphOp op : snapshot(getOperation())) {
      // A scaled filter of 16 bits would have to be rounded again.
      if (!isa<ProductOp>(*op) || isShared(op->getOperand(1)) ||
          isNarrowFloat(elementTypeOf(op->getOperand(1))) ||
          !weights.isWeight(op->getOperand(1)))
        continue;
      AffineChain chain(op, weights);
      chain.grow();
      chain.fold();
    }
    eraseDeadOperations(getOperation());
  }
};

} // namespace
} // namespace kerf
