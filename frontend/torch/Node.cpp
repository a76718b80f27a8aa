#include "frontend/torch/Scope.h"

#include "llvm/ADT/StringExtras.h"

namespace kerf::torch {
namespace {

/// How much say an operand has in the type of a result.
struct Promotion {
  enum Rank : uint8_t { PythonNumber, Scalar, WithAxes };
  Type type;
  Rank rank;

  /// Bool, integer or float.
  int category() const { return type.isFloat() ? 2 : !type.isInteger(1); }
};

Promotion promotionOf(const Item &item, Builder types) {
  if (item.tensor)
    return {item.tensor.elementType(),
            item.tensor.rank() > 0 ? Promotion::WithAxes : Promotion::Scalar};
  Number::Kind kind = item.number.value_or(Number()).kind;
  return {kind == Number::Kind::Real    ? Type(types.getF32Type())
          : kind == Number::Kind::Truth ? types.getI1Type()
                                        : types.getI64Type(),
          Promotion::PythonNumber};
}

/// As torch.result_type.
Type commonType(Promotion a, Promotion b, Builder types) {
  if (a.category() != b.category())
    return a.category() > b.category() ? a.type : b.type;
  if (a.rank != b.rank || a.type == b.type)
    return a.rank > b.rank ? a.type : b.type;
  if (byteWidthOf(a.type) < byteWidthOf(b.type))
    std::swap(a, b);
  if (a.type.isFloat())
    return isNarrowFloat(a.type) ? types.getF32Type() : a.type;
  // A signed type must be wider than an unsigned one to hold it.
  if (isUnsigned(a.type) == isUnsigned(b.type) ||
      (!isUnsigned(a.type) && byteWidthOf(a.type) > byteWidthOf(b.type)))
    return a.type;
  return types.getIntegerType(std::min<unsigned>(16 * byteWidthOf(a.type), 64));
}

} // namespace

Node::Node(Scope &scope, const Call &call, std::vector<Item> arguments)
    : graph(scope.session.graph), scope(scope), call(call),
      arguments(std::move(arguments)), isRead(this->arguments.size()) {}

//===- Results ------------------------------------------------------------===//

bool Node::isUsed(size_t result) const {
  return result < resultCount() && scope.isUsed(call.outputs[result].text);
}

const TensorMeta *Node::meta(size_t result) const {
  return result < resultCount() ? scope.source.metaOf(call.outputs[result].text)
                                : nullptr;
}

Type Node::type(size_t result) {
  return meta(result)
             ? scope.elementTypeOf(*meta(result))
             : graph.fail("result {} must be a tensor", result).elementType();
}

Type Node::computeType() {
  return isNarrowFloat(type()) ? graph.ops.getF32Type() : type();
}

Shape Node::shape(size_t result) {
  type(result);
  return meta(result) ? scope.shapeOf(*meta(result)) : Shape();
}

//===- Tensors ------------------------------------------------------------===//

std::string Node::nameOf(Key key) const {
  return key.position < 0 ? formatText("argument '{}'", key.name)
                          : formatText("argument {}", key.position);
}

const Item &Node::item(Key key) {
  static const Item none;
  for (auto [position, input] : llvm::enumerate(call.inputs))
    if (key.position < 0 ? input.name == key.name
                         : position == size_t(key.position)) {
      isRead.set(position);
      return arguments[position];
    }
  return none;
}

ArrayRef<Item> Node::items() {
  isRead.set();
  return arguments;
}

Tensor Node::tensor(Key key) {
  Tensor x = item(key).tensor;
  return x ? x : graph.fail("{} must be a tensor", nameOf(key));
}

Tensor Node::as(Key key, Type type) {
  const std::optional<Number> &number = item(key).number;
  return number ? number->as(graph, type) : convert(tensor(key), type);
}

Tensor Node::operand(Key key, std::optional<double> otherwise) {
  return has(key)    ? (*this)[key]
         : otherwise ? graph.fill(computeType(), {}, *otherwise)
                     : Tensor();
}

Tensors Node::tensors(Key key, bool allowsNone) {
  Tensors all;
  for (const Item &part : item(key).list.value_or(std::vector<Item>()))
    all.push_back(part.tensor || (allowsNone && part.isNone())
                      ? part.tensor
                      : graph.fail("{} must hold tensors", nameOf(key)));
  if (all.empty())
    all.push_back(graph.fail("{} must be a list of tensors", nameOf(key)));
  return all;
}

std::pair<Tensor, Tensor> Node::promoted(Key first, Key second) {
  Type type = commonType(promotionOf(item(first), graph.ops),
                         promotionOf(item(second), graph.ops), graph.ops);
  return {as(first, type), as(second, type)};
}

//===- Numbers and text ---------------------------------------------------===//

const Number *Node::number(const Item &item, Key key) {
  if (!item.number)
    graph.fail("{} must be a number", nameOf(key));
  return item.number ? &*item.number : nullptr;
}

SymInt Node::size(Key key, std::optional<SymInt> otherwise) {
  if (otherwise && !has(key))
    return *otherwise;
  Shape all = sizes(key);
  if (all.size() != 1)
    graph.fail("{} must be one integer", nameOf(key));
  return all.empty() ? 0 : all.front();
}

Shape Node::sizes(Key key) {
  const Item &given = item(key);
  Shape all;
  for (const Item &part : given.list ? ArrayRef(*given.list) : given) {
    const Number *value = number(part, key);
    if (value && value->isReal())
      graph.fail("{} must be whole", nameOf(key));
    all.push_back(graph.failed() ? 0 : value->value);
  }
  return all;
}

int64_t Node::integer(Key key, std::optional<int64_t> otherwise) {
  SymInt value = size(key, otherwise);
  if (!value.isConstant())
    graph.fail("{} is {}, but must be constant", nameOf(key), value);
  return value.constant().value_or(0);
}

double Node::real(Key key, std::optional<double> otherwise) {
  if (otherwise && !has(key))
    return *otherwise;
  const Number *value = number(item(key), key);
  if (value && !value->constant())
    graph.fail("{} must be constant", nameOf(key));
  return graph.failed() ? 0 : *value->constant();
}

Axes Node::integers(Key key, ArrayRef<int64_t> otherwise) {
  if (!has(key))
    return Axes(otherwise);
  Shape all = sizes(key);
  if (!isStatic(all))
    graph.fail("{} is {}, but must be constant", nameOf(key), toString(all));
  return llvm::map_to_vector<4>(all, std::mem_fn(&SymInt::constantTerm));
}

Axes Node::perAxis(Key key, size_t count, ArrayRef<int64_t> otherwise) {
  Axes values = integers(key);
  if (values.empty())
    values.assign(otherwise);
  if (values.size() == 1)
    values.resize(count, int64_t(values[0]));
  if (values.size() != count || llvm::any_of(values, [](int64_t value) {
        return value < 0 || value > maxLateSize;
      }))
    graph.fail("{} is [{}], but must be {} sizes", nameOf(key),
               joinText(values), count);
  return graph.failed() ? Axes(count, 1) : values;
}

StringRef Node::choice(Key key, ArrayRef<StringRef> known) {
  StringRef given = has(key) ? item(key).text.value_or("?") : known.front();
  if (!llvm::is_contained(known, given))
    graph.fail("{} is '{}', but must be one of {}", nameOf(key), given,
               joinText(known));
  return given;
}

//===- The rest -----------------------------------------------------------===//

void Node::ignore(std::initializer_list<Key> keys) {
  for (Key key : keys)
    item(key);
}

void Node::checkAllArgumentsRead() {
  // The result's type says all that these do.
  ignore({"dtype", "out_dtype", "keepdim", "layout", "device", "pin_memory",
          "memory_format", "non_blocking"});
  for (auto [position, input] : llvm::enumerate(call.inputs))
    if (!isRead[position] && !arguments[position].isNone())
      graph.fail("argument '{}' is not supported", input.name);
}

void Node::check(Tensor holds, StringRef purpose) {
  Tensor all = reduce(Combiner::Min, flatten(holds), 0);
  graph.require(Relation::Equal, readSize(all ^ 1, 0, 1), 0,
                formatText("{}, so the count of failures", purpose));
}

Item Node::viewOf(const Item &source, View view) {
  if (source.isComplex()) {
    view.shape.push_back(2);
    if (view.map)
      view.map = [map = view.map](const Index &index) {
        return join(map(Index(ArrayRef(index).drop_back())), index.back());
      };
  }
  return scope.viewOf(source, std::move(view));
}

void OperatorTable::add(StringRef names, const Entry &entry) {
  for (StringRef name : llvm::split(names, ' ')) {
    auto [space, rest] = name.contains("::")
                             ? name.split("::")
                             : std::pair(StringRef("aten"), name);
    [[maybe_unused]] bool isNew =
        entries.try_emplace(formatText("{}.{}", space, rest), entry).second;
    assert(isNew && "an operator has one entry");
  }
}

const OperatorTable::Entry *OperatorTable::find(StringRef name) const {
  auto found = entries.find(name);
  return found == entries.end() ? nullptr : &found->second;
}

} // namespace kerf::torch
