#include "ir/Model.h"

#include "ir/State.h"
#include "runtime/kerf.h"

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

void retype(func::FuncOp function) {
  Block &body = function.front();
  function.setType(FunctionType::get(function.getContext(),
                                     body.getArgumentTypes(),
                                     body.back().getOperandTypes()));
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

std::optional<unsigned> inputOverwrittenBy(func::FuncOp model,
                                           unsigned position) {
  auto input =
      model.getResultAttrOfType<IntegerAttr>(position, overwritesAttribute);
  return input ? std::optional(unsigned(input.getInt())) : std::nullopt;
}

std::string inputName(func::FuncOp model, unsigned position) {
  auto name = model.getArgAttrOfType<StringAttr>(position, nameAttribute);
  return name ? name.str() : formatText("input{}", position);
}

std::string outputName(func::FuncOp model, unsigned position) {
  auto name = model.getResultAttrOfType<StringAttr>(position, nameAttribute);
  return name ? name.str() : formatText("output{}", position);
}

static Port portOf(std::string name, Type type, DictionaryAttr attributes) {
  auto tensor = cast<TensorType>(type);
  auto coded =
      attributes ? attributes.getAs<IntegerAttr>(codedAttribute) : nullptr;
  return {std::move(name),
          coded ? int32_t(coded.getInt()) : dtypeCode(tensor.getElementType()),
          Shape(tensor.getShape())};
}

/// Moves the axis that is held first back to its place.
static void restoreAxes(Port &port, const StatePart &part) {
  if (part.heldAxis)
    std::rotate(port.shape.begin(), port.shape.begin() + 1,
                port.shape.begin() + *part.heldAxis + 1);
}

std::vector<Port> inputsOf(func::FuncOp model) {
  std::vector<Port> ports;
  for (auto [position, type] : llvm::enumerate(model.getArgumentTypes()))
    ports.push_back(portOf(inputName(model, position), type,
                           model.getArgAttrDict(position)));
  for (const StatePart &part : stateOf(model))
    restoreAxes(ports[part.input], part);
  return ports;
}

std::vector<Port> outputsOf(func::FuncOp model) {
  std::vector<Port> ports;
  for (auto [position, type] : llvm::enumerate(model.getResultTypes()))
    ports.push_back(portOf(outputName(model, position), type,
                           model.getResultAttrDict(position)));
  for (const StatePart &part : stateOf(model))
    restoreAxes(ports[part.output], part);
  return ports;
}

std::string toString(const Port &port) {
  return kerf_dtype_name(port.dtype) + toString(port.shape);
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
