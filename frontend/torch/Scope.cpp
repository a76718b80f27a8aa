#include "frontend/torch/Scope.h"

#include "frontend/torch/Lookup.h"

#include "llvm/Support/SaveAndRestore.h"

namespace kerf::torch {

using Kind = Argument::Kind;

static constexpr StringLiteral declaredShape = "the shape that PyTorch traced";

Scope::Scope(Session &session, const Graph &source, const Scope *parent)
    : session(session), source(source),
      symbols(session.graph, parent ? &parent->symbols : nullptr),
      graph(session.graph) {
  auto mark = [&](const Argument &value) { markUsed(value.text); };
  for (const Call &call : source.calls)
    for (const NamedArgument &input : call.inputs)
      forEachValue(input.value, mark);
  for (const Argument &output : source.outputs)
    forEachValue(output, mark);
}

//===- Declared types -----------------------------------------------------===//

Type Scope::elementTypeOf(const TensorMeta &meta) {
  StringRef name = meta.dtype == "complex64"    ? "float32"
                   : meta.dtype == "complex128" ? "float64"
                                                : StringRef(meta.dtype);
  Type type = elementTypeNamed(name, graph.ops.getContext());
  if (meta.isSparse)
    return graph.fail("sparse tensors are not supported").elementType();
  return type ? type
              : graph.fail("tensors of {} are not supported", name)
                    .elementType();
}

SymInt Scope::sizeOf(const Size &size) {
  if (size.formula.empty())
    return *size.example;
  Expected<Number> value = symbols.evaluate(size.formula);
  if (!value)
    graph.fail("a size is not known: {}", llvm::toString(value.takeError()));
  return graph.failed() ? 1 : apply(graph, "floor", *value)->value;
}

Shape Scope::shapeOf(const TensorMeta &meta) {
  Shape shape;
  for (const Size &size : meta.sizes)
    graph.require(Relation::Ordered, 0, shape.emplace_back(sizeOf(size)),
                  declaredShape);
  if (Error error = checkExtents(shape))
    graph.fail("{}", llvm::toString(std::move(error)));
  return graph.failed() ? Shape(shape.size(), 1) : shape;
}

Layout Scope::layoutOf(const TensorMeta &meta) {
  // Large enough to leave no extent at 1 that need not be.
  constexpr int64_t anySize = 1024;
  return {meta, [&](const Size &size) {
            if (size.formula.empty())
              return *size.example;
            std::optional<Number> value =
                llvm::expectedToOptional(symbols.evaluate(size.formula));
            return value ? value->value.evaluate(
                               [](const Atom &) { return anySize; })
                         : anySize;
          }};
}

/// Later nodes were traced for the declared extents, so the library checks that
/// they are the true ones wherever that is not proven.
Shape Scope::conformingShape(ArrayRef<SymInt> found, const TensorMeta &meta) {
  Shape shape(found);
  for (auto [extent, size] : llvm::zip(shape, meta.sizes)) {
    if (!size.formula.empty() &&
        !symbols.match(size.formula, Number::integer(extent)))
      continue;
    SymInt declared = sizeOf(size);
    graph.require(Relation::Equal, extent, declared, declaredShape);
    extent = declared;
  }
  return shape;
}

Item Scope::conform(Item item, const TensorMeta &meta) {
  Type type = elementTypeOf(meta);
  if (Tensor x = item.tensor; x.elementType() != type)
    item = isNarrowFloat(type) && x.elementType().isF32() ? relabel(x, type)
                                                          : convert(x, type);
  auto change = [&](View view) {
    item = item.alias ? viewOf(item, view) : view.of(item.tensor);
  };
  if (item.tensor.rank() != std::ssize(meta.sizes) + meta.isComplex())
    change({join(shapeOf(meta), Shape(meta.isComplex(), 2))});
  if (meta.isComplex() && item.tensor.extent(-1) != 2)
    graph.fail("{} does not hold complex numbers",
               toString(item.tensor.type()));
  if (Shape shape = conformingShape(item.tensor.shape(), meta);
      ArrayRef(shape) != item.tensor.shape())
    change({shape, [](const Index &index) { return index; }});
  if (!item.alias)
    item.alias = &session.aliases.emplace_back(item.tensor, &meta);
  item.meta = &meta;
  return item;
}

//===- Values -------------------------------------------------------------===//

void Scope::defineNumber(StringRef name, const Number &value) {
  auto formula = source.numbers.find(std::string_view(name));
  if (formula == source.numbers.end())
    return;
  // A truth is written as an integer that equals 1.
  StringRef text = formula->second;
  if (value.kind == Number::Kind::Truth && text.consume_front("Equality(") &&
      text.consume_back(", Integer(1))"))
    symbols.match(text, Number::integer(value.value));
  std::optional<Number> declared = symbols.match(formula->second, value);
  if (declared && !declared->isReal() && !value.isReal())
    graph.require(Relation::Equal, value.value, declared->value,
                  "the number that PyTorch traced");
}

void Scope::define(StringRef name, Item item) {
  const TensorMeta *meta = source.metaOf(name);
  if (item.number)
    defineNumber(name, *item.number);
  else if (item.tensor && meta)
    values[name] = conform(std::move(item), *meta);
}

Item Scope::viewOf(const Item &source, View view) {
  if (!source.alias || graph.failed())
    return graph.fail("only a tensor can be viewed");
  Alias &alias = session.aliases.emplace_back(*source.alias, std::move(view));
  Item item(alias.read());
  item.alias = &alias;
  return item;
}

Item Scope::resolve(const Argument &argument) {
  Item item;
  switch (argument.kind) {
  case Kind::None:
    break;
  case Kind::Tensor:
    if (!values.contains(argument.text))
      return graph.fail("nothing in the graph produces '{}'", argument.text);
    item = values.at(argument.text);
    item.tensor = item.alias->read();
    break;
  case Kind::Symbolic: {
    auto formula = source.numbers.find(std::string_view(argument.text));
    Expected<Number> value = symbols.evaluate(
        formula == source.numbers.end() ? argument.text : formula->second);
    if (!value)
      return graph.fail("'{}' is not known: {}", argument.text,
                        llvm::toString(value.takeError()));
    return *value;
  }
  case Kind::Truth:
    return Number::truth(argument.integer);
  case Kind::Integer:
    return Number::integer(argument.integer);
  case Kind::Real:
    return Number::real(graph, argument.real);
  case Kind::Text:
    item.text = argument.text;
    break;
  case Kind::List:
    item.list.emplace();
    for (const Argument &part : argument.items)
      item.list->push_back(resolve(part));
    break;
  case Kind::Subgraph:
    item.subgraph = argument.subgraph.get();
    break;
  case Kind::Other:
    item.isOpaque = true;
  }
  return item;
}

//===- Nodes --------------------------------------------------------------===//

Outputs Scope::evaluate(const Call &call) {
  std::vector<Item> arguments;
  arguments.reserve(call.inputs.size());
  for (const NamedArgument &input : call.inputs)
    arguments.push_back(resolve(input.value));
  if (graph.failed())
    return {};
  Operator found = findOperator(call, source);
  Node node(*this, call, std::move(arguments));
  Outputs outputs = (*found.entry)(node);
  node.checkAllArgumentsRead();
  if (found.copies)
    for (Item &output : outputs)
      output.alias = nullptr;
  if (!found.isInPlace || graph.failed())
    return outputs;

  Item self = node.item(0);
  if (!self.alias || outputs.empty() || !outputs[0].tensor)
    return graph.fail("only a tensor can be changed in place");
  Tensor contents = broadcastTo(conform(outputs[0].tensor, *self.meta).tensor,
                                self.tensor.shape());
  if (!graph.failed())
    self.alias->write(self.tensor = contents);
  return self;
}

Error Scope::add(const Call &call) {
  if (++session.nodeCount > limits::maxNodes)
    return makeError("the program has more than {} nodes", limits::maxNodes);
  if (isSizeArithmetic(call.target))
    return Error::success();
  llvm::SaveAndRestore location(
      graph.location,
      Location(NameLoc::get(graph.ops.getStringAttr(call.name))));
  Outputs outputs = evaluate(call);
  outputs.resize(call.outputs.size());
  for (auto [position, declared, output] :
       llvm::enumerate(call.outputs, outputs)) {
    if (output.isNone() && declared.isValue() && isUsed(declared.text))
      graph.fail("result {} is not supported", position);
    if (!graph.failed())
      define(declared.text, output);
  }
  return within(formatText("node '{}' ({})", call.name, call.target),
                graph.takeError());
}

Outputs Scope::call(const Item &subgraph, ArrayRef<Item> arguments) {
  if (!subgraph.subgraph ||
      subgraph.subgraph->inputs.size() != arguments.size())
    graph.fail("wanted a graph of {} inputs", arguments.size());
  if (graph.failed())
    return {};
  // Loops within loops would build even an empty body without end.
  if (++session.nodeCount > limits::maxNodes)
    return graph.fail("the program has more than {} nodes", limits::maxNodes);
  Scope inner(session, *subgraph.subgraph, this);
  for (auto [input, argument] : llvm::zip(inner.source.inputs, arguments))
    inner.define(input.text, argument);
  for (const Call &call : inner.source.calls)
    if (Error error = graph.failed() ? Error::success() : inner.add(call))
      graph.fail("{}", llvm::toString(std::move(error)));
  Outputs outputs;
  for (const Argument &output : inner.source.outputs)
    outputs.push_back(inner.resolve(output));
  return graph.failed() ? Outputs() : outputs;
}

} // namespace kerf::torch
