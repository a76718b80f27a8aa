// Gives a generator the kernel's operations as loads and stores. The generator
// writes the loop nest of the anchor. It asks for an operand's element, and
// gets whatever was fused before the anchor; it hands over a result's element,
// and whatever was fused after the anchor is applied on the way to memory.

#pragma once

#include "codegen/Scalars.h"

namespace kerf {

/// Where `tensor[index]` is in a kernel's input, if only views lie between.
struct Access {
  BlockArgument input;
  SymInt offset;
};
std::optional<Access> findAccess(Value tensor, ArrayRef<SymInt> index);

/// Where the anchor's element at `index` ends up in the kernel's result.
Index destinationOf(KernelOp kernel, ArrayRef<SymInt> index);

class KernelEmitter : public Emitter {
public:
  /// `function` has the type `Kernel` of runtime/Program.h.
  KernelEmitter(ModuleContext &context, LLVM::LLVMFuncOp function,
                KernelOp kernel);

  KernelOp kernel;
  Operation *const anchor;

  /// Splits the kernel into a grid of tasks, and returns this call's place.
  Index beginTasks(ArrayRef<SymInt> grid);
  const SymInt &taskCount() const { return tasks; }
  /// Memory of this task's own, aligned to a cache line.
  Pointer allocate(Type element, const SymInt &count);
  const SymInt &scratchBytes() const { return scratchEnd; }

  /// `tensor[index]`, for a tensor that does not depend on the anchor.
  Value element(Value tensor, const Index &index, const Lanes &lanes);
  /// Where `tensor[index]` is. `findAccess` must be able to tell.
  Pointer pointerTo(Value tensor, const Index &index);
  /// Stores the result that follows from the anchor's `value` at `index`. With
  /// no anchor, `index` is the result's own and `value` is null.
  void finish(Value value, const Index &index, const Lanes &lanes);

private:
  struct Computed {
    Value tensor;
    Index index;
    Value value;
  };

  Pointer pointerTo(const Access &access);
  Value compute(Value tensor, const Index &index, const Lanes &lanes);
  Value computeFresh(Operation *op, const Index &index, const Lanes &lanes);
  Value concatenate(ValueRange parts, int64_t axis, Index index,
                    const Lanes &lanes);
  Value gather(GatherOp op, const Index &index, const Lanes &lanes);
  void reportFault(GatherOp op, Value isBad, Value picks, const SymInt &extent,
                   const Lanes &lanes);

  Values buffers;
  SymInt tasks, scratchEnd;
  Value anchorValue;
  SmallVector<Computed> computed; // Within the current `element`.
};

} // namespace kerf
