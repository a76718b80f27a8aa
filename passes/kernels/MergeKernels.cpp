// `fuse` ends a kernel at each value that is needed twice. Here a kernel that
// reads such a value element by element joins the one that writes it, and the
// two become one with several results:
//
//     elementwise, then a norm or a softmax    (a residual sum and its norm)
//     anything, then elementwise               (a value before and after ReLU)
//     nearly anything, then a tally            (a conv and its statistics)

#include "passes/kernels/Editing.h"

namespace kerf {

#define GEN_PASS_DEF_MERGEKERNELSPASS
#include "passes/Passes.h.inc"

namespace {

/// Whether `kernel` only maps what it loads. Transposes and the like are better
/// off in a loop nest of their own.
bool isPlainMap(KernelOp kernel) {
  return llvm::all_of(kernel.getBody()->without_terminator(),
                      [](Operation &op) {
                        auto view = dyn_cast<ViewOp>(op);
                        return view ? !view.getPermutation()
                                    : hasTrait<IsFormula>(&op) ||
                                          isa<MapOp, MovementOp, TallyOp>(op);
                      });
}

/// Whether result `number` is the anchor's, in its order, after the epilogue.
bool followsInOrder(KernelOp kernel, unsigned number) {
  Route route = *routeTo(kernel, number);
  return llvm::is_contained(producersOf(kernel.getYielded()[number]),
                            kernel.getAnchor()) &&
         llvm::none_of(
             route, [](const RouteStep &step) { return isa<ViewOp>(step.op); });
}

/// Others store a few elements at a time, across the channels, or with tasks
/// that must meet.
bool canKeepTallies(Operation *anchor) {
  return !anchor || isa<ProductOp, PoolOp>(anchor) ||
         hasTrait<Normalizes>(anchor);
}

bool canMerge(OpResult shared, KernelOp second, BlockArgument read) {
  auto first = cast<KernelOp>(shared.getOwner());
  if (first.getBody()->getOperations().size() +
              second.getBody()->getOperations().size() >
          maxKernelSize ||
      llvm::count_if(
          second.getInputs(),
          [&](Value input) { return input.getDefiningOp() == first; }) > 1 ||
      !second.getOps<PartOp>().empty() || !isReadInOrder(read))
    return false;
  Operation *before = first.getAnchor(), *after = second.getAnchor();
  if (isTally(shared) || (hasTallies(second) && !canKeepTallies(before)))
    return false;
  if (before)
    return !after && !hasTrait<Serial>(before) &&
           followsInOrder(first, shared.getResultNumber()) &&
           second.getNumResults() == 1 && isPlainMap(second);
  bool transposes = llvm::any_of(first.getOps<ViewOp>(), isRearrangement);
  if ((shared.getResultNumber() != 0 && !hasTallies(first)) || transposes)
    return false;
  return after ? hasTrait<Normalizes>(after) &&
                     llvm::is_contained(
                         inputsBehind(second, after->getOperand(0)), shared)
               : isPlainMap(second);
}

/// Moves what lies between the two, and needs `first`, to after `second`. False
/// if `second` needs some of that, or it cannot move.
bool clearTheWay(KernelOp first, KernelOp second) {
  llvm::SetVector<Operation *, SmallVector<Operation *>> between;
  between.insert(first);
  for (size_t next = 0; next < between.size(); ++next) {
    for (Operation *user : between[next]->getUsers()) {
      if (user == second
              ? next > 0
              : user->isBeforeInBlock(second) && !isa<KernelOp>(user))
        return false;
      if (user != second && user->isBeforeInBlock(second))
        between.insert(user);
    }
  }
  SmallVector<Operation *> ops = between.takeVector();
  llvm::sort(ops,
             [](Operation *a, Operation *b) { return b->isBeforeInBlock(a); });
  for (Operation *op : ArrayRef(ops).drop_back())
    op->moveAfter(second);
  return true;
}

/// Null if one loop nest would not reach all results.
KernelOp merge(KernelOp first, KernelOp second) {
  KernelBuilder builder(first.getContext());
  builder.addBodyOf(first);
  builder.addBodyOf(second);
  SmallVector<Value> results(second.getResults());
  for (Value result : first.getResults())
    if (llvm::any_of(result.getUsers(),
                     [&](Operation *user) { return user != second; }))
      results.push_back(result);
  // The first result is the one that a profile describes.
  std::ranges::stable_partition(results, std::not_fn(isTally));
  KernelOp both = builder.finish(
      second,
      FusedLoc::get(first.getContext(), {first.getLoc(), second.getLoc()}),
      results);
  if (!llvm::all_of(llvm::seq(both.getNumResults()),
                    [&](unsigned number) { return routeTo(both, number); })) {
    both.erase();
    return {};
  }
  for (auto [old, result] : llvm::zip(results, both.getResults()))
    old.replaceAllUsesWith(result);
  second.erase();
  first.erase();
  return both;
}

/// Null if `second` can take in none of the kernels that it reads.
KernelOp mergeWithProducer(KernelOp second) {
  for (BlockArgument read : second.getBody()->getArguments()) {
    Value shared = second.getOutside(read);
    auto first = shared.getDefiningOp<KernelOp>();
    if (first && canMerge(cast<OpResult>(shared), second, read) &&
        clearTheWay(first, second))
      if (KernelOp both = merge(first, second))
        return both;
  }
  return {};
}

struct MergeKernelsPass : impl::MergeKernelsPassBase<MergeKernelsPass> {
  void runOnOperation() override {
    // A kernel's producers come before it, so none that is erased is still
    // ahead.
    for (KernelOp kernel : snapshot<KernelOp>(getOperation()))
      while (kernel)
        kernel = mergeWithProducer(kernel);
  }
};

} // namespace
} // namespace kerf
