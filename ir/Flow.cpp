#include "ir/Flow.h"

#include "llvm/ADT/TypeSwitch.h"

namespace kerf {

bool isLate(const SymInt &value) {
  return value.anySymbol(
      [](const Atom &symbol) { return symbol.name.starts_with(lateMark); });
}

bool isLate(TensorType type) {
  return llvm::any_of(type.getShape(),
                      [](const SymInt &extent) { return isLate(extent); });
}

func::FuncOp functionNamed(Operation *from, StringRef name) {
  return from->getParentOfType<ModuleOp>().lookupSymbol<func::FuncOp>(name);
}

SmallVector<func::FuncOp> functionsOf(func::FuncOp model) {
  return llvm::to_vector(
      model->getParentOfType<ModuleOp>().getOps<func::FuncOp>());
}

SmallVector<KernelOp> kernelsOf(func::FuncOp model) {
  SmallVector<KernelOp> kernels;
  for (func::FuncOp function : functionsOf(model))
    llvm::append_range(kernels, function.getOps<KernelOp>());
  return kernels;
}

SmallVector<SymInt> dimensionsOf(func::FuncOp model) {
  SmallVector<SymInt> dimensions;
  for (Value input : model.getArguments())
    for (const SymInt &extent : shapeOf(input))
      if (!extent.isConstant() && !llvm::is_contained(dimensions, extent))
        dimensions.push_back(extent);
  return dimensions;
}

SmallVector<SymInt> allDimensionsOf(func::FuncOp model) {
  SmallVector<func::FuncOp> functions = functionsOf(model);
  SmallVector<SymInt> dimensions = dimensionsOf(functions.front());
  for (func::FuncOp function : functions)
    for (Operation &op : function.front())
      TypeSwitch<Operation *>(&op).Case<SizeOp, BranchOp, LoopOp>(
          [&](auto flow) {
            llvm::append_range(dimensions, flow.getDefines());
          });
  return dimensions;
}

std::optional<Place> Place::of(Value value) {
  auto offsets = value.getDefiningOp()->getAttrOfType<SymIntsAttr>("offset");
  if (!offsets)
    return std::nullopt;
  SymInt offset = offsets.getValues()[cast<OpResult>(value).getResultNumber()];
  if (offset.isConstant() && offset.constantTerm() < 0)
    return Place{0, -1 - offset.constantTerm()};
  return Place{offset};
}

static bool areLateSymbols(ArrayRef<SymInt> values) {
  return llvm::all_of(values, [](const SymInt &value) {
    return value.asAtom() && value.asAtom()->isSymbol() && isLate(value);
  });
}

LogicalResult SizeOp::verify() {
  if (getDefines().size() != 1 || !areLateSymbols(getDefines()))
    return emitOpError("must define one late dimension");
  if (typeOf(getSource()).getRank() != 0 ||
      !elementTypeOf(getSource()).isSignlessInteger(64))
    return emitOpError("must read an int64 scalar");
  return success();
}

LogicalResult BranchOp::verify() {
  return getCondition().size() == 1 && areLateSymbols(getDefines())
             ? success()
             : emitOpError(
                   "needs one condition, and may define only late dimensions");
}

LogicalResult LoopOp::verify() {
  return getCount().size() == 1 && getProceeds().size() == 1 &&
                 !getDefines().empty() && areLateSymbols(getDefines()) &&
                 getCarried() <= getNumResults()
             ? success()
             : emitOpError("needs one count, one condition, and a late "
                           "dimension for its step");
}

} // namespace kerf
