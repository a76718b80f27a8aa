#include "frontend/onnx/Scope.h"

#include "frontend/onnx/OpenRanks.h"
#include "frontend/onnx/microsoft/Microsoft.h"

#include "llvm/Support/SaveAndRestore.h"

namespace kerf {

const OperatorTable &operatorTable() {
  static const OperatorTable table = [] {
    OperatorTable table;
    for (auto add : {addAttentionOperators,   addControlOperators,
                     addElementwiseOperators, addIndexingOperators,
                     addConvOperators,        addMatrixOperators,
                     addPoolOperators,        addLossOperators,
                     addNormOperators,        addQuantizationOperators,
                     addRandomOperators,      addRecurrentOperators,
                     addReductionOperators,   addResizeOperators,
                     addSamplingOperators,    addScatterOperators,
                     addSelectionOperators,   addSequenceOperators,
                     addShapeOperators,       addSignalOperators})
      add(table);
    OperatorTable more;
    microsoft::addAttentionOperators(more);
    microsoft::addFusedOperators(more, table);
    microsoft::addPackedOperators(more);
    microsoft::addQuantizedOperators(more, table);
    for (const auto &[name, entry] : more)
      table[("com.microsoft." + name).str()] = entry;
    return table;
  }();
  return table;
}

std::string qualifiedName(const onnx::Node &node) {
  if (node.domain.empty() || node.domain == "ai.onnx")
    return node.opType.str();
  return formatText("{}.{}", node.domain, node.opType);
}

SmallVector<StringRef> namesReadBy(const onnx::Node &node) {
  SmallVector<StringRef> names(node.inputs.begin(), node.inputs.end());
  for (const onnx::Attribute &attribute : node.attributes) {
    if (!attribute.graph)
      continue;
    DenseSet<StringRef> own;
    SmallVector<StringRef> read;
    for (const onnx::ValueInfo &input : attribute.graph->inputs)
      own.insert(input.name);
    for (const onnx::Tensor &initializer : attribute.graph->initializers)
      own.insert(initializer.name);
    for (const onnx::Node &inner : attribute.graph->nodes) {
      own.insert_range(inner.outputs);
      read.append(namesReadBy(inner));
    }
    for (const onnx::ValueInfo &output : attribute.graph->outputs)
      read.push_back(output.name);
    llvm::copy_if(read, std::back_inserter(names),
                  [&](StringRef name) { return !own.contains(name); });
  }
  return names;
}

Expected<std::vector<const onnx::Node *>>
neededNodes(const onnx::Graph &graph, ArrayRef<onnx::ValueInfo> outputs,
            const DenseSet<StringRef> &given) {
  DenseMap<StringRef, const onnx::Node *> producers;
  for (const onnx::Node &node : graph.nodes)
    for (StringRef output : node.outputs)
      if (!output.empty() && !given.contains(output) &&
          !producers.try_emplace(output, &node).second)
        return makeError("two nodes produce '{}'", output);

  DenseSet<const onnx::Node *> needed;
  auto wanted = llvm::map_to_vector(
      outputs, [](const auto &output) { return output.name; });
  while (!wanted.empty())
    if (const onnx::Node *node = producers.lookup(wanted.pop_back_val());
        node && needed.insert(node).second)
      wanted.append(namesReadBy(*node));

  std::vector<const onnx::Node *> order;
  DenseMap<const onnx::Node *, bool> isPlaced; // False while on the path.
  for (const onnx::Node &root : graph.nodes) {
    SmallVector<std::pair<const onnx::Node *, SmallVector<StringRef>>> path;
    if (needed.contains(&root) && isPlaced.try_emplace(&root, false).second)
      path.emplace_back(&root, namesReadBy(root));
    while (!path.empty()) {
      auto &[node, unseen] = path.back();
      if (unseen.empty()) {
        isPlaced[node] = true;
        order.push_back(path.pop_back_val().first);
      } else if (const auto *producer =
                     producers.lookup(unseen.pop_back_val())) {
        auto [entry, isNew] = isPlaced.try_emplace(producer, false);
        if (isNew)
          path.emplace_back(producer, namesReadBy(*producer));
        else if (!entry->second)
          return makeError("the graph has a cycle through node '{}'",
                           producer->label());
      }
    }
  }
  return order;
}

Expected<Item> Session::constant(const onnx::Tensor &tensor) {
  KERF_TRY(Literal literal, model.load(tensor, graph.ops.getContext()));
  budget.credit(literal.size());
  return Item::ofCodes(graph.constant(literal), int32_t(tensor.dataType));
}

Scope::Scope(Session &session, const onnx::Graph &proto, int64_t opset,
             const Scope *parent, int depth)
    : session(session), proto(proto), opset(opset), parent(parent),
      depth(depth) {
  for (const onnx::Tensor &tensor : proto.initializers)
    initializers[tensor.name] = &tensor;
}

Scope Scope::nested() const {
  static const onnx::Graph empty;
  return {session, empty, opset, this, depth};
}

Expected<Item> Scope::lookUp(StringRef name) {
  for (const Scope *scope = this; scope; scope = scope->parent) {
    if (auto found = scope->values.find(name); found != scope->values.end()) {
      if (!found->second.exists())
        return makeError("'{}' is an optional output of its operator, which is "
                         "not supported",
                         name);
      return found->second;
    }
    if (const onnx::Tensor *initializer = scope->initializers.lookup(name)) {
      // The constant may be inside a loop, so it is this scope's alone.
      Item constant;
      KERF_CHECK(within(formatText("initializer '{}'", name),
                        session.constant(*initializer).moveInto(constant)));
      return values[name] = constant;
    }
  }
  return makeError("nothing in the graph produces '{}'", name);
}

Expected<Outputs> Scope::run(ArrayRef<onnx::ValueInfo> wanted) {
  if (depth > limits::maxNesting)
    return limits::tooDeep();
  // An empty body counts too, as loops within loops would run it without end.
  session.nodeCount += std::max<int64_t>(
      llvm::sum_of(llvm::map_range(proto.nodes, limits::weightOf)), 1);
  if (session.nodeCount > limits::maxNodes)
    return limits::tooManyNodes();
  KERF_TRY(auto nodes, neededNodes(proto, wanted, given));
  llvm::SaveAndRestore location(session.graph.location);
  OpenRanks openRanks(*this);
  for (const onnx::Node *node : nodes)
    KERF_CHECK(openRanks.add(*node));
  KERF_CHECK(openRanks.settle(wanted));
  session.graph.location = session.graph.ops.getUnknownLoc();
  Outputs outputs(wanted.size());
  for (auto [output, info] : llvm::zip(outputs, wanted)) {
    KERF_TRY(output, lookUp(info.name));
  }
  return outputs;
}

SymInt Scope::shortened(const SymInt &size) {
  // One node may multiply several of these, and must stay within the limits.
  constexpr unsigned maxComplexity = 12;
  if (complexity(size) <= maxComplexity)
    return size;
  session.hasLargeSizes = true;
  if (!session.namesLargeSizes || !provablyLessEqual(0, size))
    return size;
  for (const Scope *scope = this; scope; scope = scope->parent)
    for (const auto &[formula, name] : scope->namedSizes)
      if (formula == size)
        return name;
  return namedSizes.emplace_back(size, nameSize(session.graph, size)).second;
}

Tensor Scope::withShortSizes(Tensor x) {
  auto shorten = [&](ArrayRef<SymInt> sizes) {
    return llvm::map_to_vector<4>(
        sizes, [&](const SymInt &size) { return shortened(size); });
  };
  if (auto sizes = x.value().getDefiningOp<SizesOp>()) {
    Shape values = shorten(sizes.getValues());
    return ArrayRef(values) == sizes.getValues()
               ? x
               : session.graph.create<SizesOp>(x.type(), values);
  }
  Shape shape = shorten(x.shape());
  return ArrayRef(shape) == x.shape() ? x : view(x, shape, llvm::identity());
}

Error Scope::addNode(const onnx::Node &node, Inquiry &inquiry) {
  Expected<Outputs> outputs = importNode(node, inquiry);
  if (!outputs)
    return within(formatText("node '{}' ({})", node.label(), node.opType),
                  outputs.takeError());
  if (!inquiry.question)
    for (auto [name, output] : llvm::zip(node.outputs, *outputs))
      if (!given.contains(name))
        values[name] = output;
  return Error::success();
}

/// The coding that the outputs of `node` take over, as it only moves elements.
/// Refuses a coded input that it would take for plain bytes.
static Expected<int32_t> codingThrough(const onnx::Node &node,
                                       ArrayRef<Item> inputs) {
  static const llvm::StringSet<> knowing{"Cast",
                                         "CastLike",
                                         "DequantizeLinear",
                                         "GatherBlockQuantized",
                                         "Identity",
                                         "QuantizeLinear",
                                         "Shape",
                                         "Size"},
      moving{"Concat", "Expand",  "Flatten", "Gather",    "Reshape",  "Slice",
             "Split",  "Squeeze", "Tile",    "Transpose", "Unsqueeze"};
  if (knowing.contains(node.opType) || inputs.empty())
    return 0;
  int32_t coding = moving.contains(node.opType) ? inputs[0].coding : 0;
  for (auto [position, input] : llvm::enumerate(inputs))
    if (input.coding != (position == 0 || node.opType == "Concat" ? coding : 0))
      return makeError(
          "input {} is {}, which is supported only as storage: it "
          "may be moved, cast or dequantised",
          position, onnx::dataTypeName(input.coding ? input.coding : coding));
  return coding;
}

Expected<Outputs> Scope::importNode(const onnx::Node &node, Inquiry &inquiry) {
  GraphBuilder &graph = session.graph;
  graph.location = graph.ops.getUnknownLoc();
  SmallVector<Item> inputs(node.inputs.size());
  for (auto [input, name] : llvm::zip(inputs, node.inputs))
    if (!name.empty()) {
      KERF_TRY(input, lookUp(name));
    }
  graph.location = NameLoc::get(graph.ops.getStringAttr(node.label()));
  Outputs outputs;
  if (const onnx::Function *function = session.model.functionFor(node)) {
    KERF_TRY(outputs, callFunction(*function, node, inputs));
  } else {
    KERF_TRY(int32_t coding, codingThrough(node, inputs));
    Node entry(*this, node, std::move(inputs), inquiry);
    outputs = operatorTable().at(qualifiedName(node))(entry);
    entry.checkAllAttributesRead();
    for (Item &output : outputs)
      output.coding = coding ? coding : output.coding;
  }
  outputs.resize(node.outputs.size());
  for (Item &output : outputs)
    if (output.tensor && !graph.failed())
      output.tensor = withShortSizes(output.tensor);
  KERF_CHECK(graph.takeError());
  return outputs;
}

Expected<Outputs> Scope::runSubgraph(const onnx::Graph &subgraph,
                                     ArrayRef<Item> arguments) {
  Scope inner(session, subgraph, opset, this, depth + 1);
  std::vector<onnx::ValueInfo> inputs = subgraph.inputs;
  // Until IR version 4, each initializer had to be listed as an input too.
  if (inputs.size() != arguments.size())
    std::erase_if(inputs, [&](const onnx::ValueInfo &input) {
      return inner.initializers.contains(input.name);
    });
  if (inputs.size() != arguments.size())
    return makeError("the subgraph has {} inputs, but needs {}", inputs.size(),
                     arguments.size());
  for (auto [input, argument] : llvm::zip(inputs, arguments))
    inner.define(input.name, argument);
  return inner.run();
}

/// Puts the call's attributes in place of references to them, and blanks the
/// inputs that it omits.
static void specialize(onnx::Graph &body, ArrayRef<onnx::Attribute> given,
                       ArrayRef<StringRef> omitted) {
  for (onnx::Node &node : body.nodes) {
    for (StringRef &input : node.inputs)
      input = llvm::is_contained(omitted, input) ? "" : input;
    for (onnx::Attribute &attribute : std::exchange(node.attributes, {})) {
      const auto *value = llvm::find_if(
          given, [&](const auto &a) { return a.name == attribute.reference; });
      if (attribute.graph) {
        attribute.graph = std::make_shared<onnx::Graph>(*attribute.graph);
        specialize(*attribute.graph, given, omitted);
      }
      if (attribute.reference.empty())
        node.attributes.push_back(attribute);
      else if (value != given.end())
        node.attributes.emplace_back(*value).name = attribute.name;
    }
  }
}

Expected<Outputs> Scope::callFunction(const onnx::Function &function,
                                      const onnx::Node &call,
                                      ArrayRef<Item> arguments) {
  onnx::Graph body = function.body;
  Scope inner(session, body, function.opset ? function.opset : opset, nullptr,
              depth + 1);
  SmallVector<StringRef> omitted;
  for (auto [position, input] : llvm::enumerate(body.inputs)) {
    if (position < arguments.size() && arguments[position].exists())
      inner.define(input.name, arguments[position]);
    else
      omitted.push_back(input.name);
  }
  std::vector<onnx::Attribute> attributes = call.attributes;
  llvm::append_range(attributes, function.defaults);
  specialize(body, attributes, omitted);
  // A graph that is passed on may double at each call, unseen by the first
  // count.
  if (llvm::any_of(attributes, [](const auto &given) { return given.graph; })) {
    KERF_TRY(int64_t count, limits::countNodes(session.model, body));
    session.nodeCount += count;
  }
  body.outputs.resize(std::min(body.outputs.size(), call.outputs.size()));
  return inner.run();
}

} // namespace kerf
