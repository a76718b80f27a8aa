// What the passes share.

#pragma once

#include "ir/Constants.h"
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

/// Whether two maps apply the same function.
bool haveSameBody(MapOp a, MapOp b);
/// The function of `map` on other `operands`, which have one shape.
Tensor applyBodyOf(MapOp map, ArrayRef<Tensor> operands);

/// `value`, with extent 1 along each of `axes` that it is known not to vary on.
Tensor withoutRepeats(Tensor value, ArrayRef<int64_t> axes);

} // namespace kerf
