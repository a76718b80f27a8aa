// Values that are tied or joined share a buffer. Places the largest buffers
// first, each at the lowest offset that is provably clear of the placed buffers
// that are alive with it.

#include "ir/Chain.h"
#include "ir/State.h"
#include "passes/kernels/Editing.h"

#include "llvm/ADT/EquivalenceClasses.h"

namespace kerf {

#define GEN_PASS_DEF_PLANMEMORYPASS
#include "passes/Passes.h.inc"

namespace {

/// A cache line, and the widest vector.
constexpr int64_t alignment = 64;

struct Buffer {
  SymInt size;
  int64_t firstStep, lastStep;
  StorageKind kind;
  /// Bytes, in the arena. For any other kind, `offset` is the number of the
  /// slot, the result or the argument, and `end` is unused.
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

/// For numbers, which need no prover. An unrolled loop has thousands alive.
int64_t firstGap(int64_t size, MutableArrayRef<const Buffer *> others) {
  std::ranges::sort(others, {}, [](const Buffer *other) {
    return other->offset.constantTerm();
  });
  int64_t offset = 0;
  for (const Buffer *other : others) {
    if (offset + size <= other->offset.constantTerm())
      break;
    offset = std::max(offset, other->end.constantTerm());
  }
  return offset;
}

SymInt lowestClearOffset(const SymInt &size,
                         MutableArrayRef<const Buffer *> others) {
  if (size.isConstant() && llvm::all_of(others, [](const Buffer *other) {
        return other->offset.isConstant() && other->end.isConstant();
      }))
    return firstGap(size.constantTerm(), others);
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

int64_t firstFreeSlot(ArrayRef<const Buffer *> others) {
  DenseSet<int64_t> taken;
  for (const Buffer *other : others)
    taken.insert(other->offset.constantTerm());
  int64_t slot = 0;
  while (taken.contains(slot))
    ++slot;
  return slot;
}

class Planner {
public:
  Planner(func::FuncOp function, bool reuse, int64_t together)
      : function(function), reuse(reuse), together(together) {}

  void plan() {
    findSharing();
    findBuffers();
    assignResults();
    SymInt arenaBytes = placeBuffers();
    MLIRContext *context = function.getContext();
    for (auto &[op, numbers] : buffersOf)
      op.setStorageAttr(ArrayAttr::get(
          context,
          llvm::map_to_vector(numbers, [&](size_t number) -> Attribute {
            return StorageAttr::get(context, buffers[number].kind,
                                    buffers[number].offset);
          })));
    function->setAttr(arenaAttribute, SymIntsAttr::get(context, arenaBytes));
  }

private:
  void findSharing() {
    int64_t step = 0;
    bool isInChain = false; // All that a chain touches is alive together.
    for (Operation &op : function.front()) {
      stepOf[&op] = step;
      if (auto kernel = dyn_cast<KernelOp>(op))
        isInChain = staysInBand(kernel);
      step += !isInChain;
      if (auto joined = dyn_cast<JoinOp>(op))
        for (Value part : joined.getParts())
          sharing.unionSets(part, joined);
      for (Value result : op.getResults())
        if (OpOperand *tied = isa<TensorType>(result.getType())
                                  ? tiedInputOf(result)
                                  : nullptr)
          sharing.unionSets(tied->get(), result);
    }
  }

  size_t addBuffer(TensorType type, int64_t step) {
    buffers.push_back({roundUp(type.getByteSize(), alignment), step, step,
                       isLate(type) ? StorageKind::Slot : StorageKind::Arena});
    return buffers.size() - 1;
  }

  /// The last step that may run at the same time as `op`.
  int64_t lastStepBeside(Operation *op) const {
    int64_t last = stepOf.at(op), left = isa<KernelOp>(op) ? together : 0;
    SmallPtrSet<Operation *, 16> dependent{op};
    for (Operation *later = op->getNextNode(); later && left > 0;
         later = later->getNextNode()) {
      left -= isa<KernelOp>(later);
      if (llvm::any_of(later->getOperands(), [&](Value operand) {
            return dependent.contains(operand.getDefiningOp());
          }))
        dependent.insert(later);
      else if (isa<KernelOp>(later))
        last = stepOf.at(later);
    }
    return last;
  }

  /// Makes the buffer of `value` last from its definition to its last use.
  size_t noteValue(Value value, int64_t step) {
    auto [entry, isNew] =
        numberOf.try_emplace(sharing.getOrInsertLeaderValue(value));
    if (isNew)
      entry->second = addBuffer(typeOf(value), step);
    Buffer &buffer = buffers[entry->second];
    buffer.lastStep = std::max(buffer.lastStep, step);
    for (Operation *user : value.getUsers())
      buffer.lastStep = std::max(buffer.lastStep, lastStepBeside(user));
    return entry->second;
  }

  void findBuffers() {
    for (BlockArgument state : function.getArguments()) {
      if (!isState(state) &&
          state.getArgNumber() >= carriedBy(function).value_or(0))
        continue;
      Buffer &buffer = buffers[noteValue(state, 0)];
      buffer.kind = StorageKind::Argument;
      buffer.offset = state.getArgNumber();
    }
    for (Operation &op : function.front()) {
      if (isa<JoinOp>(op))
        noteValue(op.getResult(0), stepOf[&op]);
      auto writer = dyn_cast<WritesMemoryOp>(op);
      if (!writer)
        continue;
      SmallVector<size_t> &numbers = buffersOf[writer];
      for (Value result : tensorResults(writer))
        numbers.push_back(noteValue(result, stepOf[&op]));
      // It takes memory only in a run that is observed.
      if (auto kernel = dyn_cast<KernelOp>(op); kernel && staysInBand(kernel))
        buffers[numbers.front()].kind = StorageKind::Slot;
      if (auto loop = dyn_cast<LoopOp>(op))
        addSpares(loop, numbers);
    }
  }

  /// State of late size needs none, as it trades slots with the body.
  void addSpares(LoopOp loop, SmallVector<size_t> &numbers) {
    func::FuncOp body = functionNamed(loop, loop.getBody());
    for (unsigned state = 0; state < loop.getCarried(); ++state) {
      TensorType type = typeOf(loop.getResult(state));
      numbers.push_back(isLate(type) || updatesInPlace(body, state)
                            ? numbers[state]
                            : addBuffer(type, stepOf[loop]));
    }
  }

  /// The caller has the buffers for a model's outputs and a loop's next state.
  void assignResults() {
    ValueRange results = function.front().back().getOperands();
    if (!function.isPublic())
      results = results.take_front(carriedBy(function).value_or(0));
    for (auto [position, result] : llvm::enumerate(results)) {
      Buffer &buffer = buffers[numberOf.at(sharing.getLeaderValue(result))];
      if (buffer.kind == StorageKind::Argument)
        continue;
      bool isSlot = isLate(typeOf(
          function.isPublic() ? result : function.getArgument(position)));
      buffer.kind = isSlot ? StorageKind::Slot : StorageKind::Result;
      buffer.offset = int64_t(position);
    }
  }

  /// Returns the size of the arena.
  SymInt placeBuffers() {
    auto order = llvm::to_vector(llvm::make_pointer_range(buffers));
    std::ranges::stable_sort(order, std::greater(), [](const Buffer *buffer) {
      return buffer->size.typical();
    });
    SymInt arena;
    for (auto [placed, buffer] : llvm::enumerate(order)) {
      SmallVector<const Buffer *> alive;
      for (const Buffer *other : ArrayRef(order).take_front(placed))
        if (other->kind == buffer->kind &&
            (!reuse || (other->firstStep <= buffer->lastStep &&
                        buffer->firstStep <= other->lastStep)))
          alive.push_back(other);
      if (buffer->kind == StorageKind::Slot) {
        buffer->offset = firstFreeSlot(alive);
      } else if (buffer->kind == StorageKind::Arena) {
        buffer->offset = reuse ? lowestClearOffset(buffer->size, alive) : arena;
        buffer->end = buffer->offset + buffer->size;
        arena = upperBound(arena, buffer->end);
      }
    }
    return arena;
  }

  func::FuncOp function;
  bool reuse;
  int64_t together;
  DenseMap<Operation *, int64_t> stepOf;
  llvm::EquivalenceClasses<Value> sharing;
  SmallVector<Buffer> buffers;
  /// Of the buffer, by the leader of its values.
  DenseMap<Value, size_t> numberOf;
  DenseMap<WritesMemoryOp, SmallVector<size_t>> buffersOf;
};

struct PlanMemoryPass : impl::PlanMemoryPassBase<PlanMemoryPass> {
  using Base::Base;

  void runOnOperation() override {
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      Planner(function, reuse, together).plan();
  }
};

} // namespace
} // namespace kerf
