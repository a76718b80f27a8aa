#include "frontend/torch/Inputs.h"

#include "frontend/torch/Structure.h"
#include "ir/evaluate/Evaluator.h"

namespace kerf::torch {
namespace {

/// PyTorch traces as if each dynamic size were at least 2, and then lets the
/// program run at 0 and 1. So does Kerf.
Range rangeOf(const Program &program, const std::string &formula) {
  auto found = program.ranges.find(formula);
  Range range = found == program.ranges.end() ? Range() : found->second;
  if (range.min == 2 &&
      !llvm::is_contained(program.extras.chosenRanges, formula))
    range.min = 0;
  return range;
}

std::string nameOf(const Program &program, StringRef symbol) {
  auto named = program.extras.dimensionNames.find(symbol.str());
  return named == program.extras.dimensionNames.end() ? symbol.str()
                                                      : named->second;
}

/// Each extent of an input is a dimension. One that the program writes as a
/// formula gets a dimension of its own, which must then equal that formula.
class Dimensions {
public:
  Dimensions(const Program &program, Interface &interface, Scope &scope)
      : program(program), interface(interface), scope(scope),
        graph(scope.session.graph), named(graph) {
    for (StringRef formula : llvm::make_first_range(program.ranges))
      if (StringRef symbol = loneSymbolOf(formula); !symbol.empty()) {
        named.bind(symbol,
                   Number::integer(SymInt::dimension(nameOf(program, symbol))));
        symbolsByName[nameOf(program, symbol)] = symbol;
      }
  }

  SymInt extentOf(const Size &size, StringRef input, size_t axis) {
    if (size.formula.empty())
      return *size.example;
    StringRef symbol = loneSymbolOf(size.formula);
    if (symbol.empty())
      return derivedExtent(size, input, axis);
    Range range = rangeOf(program, symbol.str());
    int64_t least = std::clamp<int64_t>(range.min.value_or(0), 0, INT32_MAX);
    SymInt extent = interface.dimension(
        nameOf(program, symbol), axis,
        {least,
         std::clamp<int64_t>(range.max.value_or(INT32_MAX), least, INT32_MAX)});
    scope.symbols.bind(symbol, Number::integer(extent));
    return extent;
  }

  /// Binds each symbol that is known only from a multiple of it.
  void solveDerived() {
    for (const auto &[formula, extent] : derived) {
      ArrayRef<SymInt::Term> terms = formula.terms();
      if (terms.size() != 1 || terms[0].factors.size() != 1 ||
          terms[0].coefficient < 1)
        continue;
      StringRef symbol = symbolsByName.lookup(terms[0].factors[0]->name);
      if (!symbol.empty() && !scope.symbols.find(symbol))
        scope.symbols.bind(
            symbol, Number::integer(floorDiv(extent - formula.constantTerm(),
                                             terms[0].coefficient)));
    }
  }

private:
  SymInt derivedExtent(const Size &size, StringRef input, size_t axis) {
    // Floating point would need a late dimension, which no input can have.
    bool isPlain = !StringRef(size.formula).contains("Float") &&
                   !StringRef(size.formula).contains("Div");
    std::optional<Number> formula =
        isPlain ? llvm::expectedToOptional(named.evaluate(size.formula))
                : std::nullopt;
    SymInt extent =
        interface.dimension(formula ? formatText("{}", formula->value)
                                    : formatText("{}_{}", input, axis),
                            axis);
    if (formula)
      derived.emplace_back(formula->value, extent);
    return extent;
  }

  const Program &program;
  Interface &interface;
  Scope &scope;
  GraphBuilder &graph;
  /// Each symbol as a stand-in with the user's name.
  Symbols named;
  llvm::StringMap<StringRef> symbolsByName;
  /// A formula of those, and the dimension that is its value.
  SmallVector<std::pair<SymInt, SymInt>> derived;
};

Expected<Item> declareInput(const Argument &input, Dimensions &dimensions,
                            Interface &interface, Scope &scope) {
  GraphBuilder &graph = scope.session.graph;
  if (input.kind == Argument::Kind::Symbolic) {
    KERF_TRY(Tensor scalar,
             interface.input(input.text,
                             TensorType::get(graph.ops.getI64Type(), {})));
    return Item(Number::integer(readSize(scalar)));
  }
  const TensorMeta *meta = scope.source.metaOf(input.text);
  if (!meta)
    return makeError("the program does not give its type");
  Shape shape;
  for (auto [axis, size] : llvm::enumerate(meta->sizes))
    shape.push_back(dimensions.extentOf(size, input.text, axis));
  shape.append(meta->isComplex(), 2);
  Type element = scope.elementTypeOf(*meta);
  KERF_CHECK(graph.takeError());
  KERF_TRY(Tensor tensor,
           interface.input(input.text, TensorType::get(element, shape)));
  return Item(tensor);
}

/// Binds what guards may say of `input`, if they call it `path`.
void bindSources(StringRef path, const Argument &input, Scope &scope) {
  const TensorMeta *meta = scope.source.metaOf(input.text);
  auto bind = [&](const std::string &property, const Size &size) {
    if (std::optional<Number> value =
            size.formula.empty() ? Number::integer(*size.example)
                                 : llvm::expectedToOptional(
                                       scope.symbols.evaluate(size.formula)))
      scope.symbols.bindSource(formatText("{}.{}", path, property), *value);
  };
  if (auto number = scope.source.numbers.find(input.text);
      number != scope.source.numbers.end())
    bind("", {number->second});
  if (!meta)
    return;
  bind("storage_offset", meta->offset);
  for (auto [axis, size] : llvm::enumerate(meta->sizes))
    bind(formatText("size.{}", axis), size);
  for (auto [axis, stride] : llvm::enumerate(meta->strides))
    bind(formatText("stride.{}", axis), stride);
}

Expected<Tensor> constantOf(const Weight &weight, Interface &interface,
                            Scope &scope) {
  GraphBuilder &graph = scope.session.graph;
  const TensorMeta &meta = weight.meta;
  Type element = scope.elementTypeOf(meta);
  if (llvm::any_of(llvm::concat<const Size>(meta.sizes, meta.strides,
                                            ArrayRef(meta.offset)),
                   [&](const Size &size) {
                     return !size.formula.empty() || *size.example < 0 ||
                            *size.example > 1LL << 48;
                   }))
    return makeError("its sizes and strides must be constants from 0 to 2^48");
  Shape shape = scope.shapeOf(meta), strides;
  KERF_CHECK(graph.takeError());
  int64_t parts = meta.isComplex() ? 2 : 1, offset = *meta.offset.example;
  int64_t stored = std::ssize(weight.bytes) / byteWidthOf(element) / parts;
  auto reach = double(offset + 1);
  for (auto [size, stride] : llvm::zip(meta.sizes, meta.strides)) {
    strides.push_back(*stride.example * parts);
    reach += double(*size.example - 1) * double(*stride.example);
  }
  shape.append(meta.isComplex(), 2);
  strides.append(meta.isComplex(), 1);
  if (numElements(shape) == 0)
    return graph.fill(element, shape, 0.0);
  if (reach > double(stored))
    return makeError("it needs {} elements, but the archive has {}", reach,
                     stored);

  interface.budget.credit(stored * parts);
  auto borrow = [&](ArrayRef<SymInt> extents) {
    return graph.constant(Literal::borrow(
        element,
        llvm::map_to_vector(extents, std::mem_fn(&SymInt::constantTerm)),
        weight.bytes.data() + offset * parts * byteWidthOf(element)));
  };
  if (std::optional<Axes> order = scope.layoutOf(meta).denseOrder()) {
    order->append(meta.isComplex(), std::ssize(*order));
    return transpose(borrow(select(shape, *order)), inversePermutation(*order));
  }
  SymInt count = (int64_t(reach) - offset) * parts;
  return stridedView(graph, count, 0, shape, strides, 0).of(borrow(count));
}

/// A change to one would have to show in the other.
Error checkOwnsMemory(const Weight &weight, const Program &program,
                      Scope &scope) {
  for (const auto &[input, other] : program.weights)
    if (&other != &weight && scope.isUsed(input) && !weight.bytes.empty() &&
        other.bytes.data() == weight.bytes.data())
      return makeError(
          "the module changes it, but it shares its memory with '{}'",
          other.name);
  return Error::success();
}

} // namespace

Error addInputs(const Program &program, ArrayRef<Argument> inputs,
                Interface &interface, Scope &scope) {
  GraphBuilder &graph = scope.session.graph;
  auto subject = [](const Argument &input) {
    return formatText("input '{}'", input.text);
  };
  Dimensions dimensions(program, interface, scope);
  std::vector<Item> items(inputs.size());
  for (auto [input, item] : llvm::zip(inputs, items))
    KERF_CHECK(within(
        subject(input),
        declareInput(input, dimensions, interface, scope).moveInto(item)));
  // A constant has taken the place of its dimensions, unless another input has
  // them.
  for (auto [input, item] : llvm::zip(inputs, items))
    if (const TensorMeta *meta = scope.source.metaOf(input.text);
        meta && item.tensor)
      for (auto [size, extent] : llvm::zip(meta->sizes, item.tensor.shape()))
        if (StringRef symbol = loneSymbolOf(size.formula);
            !symbol.empty() && extent.isConstant())
          scope.symbols.bind(symbol, Number::integer(extent));
  for (auto [input, item] : llvm::zip(inputs, items))
    if (item.number)
      scope.define(input.text, item);
  dimensions.solveDerived();
  for (auto [input, item] : llvm::zip(inputs, items)) {
    graph.location = NameLoc::get(graph.ops.getStringAttr(input.text));
    scope.define(input.text, item);
    KERF_CHECK(within(subject(input), graph.takeError()));
  }

  graph.location = graph.ops.getUnknownLoc();
  for (const std::string &formula : llvm::make_first_range(program.ranges)) {
    // Those that depend on data are not bound yet. The graph asserts theirs.
    std::optional<Number> value =
        llvm::expectedToOptional(scope.symbols.evaluate(formula));
    auto [least, most] = rangeOf(program, formula);
    std::string purpose = formatText(
        "the range that {} was exported for",
        loneSymbolOf(formula).empty() ? "a size" : nameOf(program, formula));
    if (value && least)
      graph.require(Relation::Ordered, *least, value->value, purpose);
    if (value && most)
      graph.require(Relation::Ordered, value->value, *most, purpose);
  }
  return graph.takeError();
}

Error addGuards(const Program &program, Scope &scope, bool hasAllInputs) {
  constexpr size_t lengthShown = 120;
  GraphBuilder &graph = scope.session.graph;
  for (auto [input, path] : llvm::zip(program.inputs, inputPaths(program)))
    bindSources(path, input, scope);
  for (auto [position, input] : llvm::enumerate(program.inputs))
    for (const std::string &path :
         {input.text, formatText("flat_args.{}", position)})
      bindSources(path, input, scope);
  for (StringRef guard : program.guards) {
    Expected<Number> truth = scope.symbols.evaluate(guard);
    if (truth)
      require(graph, *truth,
              formatText("the export's guard `{}{}`",
                         guard.take_front(lengthShown),
                         guard.size() > lengthShown ? "..." : ""));
    else if (hasAllInputs)
      return within("a guard cannot be checked", truth.takeError());
    else
      llvm::consumeError(truth.takeError());
  }
  return graph.takeError();
}

Expected<std::vector<HeldWeight>> addWeights(const Program &program,
                                             const llvm::StringSet<> &changed,
                                             Interface &interface,
                                             Scope &scope) {
  GraphBuilder &graph = scope.session.graph;
  std::vector<HeldWeight> held;
  for (const Argument &input : program.graph.inputs) {
    auto found = program.weights.find(input.text);
    bool isChanged = changed.contains(input.text);
    if (found == program.weights.end() ||
        !(isChanged || scope.isUsed(input.text)))
      continue;
    const Weight &weight = found->second;
    std::string subject = formatText("weight '{}'", weight.name);
    Tensor value;
    KERF_CHECK(
        within(subject, constantOf(weight, interface, scope).moveInto(value)));
    KERF_CHECK(within(subject, graph.takeError()));
    if (isChanged) {
      KERF_CHECK(within(subject, checkOwnsMemory(weight, program, scope)));
      KERF_TRY(Literal initial, Evaluator().evaluate(value.value()));
      // The module's own name may be an input's.
      std::string name = llvm::any_of(program.inputs,
                                      [&](const Argument &other) {
                                        return other.text == weight.name;
                                      })
                             ? input.text
                             : weight.name;
      value = graph(interface.argument(name, value.type()));
      held.push_back(
          {&input, name, cast<BlockArgument>(value.value()), initial});
    }
    scope.define(input.text, value);
    KERF_CHECK(within(subject, graph.takeError()));
  }
  return held;
}

} // namespace kerf::torch
