// Making and changing kernels.

#pragma once

#include "ir/Kernels.h"
#include "passes/Rewriting.h"

#include "mlir/IR/IRMapping.h"

namespace kerf {

/// Beyond so many operations a kernel saves little more traffic, and compiles
/// slowly.
inline constexpr size_t maxKernelSize = 96;

/// Assembles a kernel from copies of operations.
class KernelBuilder {
public:
  explicit KernelBuilder(MLIRContext *context);

  /// Copies `op` into the body. An operand that nothing there computes becomes
  /// an input.
  void add(Operation *op);
  /// Copies the body of `kernel`, or just `ops` of it.
  void addBodyOf(KernelOp kernel,
                 std::optional<ArrayRef<Operation *>> ops = {});
  /// Creates the kernel before `position`. `results` are values that were
  /// added.
  KernelOp finish(Operation *position, Location location, ValueRange results);

private:
  Value inside(Value value);

  std::unique_ptr<Block> body = std::make_unique<Block>();
  OpBuilder builder;
  IRMapping copies;
  /// For the arguments and the results of kernels, the values that they equal.
  DenseMap<Value, Value> aliases;
  SmallVector<Value> inputs;
};

/// Whether all that reads `value`, in a kernel's body, keeps its elements in
/// order, up to the anchor or the results.
bool isReadInOrder(Value value);

/// Makes `value` an input of `kernel`, and returns it as the body sees it.
Value addInput(KernelOp kernel, Value value);
/// Erases the operations that the results do not need, and then the inputs.
void prune(KernelOp kernel);
/// Makes `value`, of any type, result `number`.
void setYielded(KernelOp kernel, unsigned number, Value value);

/// Has `use`, an operand in a kernel's body, computed by a new kernel before
/// it.
KernelOp splitOff(OpOperand &use);

/// Makes `use`, an input of a kernel, into `value`, of any type. `restore` gets
/// that as the body sees it, and must give what the body read before.
void replaceInput(OpOperand &use, Value value,
                  function_ref<Tensor(Tensor)> restore);

} // namespace kerf
