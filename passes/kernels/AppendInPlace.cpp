#include "ir/State.h"
#include "passes/kernels/Editing.h"

namespace kerf {

#define GEN_PASS_DEF_APPENDINPLACEPASS
#include "passes/Passes.h.inc"

namespace {

void appendInPlace(KernelOp kernel) {
  auto op = kernel.getYielded().front().getDefiningOp<ConcatOp>();
  Value past = op ? kernel.getOutside(op.getParts().front()) : nullptr;
  if (!past || !op->hasAttr(inPlaceAttribute) || !isState(past))
    return;
  GraphBuilder graph(op);
  Tensor added = graph.infer<ConcatOp>(op.getParts().drop_front(), 0);
  setYielded(kernel, 0,
             PartOp::create(graph.ops, op.getLoc(), op.getType(), added.value(),
                            0, shapeOf(past).take_front()));
  prune(kernel);

  Value part = kernel.getResult(0);
  graph.ops.setInsertionPointAfter(kernel);
  auto whole = JoinOp::create(graph.ops, kernel.getLoc(), part.getType(),
                              ValueRange{past, part});
  part.replaceAllUsesExcept(whole, whole);
}

struct AppendInPlacePass : impl::AppendInPlacePassBase<AppendInPlacePass> {
  void runOnOperation() override {
    llvm::for_each(snapshot<KernelOp>(getOperation()), appendInPlace);
  }
};

} // namespace
} // namespace kerf
