// What the passes share.

#pragma once

#include "ir/Folding.h"
#include "ir/build/Builder.h"
#include "passes/Passes.h"

namespace kerf {

/// The operations of `model` as they are now, for a sweep that adds others.
template <typename Op = GraphOp> SmallVector<Op> snapshot(func::FuncOp model) {
  return llvm::to_vector(model.getOps<Op>());
}

/// Redirects the uses of `old`, which stays until dead operations are erased.
/// Does nothing if the builder has refused, as it does when padding takes a
/// tensor beyond the limits on shapes.
void replace(Value old, Tensor with);

void eraseDeadOperations(func::FuncOp model);

/// The operation that uses `value`, if there is just one.
Operation *soleUser(Value value);

/// The operands of `value`'s producer, if that is a map of just an `Op`.
template <typename Op> ValueRange operandsOfMap(Value value) {
  auto map = value ? value.getDefiningOp<MapOp>() : nullptr;
  return map && isa_and_present<Op>(map.getSoleOperation()) ? map.getInputs()
                                                            : ValueRange();
}

/// Makes `value` an input of `kernel`, and returns it as the body sees it.
Value addInput(KernelOp kernel, Value value);
void dropUnusedInputs(KernelOp kernel);

} // namespace kerf
