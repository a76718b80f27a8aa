// ParallelLoops the largest buffers first, each at the lowest offset that is
// provably clear of the placed buffers that are alive with it.

#include "passes/Rewriting.h"

namespace kerf {

#define GEN_PASS_DEF_PLANMEMORYPASS
#include "passes/Passes.h.inc"

namespace {

/// A cache line, and the widest vector.
constexpr int64_t alignment = 64;

struct Buffer {
  OpResult value;
  SymInt size;
  int64_t firstStep, lastStep;
  bool hasSlot;
  SymInt offset, end;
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

SymInt lowestClearOffset(const SymInt &size,
                         MutableArrayRef<const Buffer *> others) {
  std::ranges::stable_sort(
      others, {}, [](const Buffer *other) { return other->end.typical(); });
  // Each end is tried in turn. What is in the way is most often next in line.
  for (size_t below = 0; below <= others.size(); ++below) {
    SymInt offset = below == 0 ? 0 : others[below - 1]->end,
           end = offset + size;
    auto isClear = [&](const Buffer *other) {
      return provablyLessEqual(other->end, offset) ||
             provablyLessEqual(end, other->offset);
    };
    if (llvm::all_of(others.drop_front(below), isClear) &&
        llvm::all_of(others.take_front(below), isClear))
      return offset;
  }
  SymInt aboveAll;
  for (const Buffer *other : others)
    aboveAll = upperBound(aboveAll, other->end);
  return aboveAll;
}

SymInt firstFreeSlot(ArrayRef<const Buffer *> others) {
  DenseSet<int64_t> taken;
  for (const Buffer *other : others)
    taken.insert(other->offset.constantTerm());
  int64_t slot = 0;
  while (taken.contains(Place::encodeSlot(slot).constantTerm()))
    ++slot;
  return Place::encodeSlot(slot);
}

struct PlanMemoryPass : impl::PlanMemoryPassBase<PlanMemoryPass> {
  using Base::Base;

  void runOnOperation() override {
    SmallVector<Buffer> buffers = collectBuffers();
    llvm::stable_sort(buffers, [](const Buffer &a, const Buffer &b) {
      return a.size.typical() > b.size.typical();
    });
    SymInt arena;
    DenseMap<Operation *, Shape> offsets;
    for (auto [placed, buffer] : llvm::enumerate(buffers)) {
      SmallVector<const Buffer *> alive;
      for (const Buffer &other : ArrayRef(buffers).take_front(placed))
        if (other.hasSlot == buffer.hasSlot &&
            (!reuse || (other.firstStep <= buffer.lastStep &&
                        buffer.firstStep <= other.lastStep)))
          alive.push_back(&other);
      if (buffer.hasSlot) {
        buffer.offset = firstFreeSlot(alive);
      } else {
        buffer.offset = reuse ? lowestClearOffset(buffer.size, alive) : arena;
        buffer.end = buffer.offset + buffer.size;
        arena = upperBound(arena, buffer.end);
      }
      Shape &list = offsets[buffer.value.getOwner()];
      list.resize(buffer.value.getOwner()->getNumResults());
      list[buffer.value.getResultNumber()] = buffer.offset;
    }
    for (auto &[op, list] : offsets)
      op->setAttr("offset", SymIntsAttr::get(&getContext(), list));
    getOperation()->setAttr(arenaAttribute,
                            SymIntsAttr::get(&getContext(), arena));
  }

  SmallVector<Buffer> collectBuffers() {
    DenseMap<Operation *, int64_t> stepOf;
    for (auto [step, op] : llvm::enumerate(getOperation().front()))
      stepOf[&op] = int64_t(step);
    SmallVector<Buffer> buffers;
    for (Operation &op : getOperation().front()) {
      for (OpResult value : isa<KernelOp, BranchOp, LoopOp>(op)
                                ? op.getResults()
                                : op.getResults().take_front(0)) {
        bool isCallers =
            getOperation().isPublic() && !isLate(typeOf(value)) &&
            llvm::any_of(value.getUsers(), llvm::IsaPred<func::ReturnOp>);
        if (isCallers)
          continue;
        Buffer buffer{value, roundUp(typeOf(value).getByteSize(), alignment),
                      stepOf[&op], stepOf[&op], isLate(typeOf(value))};
        for (Operation *user : value.getUsers())
          buffer.lastStep = std::max(buffer.lastStep, stepOf[user]);
        buffers.push_back(buffer);
      }
    }
    return buffers;
  }
};

} // namespace
} // namespace kerf
