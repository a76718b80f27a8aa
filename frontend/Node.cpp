#include "frontend/Operators.h"

#include "ir/Folding.h"

namespace kerf {

using Kind = onnx::Attribute::Kind;

Tensor Node::optional(size_t input) {
  return input < operands.size() ? operands[input] : Tensor();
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

Shape Node::sizes(size_t input) {
  if (std::optional<Shape> values = knownIntegers((*this)[input].value()))
    return *values;
  if (!graph.failed())
    graph.fail("input '{}' must be integers that follow from constants and "
               "shapes, not from the model's data",
               proto.inputs[input]);
  return {};
}

Axes Node::constants(size_t input) {
  Shape values = sizes(input);
  if (!isStatic(values))
    graph.fail("input '{}' is {}, but must be constant", proto.inputs[input],
               toString(values));
  return llvm::map_to_vector<4>(values, std::mem_fn(&SymInt::constantTerm));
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
  return found ? found->text : otherwise;
}

Axes Node::integers(StringRef attribute, ArrayRef<int64_t> otherwise) {
  const auto *found = find(attribute, Kind::Ints);
  return Axes(found ? ArrayRef(found->integers) : otherwise);
}

Tensor Node::tensor(StringRef name) {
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
    case Kind::Tensor: {
      Expected<Literal> literal = model.load(given.tensor, f32.getContext());
      return literal ? graph.constant(*literal)
                     : graph.fail("attribute '{}': {}", name,
                                  llvm::toString(literal.takeError()));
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
