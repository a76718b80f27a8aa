#include "passes/Rewriting.h"

namespace kerf {

void replace(Value old, Tensor with) {
  if (with.graph().failed())
    return;
  assert(old.getType() == with.type() && "a rewrite keeps the type");
  old.replaceAllUsesWith(with.value());
}

void eraseDeadOperations(func::FuncOp model) {
  SmallVector<GraphOp> ops = snapshot(model);
  for (GraphOp op : llvm::reverse(ops))
    if (op->use_empty())
      op->erase();
}

Operation *soleUser(Value value) {
  return !value.use_empty() && llvm::all_equal(value.getUsers())
             ? *value.user_begin()
             : nullptr;
}

Value addInput(KernelOp kernel, Value value) {
  kernel.getInputsMutable().append(value);
  return kernel.getBody()->addArgument(value.getType(), value.getLoc());
}

void dropUnusedInputs(KernelOp kernel) {
  for (unsigned position = kernel.getNumOperands(); position-- > 0;) {
    if (!kernel.getBody()->getArgument(position).use_empty())
      continue;
    kernel.getBody()->eraseArgument(position);
    kernel.getInputsMutable().erase(position);
  }
}

} // namespace kerf
