#include "codegen/library/Lineage.h"

namespace kerf {

Lineage::Lineage(func::FuncOp model) : model(model) {
  SmallVector<KernelOp> kernels = kernelsOf(model);
  for (auto [position, kernel] : llvm::enumerate(kernels))
    positions[kernel] = int64_t(position);
  auto link = [&](Operation *call, ArrayRef<StringRef> callees) {
    ValueRange operands = tensorOperands(call);
    for (StringRef name : callees) {
      Block &body = functionNamed(call, name).front();
      for (auto [inside, outside] : llvm::zip(body.getArguments(), operands))
        aliases[inside].push_back(outside);
      for (auto [outside, inside] :
           llvm::zip(call->getResults(), body.back().getOperands()))
        aliases[outside].push_back(inside);
      operands = operands.drop_front(body.getNumArguments());
    }
  };
  for (func::FuncOp function : functionsOf(model)) {
    for (BranchOp branch : function.getOps<BranchOp>())
      link(branch, {branch.getThen(), branch.getOtherwise()});
    for (LoopOp loop : function.getOps<LoopOp>())
      link(loop, {loop.getBody()});
  }
  findImages(kernels);
}

Lineage::Sources Lineage::sourcesOf(ValueRange values) {
  Sources sources;
  llvm::SetVector<Value> reached(values.begin(), values.end());
  for (size_t next = 0; next < reached.size(); ++next) {
    Value value = reached[next];
    Operation *op = value.getDefiningOp();
    if (auto found = aliases.find(value); found != aliases.end())
      reached.insert_range(found->second);
    else if (!op && value.getParentBlock() == &model.front())
      sources.inputs.insert(cast<BlockArgument>(value).getArgNumber());
    else if (positions.contains(op))
      sources.kernels.insert(positions[op]);
    else if (op && !weights.isConstant(value))
      reached.insert_range(tensorOperands(op));
  }
  return sources;
}

/// What a window slides over is channels-last, and so is what comes of it until
/// its axes are permuted.
void Lineage::findImages(ArrayRef<KernelOp> kernels) {
  auto slides = [](Operation *op) { return isa_and_present<WindowedOp>(op); };
  auto isImage = [&](Value value) {
    auto joined = value.getDefiningOp<JoinOp>();
    return images.contains(
        (joined ? joined.getParts().front() : value).getDefiningOp());
  };
  for (KernelOp kernel : kernels) {
    DenseSet<Value> inside;
    for (BlockArgument input : kernel.getBody()->getArguments())
      if (isImage(kernel.getOutside(input)))
        inside.insert(input);
    for (Operation &op : kernel.getBody()->without_terminator()) {
      auto view = dyn_cast<ViewOp>(op);
      bool inherits = llvm::any_of(op.getOperands(), [&](Value operand) {
        return inside.contains(operand) &&
               typeOf(operand).getRank() == typeOf(op.getResult(0)).getRank();
      });
      if (slides(&op) || (inherits && !(view && view.getPermutation())))
        inside.insert(op.getResult(0));
    }
    bool feedsWindow = llvm::any_of(kernel->getUsers(), [&](Operation *user) {
      auto next = dyn_cast<KernelOp>(user);
      auto image =
          next && slides(next.getAnchor())
              ? dyn_cast<BlockArgument>(next.getAnchor()->getOperand(0))
              : nullptr;
      return image && next.getOutside(image) == kernel.getResult(0);
    });
    if (feedsWindow || inside.contains(kernel.getBody()->back().getOperand(0)))
      images.insert(kernel);
  }
}

} // namespace kerf
