#include "frontend/onnx/Scope.h"

#include "ir/Constants.h"

namespace kerf {

using Kind = onnx::Attribute::Kind;

Node::Node(Scope &scope, const onnx::Node &proto, SmallVector<Item> inputs,
           Inquiry &inquiry)
    : graph(scope.session.graph), opset(scope.opset), scope(scope),
      proto(proto), operands(std::move(inputs)), inquiry(inquiry) {}

Tensor Node::optional(size_t input) {
  if (input < operands.size() && operands[input].isSequence())
    return graph.fail("input {} is a sequence, but must be a tensor", input);
  return input < operands.size() ? operands[input].tensor : Tensor();
}

Item Node::sequence(size_t input) {
  if (input < operands.size() && operands[input].isSequence())
    return operands[input];
  graph.fail("input {} must be a sequence", input);
  return Item::of({});
}

void Node::replaceInput(size_t input, Tensor with) {
  if (input < operands.size())
    operands[input] = with;
}

void Node::widenInputs() {
  for (Item &operand : operands)
    if (operand.tensor)
      operand.tensor = widen(operand.tensor);
}

void computeInFloat32(OperatorTable &table, ArrayRef<StringRef> names) {
  for (StringRef name : names)
    table[name] = [formula = table.at(name)](Node &n) {
      Type type = n[0].elementType();
      if (!isNarrowFloat(type))
        return formula(n);
      n.widenInputs();
      Outputs outputs = formula(n);
      for (Item &output : outputs)
        if (output.tensor && output.tensor.elementType().isF32())
          output.tensor = relabel(output.tensor, type);
      return outputs;
    };
}

std::optional<bool> Node::answer() {
  if (answersUsed == inquiry.answers.size())
    return std::nullopt;
  return inquiry.answers[answersUsed++];
}

bool Node::ask(const SymInt &condition) {
  if (inquiry.mayAsk && !inquiry.question)
    inquiry.question = condition;
  return inquiry.mayAsk;
}

Tensor Node::operator[](size_t input) {
  Tensor tensor = optional(input);
  return tensor ? tensor : graph.fail("input {} is missing", input);
}

SmallVector<Tensor> Node::inputs() {
  SmallVector<Tensor> all;
  for (size_t input = 0; input < std::max<size_t>(operands.size(), 1); ++input)
    all.push_back((*this)[input]);
  return all;
}

/// Reads from memory only the elements that depend on data.
static Shape integersOf(Tensor x, bool clamps) {
  constexpr int64_t maxLateElements = 64, maxPieces = 1024;
  GraphBuilder &graph = x.graph();
  if (std::optional<Shape> values = knownIntegers(x.value()))
    return *values;
  Operation *op = x.value().getDefiningOp();
  std::optional<int64_t> count = numElements(x.shape()).constant();
  Shape all;
  if (count == 0)
    return all;
  if (count && *count <= maxPieces &&
      (isa_and_present<ReshapeOp>(op) ||
       (isa_and_present<ConcatOp>(op) && cast<ConcatOp>(op).getAxis() == 0))) {
    for (Value part : tensorOperands(op))
      all.append(integersOf(graph(part), clamps));
    return all;
  }
  if (!x.elementType().isInteger() || !count || *count > maxLateElements)
    graph.fail("wanted a short list of integers of fixed length, but got {}",
               toString(x.type()));
  if (clamps)
    x = clamp(convert(x, graph.ops.getI64Type()), -maxLateSize, maxLateSize);
  for (int64_t i = 0; !graph.failed() && i < *count; ++i)
    all.push_back(readSize(pick(flatten(x), 0, i)));
  return all;
}

Shape Node::sizes(size_t input) { return integersOf((*this)[input], false); }

Shape Node::bounds(size_t input) { return integersOf((*this)[input], true); }

Axes Node::constants(size_t input) {
  std::optional<Shape> values = knownIntegers((*this)[input].value());
  if (values && isStatic(*values))
    return llvm::map_to_vector<4>(*values, std::mem_fn(&SymInt::constantTerm));
  if (!graph.failed())
    graph.fail("input '{}' must be integers that follow from constants, not "
               "from the model's data or symbolic shapes",
               proto.inputs[input]);
  return {};
}

std::optional<Shape> Node::sizes(StringRef attribute, size_t input,
                                 int64_t since) {
  if (opset >= since)
    return optional(input) ? std::optional(sizes(input)) : std::nullopt;
  return has(attribute) ? std::optional(join(integers(attribute, {})))
                        : std::nullopt;
}

std::optional<Axes> Node::constants(StringRef attribute, size_t input,
                                    int64_t since) {
  if (opset >= since)
    return optional(input) ? std::optional(constants(input)) : std::nullopt;
  return has(attribute) ? std::optional(integers(attribute, {})) : std::nullopt;
}

bool Node::has(StringRef attribute) const {
  return llvm::any_of(proto.attributes, [&](const auto &given) {
    return given.name == attribute;
  });
}

const onnx::Attribute *Node::find(StringRef name, Kind kind) {
  read.insert(name);
  for (const onnx::Attribute &attribute : proto.attributes) {
    if (attribute.name != name)
      continue;
    if (attribute.kind == kind)
      return &attribute;
    graph.fail("attribute '{}' has the wrong type", name);
  }
  return nullptr;
}

// Protobuf may leave out a number that is zero.

int64_t Node::integer(StringRef attribute, std::optional<int64_t> otherwise) {
  if (const auto *found = find(attribute, Kind::Int))
    return found->integers.empty() ? 0 : found->integers.back();
  if (!otherwise)
    graph.fail("attribute '{}' is missing", attribute);
  return otherwise.value_or(0);
}

double Node::real(StringRef attribute, double otherwise) {
  if (const auto *found = find(attribute, Kind::Float))
    return found->reals.empty() ? 0 : found->reals.back();
  return otherwise;
}

StringRef Node::text(StringRef attribute, StringRef otherwise) {
  const auto *found = find(attribute, Kind::String);
  return !found ? otherwise : found->texts.empty() ? "" : found->texts.back();
}

StringRef Node::choice(StringRef attribute, ArrayRef<StringRef> known) {
  StringRef given = text(attribute, known.front());
  if (!llvm::is_contained(known, given))
    graph.fail("{} '{}' is not supported; wanted one of {}", attribute, given,
               llvm::join(known, ", "));
  return given;
}

Axes Node::integers(StringRef attribute, ArrayRef<int64_t> otherwise) {
  const auto *found = find(attribute, Kind::Ints);
  return Axes(found ? ArrayRef(found->integers) : otherwise);
}

std::vector<double> Node::reals(StringRef attribute) {
  const auto *found = find(attribute, Kind::Floats);
  return found ? found->reals : std::vector<double>();
}

std::vector<StringRef> Node::texts(StringRef attribute) {
  const auto *found = find(attribute, Kind::Strings);
  return found ? found->texts : std::vector<StringRef>();
}

Outputs Node::subgraph(StringRef attribute, ArrayRef<Item> arguments) {
  const auto *found = find(attribute, Kind::Subgraph);
  if (!found || !found->graph || graph.failed())
    return graph.fail("attribute '{}' is missing", attribute);
  Expected<Outputs> outputs = scope.runSubgraph(*found->graph, arguments);
  if (!outputs)
    return graph.fail("{}", llvm::toString(outputs.takeError()));
  for (const Item &output : *outputs)
    if (output.coding)
      graph.fail("a subgraph cannot give {}",
                 onnx::dataTypeName(output.coding));
  return *outputs;
}

bool Node::subgraphHas(StringRef attribute, StringRef opType) {
  const auto *found = find(attribute, Kind::Subgraph);
  return found && found->graph &&
         llvm::any_of(found->graph->nodes,
                      [&](const auto &node) { return node.opType == opType; });
}

bool Node::subgraphOnlyAppends(StringRef attribute, size_t input,
                               size_t output) {
  const auto *found = find(attribute, Kind::Subgraph);
  const onnx::Graph *body = found ? found->graph.get() : nullptr;
  if (!body || input >= body->inputs.size() || output >= body->outputs.size())
    return false;
  StringRef before = body->inputs[input].name,
            after = body->outputs[output].name;
  SmallVector<StringRef> reads;
  bool appends = false;
  for (const onnx::Node &node : body->nodes) {
    reads.append(namesReadBy(node));
    appends |= node.opType == "SequenceInsert" && node.inputs.size() == 2 &&
               node.inputs[0] == before &&
               ArrayRef(node.outputs) == ArrayRef(after);
  }
  for (const onnx::ValueInfo &result : body->outputs)
    reads.push_back(result.name);
  return appends && llvm::count(reads, before) == 1 &&
         llvm::count(reads, after) == 1;
}

std::optional<int64_t> Node::joiningAxisOf(size_t output) const {
  if (output >= proto.outputs.size())
    return std::nullopt;
  StringRef name = proto.outputs[output];
  if (llvm::any_of(scope.proto.outputs,
                   [&](const auto &result) { return result.name == name; }))
    return std::nullopt;
  std::optional<int64_t> axis;
  for (const onnx::Node &reader : scope.proto.nodes) {
    if (!llvm::is_contained(namesReadBy(reader), name))
      continue;
    if (reader.opType != "ConcatFromSequence" || axis)
      return std::nullopt;
    for (const onnx::Attribute &given : reader.attributes) {
      if (given.integers.size() != 1 ||
          (given.name == "new_axis" && given.integers[0] != 0))
        return std::nullopt;
      if (given.name == "axis")
        axis = given.integers[0];
    }
  }
  return axis;
}

Item Node::tensor(StringRef name) {
  read.insert(name);
  Type f32 = graph.ops.getF32Type(), i64 = graph.ops.getI64Type();
  for (const onnx::Attribute &given : proto.attributes) {
    if (given.name != name)
      continue;
    switch (given.kind) {
    case Kind::Float:
      return graph.fill(f32, {}, real(name, 0));
    case Kind::Int:
      return graph.sizes(SymInt(integer(name)), {});
    case Kind::Floats:
      return graph.constant(
          Literal::from(f32, std::ssize(given.reals), given.reals));
    case Kind::Ints:
      return graph.constant(
          Literal::from(i64, std::ssize(given.integers), given.integers));
    case Kind::Tensor:
    case Kind::SparseTensor: {
      Expected<Item> constant = scope.session.constant(given.tensor);
      return constant ? *constant
                      : graph.fail("attribute '{}': {}", name,
                                   llvm::toString(constant.takeError()));
    }
    default:
      break;
    }
  }
  return graph.fail("attribute '{}' must be a number or a tensor", name);
}

Type Node::elementType(StringRef attribute) {
  Expected<Type> type =
      onnx::elementType(integer(attribute), graph.ops.getContext());
  return type
             ? *type
             : graph.fail("{}", llvm::toString(type.takeError())).elementType();
}

Tensor Node::withFixedExtent(Tensor x, int64_t axis, const SymInt &extent) {
  SymInt own = x.extent(axis);
  if (own.asAtom() && own.asAtom()->isSymbol() && !isLate(own) &&
      extent.isConstant())
    scope.session.fixedSizes.emplace(own.asAtom()->name, extent.constantTerm());
  return withExtent(x, axis, extent);
}

void Node::ignore(ArrayRef<StringRef> attributes) {
  read.insert_range(attributes);
}

void Node::checkAllAttributesRead() {
  for (const onnx::Attribute &attribute : proto.attributes)
    if (!read.contains(attribute.name))
      graph.fail("attribute '{}' is not supported in opset {}", attribute.name,
                 opset);
}

} // namespace kerf
