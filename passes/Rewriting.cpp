#include "passes/Rewriting.h"

namespace kerf {

void replace(Value old, Tensor with) {
  if (with.graph().failed())
    return;
  assert(old.getType() == with.type() && "a rewrite keeps the type");
  old.replaceAllUsesWith(with.value());
}

void eraseDeadOperations(func::FuncOp model) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(model.front())))
    if (op.use_empty() && isa<GraphOp, KernelOp, JoinOp>(op))
      op.erase();
}

Operation *soleUser(Value value) {
  return !value.use_empty() && llvm::all_equal(value.getUsers())
             ? *value.user_begin()
             : nullptr;
}

bool haveSameBody(MapOp a, MapOp b) {
  return elementTypeOf(a) == elementTypeOf(b) &&
         a.getNumOperands() == b.getNumOperands() &&
         llvm::all_of_zip(a.getInputs(), b.getInputs(),
                          [](Value x, Value y) {
                            return elementTypeOf(x) == elementTypeOf(y);
                          }) &&
         OperationEquivalence::isRegionEquivalentTo(
             &a.getRegion(), &b.getRegion(),
             OperationEquivalence::IgnoreLocations);
}

Tensor applyBodyOf(MapOp map, ArrayRef<Tensor> operands) {
  GraphBuilder &graph = operands.front().graph();
  Operation *copy = graph.ops.clone(*map);
  copy->setOperands(llvm::map_to_vector(operands, std::mem_fn(&Tensor::value)));
  copy->getResult(0).setType(map.getType().withShape(operands.front().shape()));
  return graph.finish(copy);
}

Tensor withoutRepeats(Tensor value, ArrayRef<int64_t> axes) {
  Shape shape(value.shape());
  for (int64_t axis : axes)
    if (isUniformAlong(value.value(), axis))
      shape[axis] = 1;
  return view(value, shape, llvm::identity());
}

} // namespace kerf
