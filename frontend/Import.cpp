#include "frontend/Import.h"

#include "frontend/Operators.h"

#include "llvm/ADT/StringExtras.h"

namespace kerf {
namespace {

/// Older opsets broadcast by other rules.
constexpr int64_t oldestOpset = 7;
/// The size that an unbounded length, height or width is scheduled for. A
/// leading dimension is taken to be a batch, and scheduled for 1.
constexpr int64_t typicalLength = 128;

const OperatorTable &operatorTable() {
  static const OperatorTable table = [] {
    OperatorTable table;
    addElementwiseOperators(table);
    addIndexingOperators(table);
    addLinearOperators(table);
    addNormOperators(table);
    addReductionOperators(table);
    addShapeOperators(table);
    return table;
  }();
  return table;
}

std::string qualifiedName(const onnx::Node &node) {
  if (node.domain.empty() || node.domain == "ai.onnx")
    return node.opType.str();
  return formatText("{}.{}", node.domain, node.opType);
}

/// The nodes in an order that has each after its inputs, and is otherwise the
/// file's.
Expected<std::vector<const onnx::Node *>> sortNodes(const onnx::Graph &graph) {
  DenseMap<StringRef, const onnx::Node *> producers;
  for (const onnx::Node &node : graph.nodes)
    for (StringRef output : node.outputs)
      if (!output.empty() && !producers.try_emplace(output, &node).second)
        return makeError("two nodes produce '{}'", output);

  std::vector<const onnx::Node *> order;
  DenseMap<const onnx::Node *, bool> isPlaced; // False while on the path.
  for (const onnx::Node &root : graph.nodes) {
    SmallVector<std::pair<const onnx::Node *, size_t>> path;
    if (isPlaced.try_emplace(&root, false).second)
      path.emplace_back(&root, 0);
    while (!path.empty()) {
      auto &[node, next] = path.back();
      if (next == node->inputs.size()) {
        isPlaced[node] = true;
        order.push_back(path.pop_back_val().first);
      } else if (const auto *producer =
                     producers.lookup(node->inputs[next++])) {
        auto [entry, isNew] = isPlaced.try_emplace(producer, false);
        if (isNew)
          path.emplace_back(producer, 0);
        else if (!entry->second)
          return makeError("the graph has a cycle through node '{}'",
                           producer->label());
      }
    }
  }
  return order;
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

class Importer {
public:
  Importer(onnx::Model &model, const ImportOptions &options, ModuleOp module)
      : model(model), options(options), context(module.getContext()),
        graph(OpBuilder::atBlockEnd(module.getBody()), module.getLoc()) {}

  Error run() {
    if (model.opset < oldestOpset)
      return makeError("the model has opset {}; wanted {} or later",
                       model.opset, oldestOpset);
    KERF_CHECK(refuseUnsupported(model));
    function = func::FuncOp::create(graph.ops, graph.location, "main",
                                    graph.ops.getFunctionType({}, {}));
    graph.ops.setInsertionPointToEnd(function.addEntryBlock());

    for (const onnx::Tensor &tensor : model.graph.initializers)
      initializers[tensor.name] = &tensor;
    for (const onnx::ValueInfo &input : callerInputs(model))
      KERF_CHECK(within(formatText("input '{}'", input.name), addInput(input)));
    KERF_CHECK(checkOptionsApply());
    KERF_TRY(auto nodes, sortNodes(model.graph));
    for (const onnx::Node *node : nodes)
      if (Error error = addNode(*node))
        return within(formatText("node '{}' ({})", node->label(), node->opType),
                      std::move(error));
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
    KERF_CHECK(checkExtents(shape));
    Tensor tensor = graph(function.front().addArgument(
        TensorType::get(element, shape), graph.location));
    argumentNames.push_back(named(input.name));
    values[input.name] = isChannelsLast ? moveAxis(tensor, -1, 1) : tensor;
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
    values[name] = graph.constant(value.copy());
    return Error::success();
  }

  /// A mistyped name must not pass unnoticed.
  Error checkOptionsApply() {
    auto check = [](StringRef what, const auto &given, const auto &known) {
      for (const std::string &name : given)
        if (!llvm::is_contained(known, name))
          return makeError("the model has no {} '{}'; it has: {}", what, name,
                           known.empty() ? "none" : llvm::join(known, ", "));
      return Error(Error::success());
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

  Expected<Tensor> lookUp(StringRef name) {
    if (auto found = values.find(name); found != values.end()) {
      if (!found->second)
        return makeError("'{}' is an optional output of its operator, which is "
                         "not supported",
                         name);
      return found->second;
    }
    const onnx::Tensor *initializer = initializers.lookup(name);
    if (!initializer)
      return makeError("nothing in the graph produces '{}'", name);
    Expected<Literal> literal = model.load(*initializer, context);
    if (!literal)
      return within(formatText("initializer '{}'", name), literal.takeError());
    return values[name] = graph.constant(*literal);
  }

  Error addNode(const onnx::Node &proto) {
    graph.location = UnknownLoc::get(context);
    SmallVector<Tensor> inputs(proto.inputs.size());
    for (auto [input, name] : llvm::zip(inputs, proto.inputs))
      if (!name.empty()) {
        KERF_TRY(input, lookUp(name));
      }
    graph.location = NameLoc::get(StringAttr::get(context, proto.label()));
    Node node(model, proto, graph, std::move(inputs));
    Outputs outputs = operatorTable().at(qualifiedName(proto))(node);
    node.checkAllAttributesRead();
    outputs.resize(proto.outputs.size());
    for (auto [name, output] : llvm::zip(proto.outputs, outputs))
      values[name] = output;
    return graph.takeError();
  }

  Error addOutputs() {
    SmallVector<Value> results;
    SmallVector<DictionaryAttr> resultNames;
    graph.location = UnknownLoc::get(context);
    for (const onnx::ValueInfo &output : model.graph.outputs) {
      KERF_TRY(Tensor result, lookUp(output.name));
      results.push_back(result.value());
      resultNames.push_back(named(output.name));
    }
    func::ReturnOp::create(graph.ops, graph.location, results);
    function.setType(graph.ops.getFunctionType(
        function.front().getArgumentTypes(), ValueRange(results)));
    function.setAllArgAttrs(argumentNames);
    function.setAllResultAttrs(resultNames);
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
  func::FuncOp function;
  SmallVector<DictionaryAttr> argumentNames;
  DenseMap<StringRef, const onnx::Tensor *> initializers;
  DenseMap<StringRef, Tensor> values;
  std::map<std::string, SymInt> dimensions;
};

} // namespace

std::map<std::string, std::vector<std::string>>
unsupportedOperators(const onnx::Model &model) {
  std::map<std::string, std::vector<std::string>> unsupported;
  for (const onnx::Node &node : model.graph.nodes)
    if (!operatorTable().contains(qualifiedName(node)))
      unsupported[qualifiedName(node)].push_back(node.label().str());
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
  OwningOpRef<ModuleOp> module = ModuleOp::create(UnknownLoc::get(context));
  KERF_CHECK(within(model.path, Importer(model, options, *module).run()));
  return module;
}

} // namespace kerf
