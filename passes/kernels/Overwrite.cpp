// The caller may pass one buffer as an input and as the result that
// `kerf.overwrites` it. That is safe if the result's kernel is the last to read
// the input, and reads each element only to compute the one that replaces it.
// Any other such result is copied to its place after all else has run.

#include "passes/kernels/Editing.h"

namespace kerf {

#define GEN_PASS_DEF_OVERWRITEPASS
#include "passes/Passes.h.inc"

namespace {

/// Whether `kernel` reads each element of `input` as it writes the same one of
/// its results.
bool replacesElements(KernelOp kernel, BlockArgument input) {
  auto keepsOrder = [](const RouteStep &step) {
    return isa<MapOp, ReshapeOp>(step.op);
  };
  return !kernel.getAnchor() && isReadInOrder(input) &&
         llvm::all_of(llvm::seq(kernel.getNumResults()), [&](unsigned number) {
           return llvm::all_of(*routeTo(kernel, number), keepsOrder);
         });
}

bool canOverwrite(Value result, Value input) {
  auto kernel = result.getDefiningOp<KernelOp>();
  return kernel && !tiedInputOf(result) &&
         llvm::all_of(input.getUses(), [&](OpOperand &use) {
           return use.getOwner() == kernel
                      ? replacesElements(kernel, kernel.getBody()->getArgument(
                                                     use.getOperandNumber()))
                      : use.getOwner()->isBeforeInBlock(kernel);
         });
}

struct OverwritePass : impl::OverwritePassBase<OverwritePass> {
  void runOnOperation() override {
    func::FuncOp model = getOperation();
    Operation *end = model.front().getTerminator();
    for (OpOperand &result : end->getOpOperands()) {
      Value value = result.get();
      std::optional<unsigned> input =
          inputOverwrittenBy(model, result.getOperandNumber());
      if (input && !canOverwrite(value, model.getArgument(*input)))
        result.set(KernelBuilder(&getContext())
                       .finish(end, value.getLoc(), value)
                       .getResult(0));
    }
  }
};

} // namespace
} // namespace kerf
