// A network's stem is a conv of a few channels and a pool. Its largest tensor
// is the one between the two, and a kernel before them only lays the image out.

#include "passes/kernels/Editing.h"

namespace kerf {

#define GEN_PASS_DEF_MERGESTEMSPASS
#include "passes/Passes.h.inc"

namespace {

/// The kernel that gives `inside` to `reader` and to nothing else, if one does.
KernelOp ownProducer(KernelOp reader, Value inside) {
  Value given = reader.getOutside(inside);
  return given && inside.hasOneUse() && given.hasOneUse()
             ? given.getDefiningOp<KernelOp>()
             : nullptr;
}

bool isSmall(const Window &window, int64_t maxTaps) {
  constexpr int64_t maxStride = 4;
  return window.rank() == 2 && llvm::max_element(window.taps)[0] <= maxTaps &&
         llvm::max_element(window.strides)[0] <= maxStride &&
         llvm::max_element(window.dilations)[0] == 1;
}

/// Whether a block can keep all of its filter, and a warp all of its outputs.
bool isStem(ConvOp conv) {
  constexpr int64_t maxTaps = 7, maxInputs = 4, maxOutputs = 64;
  ArrayRef<SymInt> filter = shapeOf(conv.getFilter());
  Type type = elementTypeOf(conv);
  return isSmall(conv.getWindow(), maxTaps) &&
         (type.isF32() || isNarrowFloat(type)) && filter[3] == 1 &&
         provablyInRange(filter[2] - 1, maxInputs) &&
         provablyInRange(filter[4] - 1, maxOutputs);
}

void mergeStem(KernelOp last) {
  constexpr int64_t maxPoolTaps = 3;
  auto pool = dyn_cast_if_present<PoolOp>(last.getAnchor());
  KernelOp middle = pool ? ownProducer(last, pool.getSource()) : nullptr;
  auto conv =
      middle ? dyn_cast_if_present<ConvOp>(middle.getAnchor()) : nullptr;
  if (!conv || !isStem(conv) || !isSmall(pool.getWindow(), maxPoolTaps) ||
      !llvm::all_of(*routeTo(middle, 0),
                    [](const RouteStep &step) { return isa<MapOp>(step.op); }))
    return;
  SmallVector<KernelOp> kernels{middle, last};
  if (KernelOp first = ownProducer(middle, conv.getSource());
      first && !first.getAnchor())
    kernels.insert(kernels.begin(), first);

  KernelBuilder builder(last.getContext());
  SmallVector<Location> locations;
  for (KernelOp kernel : kernels) {
    builder.addBodyOf(kernel);
    locations.push_back(kernel.getLoc());
  }
  last->replaceAllUsesWith(builder.finish(
      last, FusedLoc::get(last.getContext(), locations), last.getResults()));
  for (KernelOp kernel : llvm::reverse(kernels))
    kernel.erase();
}

struct MergeStemsPass : impl::MergeStemsPassBase<MergeStemsPass> {
  void runOnOperation() override {
    llvm::for_each(snapshot<KernelOp>(getOperation()), mergeStem);
  }
};

} // namespace
} // namespace kerf
