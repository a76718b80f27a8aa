#include "ir/Model.h"

#include "llvm/ADT/SetVector.h"

namespace kerf {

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
      if (auto definer = dyn_cast<DefinesSizesOp>(op))
        llvm::append_range(dimensions, definer.getDefines());
  return dimensions;
}

Error expectSuccess(MLIRContext *context, function_ref<LogicalResult()> step) {
  std::string messages;
  ScopedDiagnosticHandler handler(context, [&](Diagnostic &diagnostic) {
    messages +=
        formatText("\n  {}: {}", diagnostic.getLocation(), diagnostic.str());
  });
  if (succeeded(step()))
    return Error::success();
  return makeError("internal error; please report it:{}", messages);
}

SymInt arenaBytesOf(func::FuncOp plannedModel) {
  return plannedModel->getAttrOfType<SymIntsAttr>(arenaAttribute)
      .getValues()
      .front();
}

std::string inputName(func::FuncOp model, unsigned position) {
  auto name = model.getArgAttrOfType<StringAttr>(position, nameAttribute);
  return name ? name.str() : formatText("input{}", position);
}

std::string outputName(func::FuncOp model, unsigned position) {
  auto name = model.getResultAttrOfType<StringAttr>(position, nameAttribute);
  return name ? name.str() : formatText("output{}", position);
}

SmallVector<std::string> nodeNames(Location location) {
  llvm::SetVector<StringRef> names;
  location->walk([&](Location part) {
    if (auto named = dyn_cast<NameLoc>(part))
      names.insert(named.getName());
    return WalkResult::advance();
  });
  return llvm::map_to_vector(names, [](StringRef name) { return name.str(); });
}

std::string nodeSubject(StringRef name) {
  // A library's messages have room for 512 bytes, and the cause comes last.
  constexpr size_t maxLength = 200;
  return formatText("node '{}{}'", name.take_front(maxLength),
                    name.size() > maxLength ? "..." : "");
}

std::string sourceNodeOf(Operation *op) {
  SmallVector<std::string> nodes = nodeNames(op->getLoc());
  return nodes.empty() ? formatText("a {}", op->getName().stripDialect())
                       : nodeSubject(nodes[0]);
}

} // namespace kerf
