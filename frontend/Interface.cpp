#include "frontend/Interface.h"

#include "ir/Model.h"
#include "support/Suggestions.h"

namespace kerf {

Interface::Interface(GraphBuilder &graph, const ImportOptions &options)
    : budget(options.maxOperations.value_or(limits::maxOperations)),
      graph(graph), options(options),
      function(func::FuncOp::create(graph.ops, graph.location, "main",
                                    graph.ops.getFunctionType({}, {}))) {
  graph.ops.setInsertionPointToEnd(function.addEntryBlock());
  graph.admit = [this](Operation *op) { return budget.admit(op); };
}

SymInt Interface::dimension(StringRef wanted, size_t axis, Interval bounds) {
  // What a length, a height or a width is scheduled for. A leading dimension is
  // taken to be a batch, and scheduled for 1.
  constexpr int64_t typicalLength = 128;
  std::string name = (wanted.starts_with(lateMark) ? "_" : "") + wanted.str();
  DimensionRange range{
      bounds.min,
      std::clamp(axis == 0 ? 1 : typicalLength, bounds.min, bounds.max),
      bounds.max};
  if (auto given = options.dimensions.find(name);
      given != options.dimensions.end())
    range = given->second;
  return dimensions.try_emplace(name, SymInt::dimension(name, range))
      .first->second;
}

Value Interface::argument(StringRef name, TensorType type) {
  Value &argument = arguments[graph.ops.getStringAttr(name)];
  if (!argument)
    argument = function.front().addArgument(type, graph.location);
  return argument;
}

Expected<Tensor> Interface::input(StringRef name, TensorType type,
                                  function_ref<Value(TensorType)> declare) {
  KERF_CHECK(checkExtents(type.getShape()));
  graph.location = NameLoc::get(graph.ops.getStringAttr(name));
  if (auto constant = options.constants.find(name.str());
      constant != options.constants.end())
    return constantInput(type, constant->second);

  bool isChannelsLast = options.channelsLast.contains(name.str());
  if (isChannelsLast && type.getRank() != 4)
    return makeError("has shape {}, but nhwc needs 4 axes",
                     toString(type.getShape()));
  if (isChannelsLast)
    type = type.withShape(select(type.getShape(), {0, 2, 3, 1}));
  Tensor passed = graph(declare ? declare(type) : argument(name, type));
  Tensor seen = isChannelsLast ? moveAxis(passed, -1, 1) : passed;
  KERF_CHECK(graph.takeError());
  return seen;
}

Expected<Tensor> Interface::constantInput(TensorType type,
                                          const Literal &value) {
  bool fits = value.elementType() == type.getElementType() &&
              std::ssize(value.shape()) == type.getRank();
  for (auto [size, extent] : llvm::zip(value.shape(), type.getShape()))
    fits &= size >= extent.range().min && size <= extent.range().max;
  if (!fits)
    return makeError("the constant is {}, but must be {}",
                     toString(value.tensorType()), toString(type));
  budget.credit(value.size());
  return graph.constant(value.copy());
}

Error Interface::checkOptionsApply(ArrayRef<StringRef> inputs) const {
  auto check = [](StringRef what, const auto &given,
                  const auto &known) -> Error {
    for (const std::string &name : given)
      KERF_CHECK(checkName(what, name, known));
    return Error::success();
  };
  KERF_CHECK(check("symbolic dimension",
                   llvm::make_first_range(options.dimensions),
                   llvm::to_vector(llvm::make_first_range(dimensions))));
  KERF_CHECK(check("input", llvm::make_first_range(options.constants), inputs));
  return check("input", options.channelsLast, inputs);
}

DictionaryAttr Interface::attributesOf(StringRef name, bool isChannelsLast,
                                       int32_t coding) const {
  NamedAttrList attributes;
  attributes.set(nameAttribute, graph.ops.getStringAttr(name));
  if (isChannelsLast)
    attributes.set(channelsLastAttribute, graph.ops.getUnitAttr());
  if (coding)
    attributes.set(codedAttribute, graph.ops.getI32IntegerAttr(coding));
  return attributes.getDictionary(graph.ops.getContext());
}

func::FuncOp
Interface::finish(ArrayRef<std::pair<std::string, Tensor>> outputs) {
  SmallVector<Value> results;
  SmallVector<DictionaryAttr> resultAttributes;
  for (const auto &[name, tensor] : outputs) {
    results.push_back(tensor.value());
    resultAttributes.push_back(
        attributesOf(name, false, outputCodings.lookup(name)));
  }
  func::ReturnOp::create(graph.ops, graph.ops.getUnknownLoc(), results);
  function.setType(graph.ops.getFunctionType(
      function.front().getArgumentTypes(), ValueRange(results)));
  function.setAllArgAttrs(
      llvm::map_to_vector(arguments.keys(), [&](StringAttr name) {
        return attributesOf(name, options.channelsLast.contains(name.str()),
                            inputCodings.lookup(name));
      }));
  function.setAllResultAttrs(resultAttributes);
  return function;
}

Error checkInterface(ArrayRef<DeclaredTensor> inputs,
                     ArrayRef<DeclaredTensor> outputs) {
  DenseSet<StringRef> seen;
  for (const DeclaredTensor &input : inputs)
    if (!seen.insert(input.name).second)
      return makeError("two inputs are called '{}'", input.name);
  if (size_t count = inputs.size() + outputs.size();
      count > limits::maxInputsAndOutputs)
    return makeError(
        "the model has {} inputs and outputs, but may have at most {}", count,
        limits::maxInputsAndOutputs);
  for (const DeclaredTensor &tensor :
       llvm::concat<const DeclaredTensor>(inputs, outputs)) {
    std::string names = tensor.name;
    for (const auto &extent : tensor.shape)
      if (const auto *name = std::get_if<std::string>(&extent))
        names += *name;
    if (StringRef(names).contains('\0'))
      return makeError("there is a NUL character in the name of '{}', or of "
                       "one of its dimensions",
                       StringRef(tensor.name).split('\0').first);
  }
  return Error::success();
}

Error refuseOperators(const UnsupportedOperators &unsupported,
                      StringRef advice) {
  constexpr size_t nodesShown = 5;
  if (unsupported.empty())
    return Error::success();
  std::string list;
  for (const auto &[name, nodes] : unsupported) {
    list +=
        formatText("\n  {}, in '{}'", name,
                   llvm::join(ArrayRef(nodes).take_front(nodesShown), "', '"));
    if (nodes.size() > nodesShown)
      list += formatText(" and {} more", nodes.size() - nodesShown);
  }
  return makeError("the model uses operators that are not supported:{}{}", list,
                   advice);
}

} // namespace kerf
