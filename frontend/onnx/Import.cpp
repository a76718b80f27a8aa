#include "frontend/onnx/Import.h"

#include "frontend/onnx/Scope.h"
#include "support/Suggestions.h"

#include "llvm/ADT/StringExtras.h"

namespace kerf {
namespace {

/// Older opsets broadcast by other rules, and a newer one may give any operator
/// a new meaning.
constexpr int64_t oldestOpset = 7, newestOpset = 29;
/// The size that an unbounded length, height or width is scheduled for. A
/// leading dimension is taken to be a batch, and scheduled for 1.
constexpr int64_t typicalLength = 128;

/// Calls `visit` on the nodes of `graph`, of their subgraphs and of the
/// functions that they call.
void forEachOperator(const onnx::Model &model, const onnx::Graph &graph,
                     DenseSet<const onnx::Function *> &seen,
                     function_ref<void(const onnx::Node &)> visit) {
  for (const onnx::Node &node : graph.nodes) {
    const onnx::Function *function = model.functionFor(node);
    if (!function)
      visit(node);
    else if (seen.insert(function).second)
      forEachOperator(model, function->body, seen, visit);
    for (const onnx::Attribute &attribute : node.attributes)
      if (attribute.graph)
        forEachOperator(model, *attribute.graph, seen, visit);
  }
}

Error refuseUnsupported(const onnx::Model &model) {
  constexpr size_t nodesShown = 5;
  std::string list;
  for (const auto &[name, nodes] : unsupportedOperators(model)) {
    list +=
        formatText("\n  {}, in '{}'", name,
                   llvm::join(ArrayRef(nodes).take_front(nodesShown), "', '"));
    if (nodes.size() > nodesShown)
      list += formatText(" and {} more", nodes.size() - nodesShown);
  }
  if (list.empty())
    return Error::success();
  return makeError("the model uses operators that are not supported:{}", list);
}

Error checkOpsets(const onnx::Model &model) {
  auto check = [](StringRef subject, int64_t opset) -> Error {
    if (opset < oldestOpset)
      return makeError("{} has opset {}; wanted {} or later", subject, opset,
                       oldestOpset);
    if (opset > newestOpset)
      return makeError("{} has opset {}, but the newest that Kerf knows is {}",
                       subject, opset, newestOpset);
    return Error::success();
  };
  KERF_CHECK(check("the model", model.opset));
  for (const onnx::Function &function :
       llvm::make_second_range(model.functions))
    if (function.opset > newestOpset)
      return check(formatText("function '{}'", function.name), function.opset);
  return Error::success();
}

/// What one import has found out, for the next to start from.
struct Findings {
  SmallVector<std::pair<SymInt, SymInt>> rigid;
  bool namesLargeSizes = false;
};

/// The C API takes these names as strings, and tells inputs apart by them.
Error checkInterface(const onnx::Model &model) {
  std::vector<onnx::ValueInfo> values = callerInputs(model);
  DenseSet<StringRef> seen;
  for (const onnx::ValueInfo &input : values)
    if (!seen.insert(input.name).second)
      return makeError("two inputs are called '{}'", input.name);
  llvm::append_range(values, model.graph.outputs);
  if (std::ssize(values) > limits::maxInputsAndOutputs)
    return makeError(
        "the model has {} inputs and outputs, but may have at most {}",
        values.size(), limits::maxInputsAndOutputs);
  for (const onnx::ValueInfo &value : values) {
    std::string names = value.name.str();
    for (const onnx::Dimension &dimension :
         value.shape.value_or(std::vector<onnx::Dimension>()))
      names += dimension.name;
    if (StringRef(names).contains('\0'))
      return makeError("there is a NUL character in the name of '{}', or of "
                       "one of its dimensions",
                       value.name.split('\0').first);
  }
  return Error::success();
}

class Importer {
public:
  Importer(onnx::Model &model, const ImportOptions &options,
           const Findings &findings, ModuleOp module)
      : model(model), options(options), context(module.getContext()),
        graph(OpBuilder::atBlockEnd(module.getBody()), module.getLoc()),
        session{model, graph, DenseMap<Value, Quantized>(),
                limits::Budget(options.maxOperations)},
        scope(session, model.graph, model.opset) {
    graph.admit = [this](Operation *op) { return session.budget.admit(op); };
    graph.rigid = findings.rigid;
    session.namesLargeSizes = findings.namesLargeSizes;
  }

  bool hasLargeSizes() const { return session.hasLargeSizes; }

  Error run() {
    KERF_CHECK(checkOpsets(model));
    KERF_CHECK(refuseUnsupported(model));
    KERF_CHECK(checkInterface(model));
    function = func::FuncOp::create(graph.ops, graph.location, "main",
                                    graph.ops.getFunctionType({}, {}));
    graph.ops.setInsertionPointToEnd(function.addEntryBlock());

    for (const onnx::ValueInfo &input : callerInputs(model))
      KERF_CHECK(within(formatText("input '{}'", input.name), addInput(input)));
    if (!options.allowsUnusedNames)
      KERF_CHECK(checkOptionsApply());
    return addOutputs();
  }

private:
  SymInt extentOf(const onnx::ValueInfo &input, size_t axis,
                  const onnx::Dimension &dimension) {
    if (dimension.size >= 0)
      return dimension.size;
    bool isNamed = !dimension.name.empty() && dimension.name != "?";
    std::string name =
        isNamed ? dimension.name.str() : formatText("{}_{}", input.name, axis);
    if (name.starts_with(lateMark))
      name.insert(0, "_");
    auto given = options.dimensions.find(name);
    DimensionRange range{.typical = axis == 0 ? 1 : typicalLength};
    if (given != options.dimensions.end())
      range = given->second;
    return dimensions.try_emplace(name, SymInt::dimension(name, range))
        .first->second;
  }

  Error addInput(const onnx::ValueInfo &input) {
    if (input.dataType == 0)
      return makeError("only tensors are supported");
    KERF_TRY(Type element, onnx::elementType(input.dataType, context));
    if (!input.shape)
      return makeError("the model does not give its shape");
    Shape shape;
    for (auto [axis, dimension] : llvm::enumerate(*input.shape))
      shape.push_back(extentOf(input, axis, dimension));
    KERF_CHECK(checkExtents(shape));
    graph.location = NameLoc::get(StringAttr::get(context, input.name));
    if (auto constant = options.constants.find(input.name.str());
        constant != options.constants.end())
      return addConstantInput(input.name, TensorType::get(element, shape),
                              constant->second);

    bool isChannelsLast = options.channelsLast.contains(input.name.str());
    if (isChannelsLast && shape.size() != 4)
      return makeError("has shape {}, but nhwc needs 4 axes", toString(shape));
    if (isChannelsLast)
      shape = select(shape, {0, 2, 3, 1});
    Tensor tensor = graph(function.front().addArgument(
        TensorType::get(element, shape), graph.location));
    argumentNames.push_back(named(input.name));
    scope.define(input.name, isChannelsLast ? moveAxis(tensor, -1, 1) : tensor);
    return graph.takeError();
  }

  Error addConstantInput(StringRef name, TensorType type,
                         const Literal &value) {
    bool fits = value.elementType() == type.getElementType() &&
                std::ssize(value.shape()) == type.getRank();
    for (auto [size, extent] : llvm::zip(value.shape(), type.getShape()))
      fits &= size >= extent.range().min && size <= extent.range().max;
    if (!fits)
      return makeError("the constant is {}, but must be {}",
                       toString(value.tensorType()), toString(type));
    session.budget.credit(value.size());
    scope.define(name, graph.constant(value.copy()));
    return Error::success();
  }

  /// A mistyped name must not pass unnoticed.
  Error checkOptionsApply() {
    auto check = [](StringRef what, const auto &given,
                    const auto &known) -> Error {
      for (const std::string &name : given)
        KERF_CHECK(checkName(what, name, known));
      return Error::success();
    };
    auto inputs = llvm::map_to_vector(callerInputs(model),
                                      [](auto input) { return input.name; });
    KERF_CHECK(check("symbolic dimension",
                     llvm::make_first_range(options.dimensions),
                     llvm::to_vector(llvm::make_first_range(dimensions))));
    KERF_CHECK(
        check("input", llvm::make_first_range(options.constants), inputs));
    return check("input", options.channelsLast, inputs);
  }

  Error addOutputs() {
    SmallVector<Value> results;
    SmallVector<DictionaryAttr> resultNames;
    KERF_TRY(Outputs items, scope.run());
    for (auto [output, item] : llvm::zip(model.graph.outputs, items)) {
      if (item.isSequence())
        return makeError(
            "output '{}' is a sequence; only tensors are supported",
            output.name);
      results.push_back(item.tensor.value());
      resultNames.push_back(named(output.name));
    }
    func::ReturnOp::create(graph.ops, graph.ops.getUnknownLoc(), results);
    function.setType(graph.ops.getFunctionType(
        function.front().getArgumentTypes(), ValueRange(results)));
    function.setAllArgAttrs(argumentNames);
    function.setAllResultAttrs(resultNames);
    for (unsigned position : llvm::seq(function.getNumArguments()))
      if (options.channelsLast.contains(inputName(function, position)))
        function.setArgAttr(position, channelsLastAttribute,
                            UnitAttr::get(context));
    return Error::success();
  }

  DictionaryAttr named(StringRef name) {
    return DictionaryAttr::get(
        context, NamedAttribute(nameAttribute, StringAttr::get(context, name)));
  }

  onnx::Model &model;
  const ImportOptions &options;
  MLIRContext *context;
  GraphBuilder graph;
  Session session;
  Scope scope;
  func::FuncOp function;
  SmallVector<DictionaryAttr> argumentNames;
  std::map<std::string, SymInt> dimensions;
};

} // namespace

std::map<std::string, std::vector<std::string>>
unsupportedOperators(const onnx::Model &model) {
  std::map<std::string, std::vector<std::string>> unsupported;
  DenseSet<const onnx::Function *> seen;
  forEachOperator(model, model.graph, seen, [&](const onnx::Node &node) {
    if (!operatorTable().contains(qualifiedName(node)))
      unsupported[qualifiedName(node)].push_back(node.label().str());
  });
  return unsupported;
}

std::vector<std::string> supportedOperators() {
  auto keys = operatorTable().keys();
  std::vector<std::string> names(keys.begin(), keys.end());
  llvm::sort(names);
  return names;
}

std::vector<onnx::ValueInfo> callerInputs(const onnx::Model &model) {
  DenseSet<StringRef> initialized;
  for (const onnx::Tensor &tensor : model.graph.initializers)
    initialized.insert(tensor.name);
  std::vector<onnx::ValueInfo> inputs = model.graph.inputs;
  std::erase_if(inputs,
                [&](auto &input) { return initialized.contains(input.name); });
  return inputs;
}

Expected<OwningOpRef<ModuleOp>> importModel(onnx::Model &model,
                                            const ImportOptions &options,
                                            MLIRContext *context) {
  context->loadDialect<KerfDialect>();
  // Most models are imported once. A chain of broadcasts takes a round a link.
  constexpr int maxRounds = 6;
  Findings findings;
  for (int round = 1;; ++round) {
    OwningOpRef<ModuleOp> module = ModuleOp::create(UnknownLoc::get(context));
    Importer importer(model, options, findings, *module);
    if (Error error = importer.run()) {
      // A name hides its formula from the prover, so it is the last resort.
      if (!importer.hasLargeSizes() ||
          std::exchange(findings.namesLargeSizes, true))
        return within(model.path, std::move(error));
      llvm::consumeError(std::move(error));
      continue;
    }
    auto rigid = findRigidExtents(*module->getOps<func::FuncOp>().begin());
    if (rigid.empty() || round >= maxRounds)
      return module;
    findings.rigid.append(rigid);
  }
}

} // namespace kerf
