#include "passes/kernels/Editing.h"

namespace kerf {

KernelBuilder::KernelBuilder(MLIRContext *context) : builder(context) {
  builder.setInsertionPointToEnd(body.get());
}

Value KernelBuilder::inside(Value value) {
  if (Value equal = aliases.lookup(value))
    return inside(equal);
  if (!copies.contains(value)) {
    inputs.push_back(value);
    copies.map(value, body->addArgument(value.getType(), value.getLoc()));
  }
  return copies.lookup(value);
}

void KernelBuilder::add(Operation *op) {
  for (Value operand : tensorOperands(op))
    copies.map(operand, inside(operand));
  bindLateSizes(builder.clone(*op, copies));
}

void KernelBuilder::addBodyOf(KernelOp kernel,
                              std::optional<ArrayRef<Operation *>> ops) {
  for (BlockArgument argument : kernel.getBody()->getArguments())
    aliases[argument] = kernel.getOutside(argument);
  for (Operation &op : kernel.getBody()->without_terminator())
    if (!ops || llvm::is_contained(*ops, &op))
      add(&op);
  for (auto [result, yielded] :
       llvm::zip(kernel.getResults(), kernel.getYielded()))
    aliases[result] = yielded;
}

KernelOp KernelBuilder::finish(Operation *position, Location location,
                               ValueRange results) {
  auto yielded =
      llvm::map_to_vector(results, [&](Value value) { return inside(value); });
  YieldOp::create(builder, location, yielded);
  builder.setInsertionPoint(position);
  auto kernel = KernelOp::create(builder, location, results.getTypes(), inputs,
                                 /*schedule=*/nullptr,
                                 /*packing=*/nullptr, /*link=*/nullptr,
                                 /*storage=*/nullptr, /*ties=*/nullptr,
                                 /*late=*/ValueRange());
  kernel.getRegion().push_back(body.release());
  bindLateSizes(kernel);
  return kernel;
}

bool isReadInOrder(Value value) {
  llvm::SetVector<Operation *> readers(value.user_begin(), value.user_end());
  for (size_t next = 0; next < readers.size(); ++next) {
    Operation *op = readers[next];
    if (isa<MapOp, ReshapeOp>(op))
      readers.insert_range(op->getUsers());
    else if (!isa<YieldOp, AnchorOp, TallyOp>(op))
      return false;
  }
  return true;
}

Value addInput(KernelOp kernel, Value value) {
  kernel.getInputsMutable().append(value);
  return kernel.getBody()->addArgument(value.getType(), value.getLoc());
}

void prune(KernelOp kernel) {
  assert(!kernel.getTies() && "ties name inputs by their numbers");
  Block &body = *kernel.getBody();
  for (Operation &op :
       llvm::make_early_inc_range(llvm::drop_begin(llvm::reverse(body))))
    if (op.use_empty())
      op.erase();
  for (unsigned position = body.getNumArguments(); position-- > 0;) {
    if (!body.getArgument(position).use_empty())
      continue;
    body.eraseArgument(position);
    kernel.getInputsMutable().erase(position);
  }
  bindLateSizes(kernel);
}

void setYielded(KernelOp kernel, unsigned number, Value value) {
  kernel.getBody()->back().setOperand(number, value);
  kernel.getResult(number).setType(value.getType());
}

KernelOp splitOff(OpOperand &use) {
  auto kernel = cast<KernelOp>(use.getOwner()->getParentOp());
  KernelBuilder builder(kernel.getContext());
  builder.addBodyOf(kernel, producersOf(use.get()));
  KernelOp earlier =
      builder.finish(kernel, use.getOwner()->getLoc(), use.get());
  use.set(addInput(kernel, earlier.getResult(0)));
  return earlier;
}

void replaceInput(OpOperand &use, Value value,
                  function_ref<Tensor(Tensor)> restore) {
  auto kernel = cast<KernelOp>(use.getOwner());
  BlockArgument argument =
      kernel.getBody()->getArgument(use.getOperandNumber());
  auto reads = llvm::to_vector(llvm::make_pointer_range(argument.getUses()));
  use.set(value);
  argument.setType(value.getType());
  GraphBuilder graph(OpBuilder::atBlockBegin(kernel.getBody()),
                     kernel.getLoc());
  Value restored = restore(graph(argument)).value();
  for (OpOperand *read : reads)
    read->set(restored);
}

} // namespace kerf
