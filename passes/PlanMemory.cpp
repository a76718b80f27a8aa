// Places the largest buffers first, each at the lowest offset that is provably
// clear of the placed buffers that are alive with it.

#include "passes/Rewriting.h"

namespace kerf {

#define GEN_PASS_DEF_PLANMEMORYPASS
#include "passes/Passes.h.inc"

namespace {

/// A cache line, and the widest vector.
constexpr int64_t alignment = 64;

struct Buffer {
  KernelOp kernel;
  SymInt size;
  int64_t firstStep, lastStep;
  SymInt offset;

  SymInt end() const { return offset + size; }
};

/// At least `a` and `b`. Nested `max`es would grow with the graph, so terms
/// that cannot be negative take the larger of their two coefficients instead.
SymInt upperBound(const SymInt &a, const SymInt &b) {
  if (provablyLessEqual(a, b) || provablyLessEqual(b, a))
    return max(a, b);
  SymInt excess = b - a,
         bound = a + std::max<int64_t>(excess.constantTerm(), 0);
  for (const SymInt::Term &term : excess.terms())
    bound += max(SymInt(term), 0);
  return bound;
}

SymInt lowestClearOffset(const SymInt &size, ArrayRef<const Buffer *> others) {
  Shape candidates{0};
  SymInt aboveAll;
  for (const Buffer *other : others) {
    candidates.push_back(other->end());
    aboveAll = upperBound(aboveAll, other->end());
  }
  llvm::stable_sort(candidates, [](const SymInt &a, const SymInt &b) {
    return a.typical() < b.typical();
  });
  for (const SymInt &offset : candidates)
    if (llvm::all_of(others, [&](const Buffer *other) {
          return provablyLessEqual(other->end(), offset) ||
                 provablyLessEqual(offset + size, other->offset);
        }))
      return offset;
  return aboveAll;
}

struct PlanMemoryPass : impl::PlanMemoryPassBase<PlanMemoryPass> {
  using Base::Base;

  void runOnOperation() override {
    SmallVector<Buffer> buffers = collectBuffers();
    llvm::stable_sort(buffers, [](const Buffer &a, const Buffer &b) {
      return a.size.typical() > b.size.typical();
    });
    SymInt arena;
    for (auto [placed, buffer] : llvm::enumerate(buffers)) {
      SmallVector<const Buffer *> alive;
      for (const Buffer &other : ArrayRef(buffers).take_front(placed))
        if (other.firstStep <= buffer.lastStep &&
            buffer.firstStep <= other.lastStep)
          alive.push_back(&other);
      buffer.offset = reuse ? lowestClearOffset(buffer.size, alive) : arena;
      buffer.kernel.setOffsetAttr(
          SymIntsAttr::get(&getContext(), buffer.offset));
      arena = upperBound(arena, buffer.end());
    }
    getOperation()->setAttr(arenaAttribute,
                            SymIntsAttr::get(&getContext(), arena));
  }

  SmallVector<Buffer> collectBuffers() {
    SmallVector<KernelOp> kernels = snapshot<KernelOp>(getOperation());
    DenseMap<Operation *, int64_t> stepOf;
    for (auto [step, kernel] : llvm::enumerate(kernels))
      stepOf[kernel] = int64_t(step);
    SmallVector<Buffer> buffers;
    for (KernelOp kernel : kernels) {
      if (llvm::any_of(kernel->getUsers(), llvm::IsaPred<func::ReturnOp>))
        continue;
      Buffer buffer{kernel, roundUp(kernel.getType().getByteSize(), alignment),
                    stepOf[kernel], stepOf[kernel]};
      for (Operation *user : kernel->getUsers())
        buffer.lastStep = std::max(buffer.lastStep, stepOf[user]);
      buffers.push_back(buffer);
    }
    return buffers;
  }
};

} // namespace
} // namespace kerf
