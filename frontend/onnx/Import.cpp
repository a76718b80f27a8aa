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

/// Calls `visit` on `node`, or on the nodes of the function that it calls, and
/// on those of its subgraphs.
void forEachOperator(const onnx::Model &model, const onnx::Node &node,
                     DenseSet<const onnx::Function *> &seen,
                     function_ref<void(const onnx::Node &)> visit) {
  auto visitAll = [&](const onnx::Graph &graph) {
    for (const onnx::Node &inner : graph.nodes)
      forEachOperator(model, inner, seen, visit);
  };
  const onnx::Function *function = model.functionFor(node);
  if (!function)
    visit(node);
  else if (seen.insert(function).second)
    visitAll(function->body);
  for (const onnx::Attribute &attribute : node.attributes)
    if (attribute.graph)
      visitAll(*attribute.graph);
}

Error refuseUnsupported(const onnx::Model &model, const ModelPart &part) {
  constexpr size_t nodesShown = 5;
  std::string list;
  for (const auto &[name, nodes] : unsupportedAmong(model, part.nodes)) {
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
Error checkInterface(const ModelPart &part) {
  std::vector<onnx::ValueInfo> values = part.inputs;
  DenseSet<StringRef> seen;
  for (const onnx::ValueInfo &input : values)
    if (!seen.insert(input.name).second)
      return makeError("two inputs are called '{}'", input.name);
  llvm::append_range(values, part.outputs);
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
        session{model, graph,
                limits::Budget(
                    options.maxOperations.value_or(limits::maxOperations))} {
    graph.admit = [this](Operation *op) { return session.budget.admit(op); };
    graph.rigid = findings.rigid;
    session.namesLargeSizes = findings.namesLargeSizes;
  }

  bool hasLargeSizes() const { return session.hasLargeSizes; }

  Error run() {
    KERF_CHECK(checkOpsets(model));
    function = func::FuncOp::create(graph.ops, graph.location, "main",
                                    graph.ops.getFunctionType({}, {}));
    graph.ops.setInsertionPointToEnd(function.addEntryBlock());
    KERF_TRY(ModelPart part, partBetween(model, options.from, options.to));
    KERF_CHECK(refuseUnsupported(model, part));
    KERF_CHECK(checkInterface(part));
    Scope scope(session, model.graph, model.opset);
    KERF_CHECK(part.given.empty() ? addArguments(scope, part)
                                  : addCut(scope, part));
    KERF_CHECK(checkOptionsApply(part));
    return addOutputs(scope, part);
  }

private:
  Value argumentFor(StringRef name, TensorType type) {
    Value &argument = arguments[name];
    if (!argument)
      argument = function.front().addArgument(type, graph.location);
    return argument;
  }

  Error addArguments(Scope &scope, const ModelPart &part) {
    for (const onnx::ValueInfo &input : part.inputs)
      KERF_CHECK(within(formatText("input '{}'", input.name),
                        addInput(scope, input, [&](TensorType type) {
                          return argumentFor(input.name, type);
                        })));
    return Error::success();
  }

  /// Imports what comes before `part`, which gives the types of the values at
  /// the cut, and marks all that `part` takes.
  Error addCut(Scope &scope, const ModelPart &part) {
    KERF_TRY(ModelPart earlier, partBetween(model, {}, options.from));
    KERF_CHECK(refuseUnsupported(model, earlier));
    Scope before(session, model.graph, model.opset);
    KERF_CHECK(addArguments(before, earlier));
    KERF_TRY(Outputs values, before.run(earlier.outputs));
    dimensions.clear();
    for (StringRef name : options.from)
      scope.cutAt(name);

    auto mark = [&](const onnx::ValueInfo &input, Value source) {
      return within(formatText("input '{}'", input.name),
                    addInput(scope, input, [&](TensorType type) -> Value {
                      return CutOp::create(
                          graph.ops, graph.location, type, input.name,
                          source ? source : argumentFor(input.name, type),
                          options.channelsLast.contains(input.name.str()));
                    }));
    };
    for (auto [given, value] : llvm::zip(part.given, values))
      KERF_CHECK(value.tensor
                     ? mark(declarationOf(given.name, value.tensor.type()),
                            value.tensor.value())
                     : mark(given, {}));
    for (const onnx::ValueInfo &input : part.inputs)
      KERF_CHECK(mark(input, {}));
    return Error::success();
  }

  /// An extent that is a formula becomes a dimension of its own, with no name.
  onnx::ValueInfo declarationOf(StringRef name, TensorType type) {
    std::vector<onnx::Dimension> shape;
    for (const SymInt &extent : type.getShape())
      shape.push_back({extent.constant().value_or(-1),
                       extent.asAtom() && !isLate(extent)
                           ? model.own(extent.asAtom()->name)
                           : ""});
    return {name, dtypeCode(type.getElementType()), shape};
  }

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

  /// Defines `input` in `scope`, as what `declare` gives for its type, unless
  /// it is a constant.
  Error addInput(Scope &scope, const onnx::ValueInfo &input,
                 function_ref<Value(TensorType)> declare) {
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
      return addConstantInput(
          scope, input.name, TensorType::get(element, shape), constant->second);

    bool isChannelsLast = options.channelsLast.contains(input.name.str());
    if (isChannelsLast && shape.size() != 4)
      return makeError("has shape {}, but nhwc needs 4 axes", toString(shape));
    if (isChannelsLast)
      shape = select(shape, {0, 2, 3, 1});
    Tensor tensor = graph(declare(TensorType::get(element, shape)));
    scope.define(input.name, isChannelsLast ? moveAxis(tensor, -1, 1) : tensor);
    return graph.takeError();
  }

  Error addConstantInput(Scope &scope, StringRef name, TensorType type,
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
  Error checkOptionsApply(const ModelPart &part) {
    auto check = [](StringRef what, const auto &given,
                    const auto &known) -> Error {
      for (const std::string &name : given)
        KERF_CHECK(checkName(what, name, known));
      return Error::success();
    };
    auto inputs = llvm::map_to_vector(
        llvm::concat<const onnx::ValueInfo>(part.given, part.inputs),
        [](const auto &input) { return input.name; });
    KERF_CHECK(check("symbolic dimension",
                     llvm::make_first_range(options.dimensions),
                     llvm::to_vector(llvm::make_first_range(dimensions))));
    KERF_CHECK(
        check("input", llvm::make_first_range(options.constants), inputs));
    return check("input", options.channelsLast, inputs);
  }

  Error addOutputs(Scope &scope, const ModelPart &part) {
    SmallVector<Value> results;
    SmallVector<DictionaryAttr> resultNames;
    KERF_TRY(Outputs items, scope.run(part.outputs));
    for (auto [output, item] : llvm::zip(part.outputs, items)) {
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
    function.setAllArgAttrs(llvm::map_to_vector(
        arguments.keys(), [&](StringRef name) { return attributesOf(name); }));
    function.setAllResultAttrs(resultNames);

    return Error::success();
  }

  DictionaryAttr attributesOf(StringRef input) {
    NamedAttrList attributes(named(input));
    if (options.channelsLast.contains(input.str()))
      attributes.set(channelsLastAttribute, UnitAttr::get(context));
    return attributes.getDictionary(context);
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
  func::FuncOp function;
  llvm::MapVector<StringRef, Value> arguments;
  std::map<std::string, SymInt> dimensions;
};

} // namespace

std::map<std::string, std::vector<std::string>>
unsupportedAmong(const onnx::Model &model, ArrayRef<const onnx::Node *> nodes) {
  std::map<std::string, std::vector<std::string>> unsupported;
  DenseSet<const onnx::Function *> seen;
  for (const onnx::Node *root : nodes)
    forEachOperator(model, *root, seen, [&](const onnx::Node &node) {
      if (!operatorTable().contains(qualifiedName(node)))
        unsupported[qualifiedName(node)].push_back(node.label().str());
    });
  return unsupported;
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
    auto rigid = findRigidExtents(modelIn(*module));
    if (rigid.empty() || round >= maxRounds)
      return module;
    findings.rigid.append(rigid);
  }
}

} // namespace kerf
