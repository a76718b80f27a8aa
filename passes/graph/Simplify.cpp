#include "passes/Rewriting.h"

#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace kerf {

#define GEN_PASS_DEF_SIMPLIFYPASS
#include "passes/Passes.h.inc"

namespace {

/// Of those that differ only in the node that they name, the first will fail.
void dropRepeatedRequirements(func::FuncOp model) {
  DenseSet<std::pair<Attribute, Attribute>> seen;
  for (RequireOp op : snapshot<RequireOp>(model))
    if (!seen.insert({op.getRelationAttr(), op.getSizesAttr()}).second)
      op.erase();
}

struct SimplifyPass : impl::SimplifyPassBase<SimplifyPass> {
  LogicalResult initialize(MLIRContext *context) override {
    RewritePatternSet all(context);
    context->getLoadedDialect<KerfDialect>()->getCanonicalizationPatterns(all);
    for (RegisteredOperationName name : context->getRegisteredOperations())
      if (isa<KerfDialect>(name.getDialect()))
        name.getCanonicalizationPatterns(all, context);
    patterns = std::move(all);
    return success();
  }

  void runOnOperation() override {
    func::FuncOp model = getOperation();
    eraseDeadOperations(model);
    dropRepeatedRequirements(model);
    // The driver starts from the end of this list, so it sees each operation
    // with its operands in their final form.
    auto ops =
        llvm::to_vector(llvm::make_pointer_range(llvm::reverse(model.front())));
    (void)applyOpPatternsGreedily(
        ops, patterns,
        GreedyRewriteConfig().setStrictness(
            GreedyRewriteStrictness::ExistingAndNewOps));
    IRRewriter rewriter(&getContext());
    eliminateCommonSubExpressions(rewriter, getAnalysis<DominanceInfo>(),
                                  model);
    eraseDeadOperations(model);
  }

  FrozenRewritePatternSet patterns;
};

} // namespace
} // namespace kerf
