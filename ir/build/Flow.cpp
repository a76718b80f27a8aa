// The builder's branches, loops and late sizes.

#include "ir/build/Builder.h"

#include "ir/Constants.h"
#include "runtime/Random.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

namespace kerf {

/// While one lives, the builder adds to a new function. What that uses from
/// outside becomes an argument, unless it is constant.
class Callee {
public:
  explicit Callee(GraphBuilder &graph)
      : graph(graph), outer(std::exchange(graph.callee, this)),
        guard(graph.ops) {
    auto module =
        graph.ops.getBlock()->getParentOp()->getParentOfType<ModuleOp>();
    graph.ops.setInsertionPointToEnd(module.getBody());
    function = func::FuncOp::create(
        graph.ops, graph.location,
        formatText("part{}", module.getBody()->getOperations().size()),
        graph.ops.getFunctionType({}, {}));
    function.setPrivate();
    graph.ops.setInsertionPointToEnd(function.addEntryBlock());
  }
  ~Callee() { graph.callee = outer; }

  Tensor addArgument(TensorType type) {
    return graph(function.front().addArgument(type, graph.location));
  }

  /// `value`, as this function sees it.
  Value bringIn(Value value) {
    if (value.getParentBlock() == &function.front())
      return value;
    if (!inside.contains(value) && !cloneIfCheap(value)) {
      inside.map(value, addArgument(typeOf(value)).value());
      captured.push_back(outer ? outer->bringIn(value) : value);
    }
    return inside.lookup(value);
  }

  void finish(ArrayRef<Tensor> results) {
    auto values = llvm::map_to_vector(
        results, [&](Tensor x) { return bringIn(x.value()); });
    func::ReturnOp::create(graph.ops, graph.location, values);
    function.setType(graph.ops.getFunctionType(
        function.front().getArgumentTypes(), ValueRange(values)));
  }

  func::FuncOp function;
  SmallVector<Value> captured; // As the caller sees them.

private:
  /// Copies what follows from constants and sizes alone, so that it still
  /// folds.
  bool cloneIfCheap(Value value) {
    Operation *root = value.getDefiningOp();
    if (!hasTrait<IsFormula>(root) && !WeightAnalysis().isConstant(value))
      return false;
    llvm::SetVector<Operation *> needed;
    needed.insert(root);
    for (size_t next = 0; next < needed.size(); ++next)
      for (Value operand : tensorOperands(needed[next]))
        if (!inside.contains(operand))
          needed.insert(operand.getDefiningOp());
    SmallVector<Operation *> order(needed.getArrayRef());
    llvm::sort(order, [](Operation *a, Operation *b) {
      return a->isBeforeInBlock(b);
    });
    OpBuilder front = OpBuilder::atBlockBegin(&function.front());
    if (lastClone)
      front.setInsertionPointAfter(lastClone);
    for (Operation *op : order) {
      lastClone = front.clone(*op, inside);
      bindLateSizes(lastClone);
    }
    return true;
  }

  GraphBuilder &graph;
  Callee *outer;
  OpBuilder::InsertionGuard guard;
  IRMapping inside;
  Operation *lastClone = nullptr;
};

Value GraphBuilder::bringIn(Value value) {
  return callee ? callee->bringIn(value) : value;
}

SymInt GraphBuilder::lateDimension(DimensionRange range) {
  return SymInt::dimension(formatText("{}{}", lateMark, lateCount++), range);
}

namespace {

/// What an extent is scheduled for, if nothing tells.
constexpr int64_t typicalLateSize = 32;

SymInt lateExtent(GraphBuilder &graph, const SymInt &a, const SymInt &b) {
  int64_t typical =
      std::clamp<int64_t>(std::max(a.typical(), b.typical()), 1, maxLateSize);
  return graph.lateDimension({0, typical, maxLateSize});
}

bool areAlike(GraphBuilder &graph, StringRef what, TypeRange a, TypeRange b) {
  if (a.size() != b.size())
    graph.fail("{} are {} values and {}", what, a.size(), b.size());
  for (auto [first, second] : llvm::zip(a, b)) {
    auto x = cast<TensorType>(first), y = cast<TensorType>(second);
    if (x.getElementType() != y.getElementType() || x.getRank() != y.getRank())
      graph.fail("{} are {} and {}, but must have one type and rank", what,
                 toString(x), toString(y));
  }
  return !graph.failed();
}

SmallVector<Type> typesOf(ArrayRef<Tensor> tensors) {
  return llvm::map_to_vector(tensors,
                             [](Tensor x) -> Type { return x.type(); });
}

Tensors resultsOf(GraphBuilder &graph, Operation *op) {
  return llvm::map_to_vector<4>(tensorResults(op),
                                [&](Value value) { return graph(value); });
}

/// The results of a branch or a loop.
SmallVector<Type> withSizesFor(GraphBuilder &graph, SmallVector<Type> tensors,
                               ArrayRef<SymInt> defines) {
  tensors.append(defines.size(), graph.ops.getType<SizeType>());
  return tensors;
}

/// Makes late each extent of `types` that `next` changes. False if there is
/// none.
bool loosen(GraphBuilder &graph, MutableArrayRef<Type> types, TypeRange next,
            Shape &defines) {
  size_t before = defines.size();
  for (auto [type, other] : llvm::zip(types, next)) {
    Shape shape(cast<TensorType>(type).getShape());
    for (auto [extent, then] :
         llvm::zip(shape, cast<TensorType>(other).getShape()))
      if (extent != then && !llvm::is_contained(defines, extent))
        extent = defines.emplace_back(lateExtent(graph, extent, then));
    type = cast<TensorType>(type).withShape(shape);
  }
  return defines.size() > before;
}

/// Erases `function`, and those that it calls, which were made after it.
void eraseWithCallees(func::FuncOp function) {
  while (function->getNextNode())
    function->getNextNode()->erase();
  function.erase();
}

/// Writes in terms of `condition` each extent of `types` that `otherwise`
/// changes, in both, unless one of the three is late.
void mergeByFormula(const SymInt &condition, MutableArrayRef<Type> types,
                    MutableArrayRef<Type> otherwise) {
  for (auto [first, second] : llvm::zip(types, otherwise)) {
    Shape a(cast<TensorType>(first).getShape()),
        b(cast<TensorType>(second).getShape());
    for (auto [x, y] : llvm::zip(a, b))
      if (!isLate(condition) && !isLate(x) && !isLate(y))
        x = y = simplifyByCases(y + oneIfPositive(condition) * (x - y));
    first = cast<TensorType>(first).withShape(a);
    second = cast<TensorType>(second).withShape(b);
  }
}

SymInt defineSize(Tensor scalar, DimensionRange range) {
  GraphBuilder &graph = scalar.graph();
  range.max = std::clamp(range.max, range.min + 1, maxLateSize);
  range.typical = std::clamp(range.typical, range.min, range.max);
  SymInt size = graph.lateDimension(range);
  if (!graph.failed())
    SizeOp::create(graph.ops, graph.location, graph.ops.getType<SizeType>(),
                   ArrayRef(size), graph.bringIn(scalar.value()));
  return size;
}

} // namespace

SymInt readSize(Tensor scalar, int64_t least, const SymInt &most) {
  GraphBuilder &graph = scalar.graph();
  Value value = convert(reshape(scalar, {}), graph.ops.getI64Type()).value();
  if (std::optional<Shape> known = knownIntegers(value))
    return known->front();
  return defineSize(
      graph(value),
      {least, std::min(most.typical(), typicalLateSize), most.range().max});
}

SymInt nameSize(GraphBuilder &graph, const SymInt &formula) {
  if (formula.isConstant())
    return formula;
  auto [least, most] = formula.range();
  return defineSize(graph.sizes(formula, {}),
                    {std::clamp<int64_t>(least, 0, maxLateSize - 1),
                     formula.typical(), most});
}

Tensor drawKey(GraphBuilder &graph, std::optional<int64_t> seed) {
  static_assert(maxLateSize == (1 << RandomBitCount) - 1);
  Shape halves{graph.lateDimension({0, 0, maxLateSize}),
               graph.lateDimension({0, 0, maxLateSize})};
  Type size = graph.ops.getType<SizeType>();
  if (!graph.failed())
    DrawOp::create(graph.ops, graph.location, size, size, halves,
                   seed ? graph.ops.getI64IntegerAttr(*seed) : nullptr);
  return graph.sizes(halves[0] * (maxLateSize + 1) + halves[1], {});
}

SmallVector<TensorType> resultTypesOf(GraphBuilder &graph,
                                      function_ref<Tensors()> body) {
  Callee callee(graph);
  auto types = llvm::map_to_vector(body(), std::mem_fn(&Tensor::type));
  eraseWithCallees(callee.function);
  return types;
}

Tensors branch(GraphBuilder &graph, const SymInt &condition,
               function_ref<Tensors()> then, function_ref<Tensors()> otherwise,
               Merging merging) {
  if (provablyLess(0, condition) || condition == 0)
    return condition == 0 ? otherwise() : then();
  SmallVector<Value> captured;
  auto build = [&](function_ref<Tensors()> body) {
    Callee callee(graph);
    callee.finish(body());
    captured.append(callee.captured);
    return callee.function;
  };
  func::FuncOp first = build(then), second = build(otherwise);
  SmallVector<Type> types(first.getResultTypes()),
      others(second.getResultTypes());
  if (!areAlike(graph, "the branches' results", types, others)) {
    eraseWithCallees(first);
    return {};
  }
  if (merging == Merging::Formula)
    mergeByFormula(condition, types, others);
  Shape defines;
  loosen(graph, types, others, defines);
  return resultsOf(
      graph, createOp<BranchOp>(
                 graph.ops, graph.location, withSizesFor(graph, types, defines),
                 captured, ArrayRef(condition), first.getName(),
                 second.getName(), defines, ArrayAttr(), DenseI64ArrayAttr()));
}

Tensors loop(GraphBuilder &graph, const SymInt &count, ArrayRef<Tensor> initial,
             function_ref<Iteration(const SymInt &, const Tensors &)> body) {
  SmallVector<Value> operands = llvm::map_to_vector(
      initial, [&](Tensor x) { return graph.bringIn(x.value()); });
  SmallVector<Type> types = typesOf(initial);
  int64_t firstOwn = graph.lateCount;
  SymInt step = graph.lateDimension(
      {0, 0, std::clamp<int64_t>(count.range().max, 2, maxLateSize)});
  Shape defines{step};
  func::FuncOp function;
  Iteration iteration;
  // The body is built again for as long as it changes an extent that was fixed.
  do {
    if (function)
      eraseWithCallees(function);
    Callee callee(graph);
    iteration = body(step, llvm::map_to_vector<4>(types, [&](Type type) {
                       return callee.addArgument(cast<TensorType>(type));
                     }));
    for (Tensor &slice : iteration.slices)
      for (int64_t axis = 0; axis < slice.rank(); ++axis)
        if (SymInt extent = slice.extent(axis); extent.dependsOn(step))
          slice = withExtent(slice, axis, extent.substitute(step, 0));
    callee.finish(llvm::to_vector(
        llvm::concat<Tensor>(iteration.carried, iteration.slices)));
    function = callee.function;
    function->setAttr(carriedAttribute,
                      graph.ops.getI64IntegerAttr(std::ssize(initial)));
    operands.truncate(initial.size());
    operands.append(callee.captured);
  } while (areAlike(graph, "a loop's state before and after a step", types,
                    typesOf(iteration.carried)) &&
           loosen(graph, types, typesOf(iteration.carried), defines));

  for (Tensor slice : iteration.slices) {
    for (const SymInt &extent : slice.shape())
      if (extent.anySymbol([&](const Atom &symbol) {
            return symbol.name.starts_with(lateMark) &&
                   std::stoll(symbol.name.substr(1)) >= firstOwn;
          }))
        graph.fail(
            "a loop stacks tensors whose shape may change from step to step");
    types.push_back(slice.type().withShape(
        join(iteration.proceeds == 1 ? max(count, 0) : step, slice.shape())));
  }
  graph.require(Relation::Ordered, count, maxLateSize, "the number of steps");
  if (graph.failed()) // The first error stays, so this only makes placeholders.
    return Tensors(types.size(), graph.fail(""));
  return resultsOf(
      graph, createOp<LoopOp>(graph.ops, graph.location,
                              withSizesFor(graph, types, defines), operands,
                              ArrayRef(count), ArrayRef(iteration.proceeds),
                              function.getName(), initial.size(), defines,
                              ArrayAttr(), DenseI64ArrayAttr()));
}

} // namespace kerf
