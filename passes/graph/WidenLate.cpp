#include "passes/Rewriting.h"

namespace kerf {

#define GEN_PASS_DEF_WIDENLATEPASS
#include "passes/Passes.h.inc"

namespace {

/// Redoes one movement of a widened constant on the narrow ones behind it.
class EarlyMovement {
public:
  EarlyMovement(MovementOp op, WeightAnalysis &weights)
      : op(op), weights(weights), graph(op) {}

  Tensor of(Value value) {
    if (!moved.contains(value)) {
      Tensor result = move(value);
      moved[value] = result;
    }
    return moved[value];
  }

private:
  Tensor move(Value value) {
    if (auto map = value.getDefiningOp<MapOp>();
        map && weights.isWidened(value))
      return applyBodyOf(
          map, llvm::map_to_vector(map.getInputs(),
                                   [&](Value input) { return of(input); }));
    ArrayRef<SymInt> shape = shapeOf(op->getResult(0));
    // The reshape of a broadcast would be stored in full.
    auto inner = value.getDefiningOp<ViewOp>();
    if (isa<ReshapeOp>(*op) && !(inner && inner.isBroadcast()))
      return reshape(graph(value), shape);
    return view(graph(value), shape,
                [&](const Index &index) { return op.getSourceIndex(index); });
  }

  MovementOp op;
  WeightAnalysis &weights;
  GraphBuilder graph;
  DenseMap<Value, Tensor> moved;
};

struct WidenLatePass : impl::WidenLatePassBase<WidenLatePass> {
  void runOnOperation() override {
    WeightAnalysis weights;
    for (MovementOp op : snapshot<MovementOp>(getOperation())) {
      Value source = op->getOperand(0), result = op->getResult(0);
      if (source.getDefiningOp<MapOp>() && weights.isWidened(result))
        replace(result, EarlyMovement(op, weights).of(source));
    }
    eraseDeadOperations(getOperation());
  }
};

} // namespace
} // namespace kerf
