// Reads a model of one operator from text, such as
//
//     op:Conv(x: [N,64,56,56], w: float32[128,64,3,3], strides=[2,2],
//     auto_pad=VALID)

#include "frontend/onnx/Onnx.h"

#include "llvm/ADT/StringExtras.h"

namespace kerf::onnx {
namespace {

class OperatorParser {
public:
  explicit OperatorParser(Model &model)
      : model(model), rest(model.own(model.path)) {}

  Error parse() {
    rest.consume_front(operatorPrefix);
    node.opType = word();
    if (node.opType.empty() || !take("("))
      return expected("an operator's name and '('");
    do {
      KERF_CHECK(argument());
    } while (take(","));
    if (!take(")") || !rest.trim().empty())
      return expected("',', or ')' and the end");
    node.outputs = {"y"};
    model.graph.outputs = {{"y"}};
    model.graph.nodes = {node};
    return Error::success();
  }

private:
  bool take(StringRef token) {
    return (rest = rest.ltrim()).consume_front(token);
  }
  StringRef word() {
    StringRef found = (rest = rest.ltrim()).take_while([](char c) {
      return llvm::isAlnum(c) || StringRef("_.+-").contains(c);
    });
    rest = rest.drop_front(found.size());
    return found;
  }
  Error expected(StringRef what) {
    return makeError("wanted {}, but found '{}'", what, rest);
  }

  /// What follows a '['.
  Expected<SmallVector<StringRef>> list() {
    SmallVector<StringRef> words;
    while (!take("]")) {
      if ((!words.empty() && !take(",")) || words.emplace_back(word()).empty())
        return expected("a list such as [1,2]");
    }
    return words;
  }

  Error argument() {
    StringRef name = word();
    if (!name.empty() && take(":"))
      return input(name);
    return !name.empty() && take("=")
               ? attribute(name)
               : expected("INPUT: [SHAPE] or ATTRIBUTE=VALUE");
  }

  Error input(StringRef name) {
    constexpr int64_t float32 = 1, lastType = 16;
    StringRef type = word();
    ValueInfo info{name, float32, std::vector<Dimension>()};
    while (!type.empty() && dataTypeName(info.dataType) != type)
      if (++info.dataType > lastType)
        return makeError(
            "unknown type '{}'; wanted one such as float32 or int8", type);
    if (!take("["))
      return expected("a shape such as [N,64]");
    KERF_TRY(SmallVector<StringRef> extents, list());
    for (StringRef extent : extents) {
      Dimension &dimension = info.shape->emplace_back();
      if (llvm::isAlpha(extent.front()))
        dimension.name = extent;
      else if (!llvm::to_integer(extent, dimension.size, 10) ||
               dimension.size < 0)
        return makeError("an extent is '{}', but must be a size or a name",
                         extent);
    }
    node.inputs.push_back(name);
    model.graph.inputs.push_back(info);
    return Error::success();
  }

  Error attribute(StringRef name) {
    bool isList = take("[");
    KERF_TRY(SmallVector<StringRef> values,
             isList ? list() : SmallVector<StringRef>{word()});
    Attribute &read = node.attributes.emplace_back(Attribute{name});
    for (StringRef value : values) {
      if (int64_t integer = 0; llvm::to_integer(value, integer, 10))
        read.integers.push_back(integer);
      if (double real = 0; llvm::to_float(value, real))
        read.reals.push_back(real);
      read.texts.push_back(value);
    }
    read.kind = read.integers.size() == values.size() ? Attribute::Int
                : read.reals.size() == values.size()  ? Attribute::Float
                                                      : Attribute::String;
    if (isList)
      read.kind = read.kind == Attribute::Int     ? Attribute::Ints
                  : read.kind == Attribute::Float ? Attribute::Floats
                                                  : Attribute::Strings;
    return Error::success();
  }

  Model &model;
  StringRef rest;
  Node node;
};

} // namespace

Expected<Model> Model::ofOneOperator(StringRef text) {
  Model model;
  model.path = text;
  model.opset = 23;
  KERF_CHECK(within(text, OperatorParser(model).parse()));
  return model;
}

} // namespace kerf::onnx
