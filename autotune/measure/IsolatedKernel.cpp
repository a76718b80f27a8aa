#include "autotune/measure/IsolatedKernel.h"

#include "autotune/measure/TrialSizes.h"
#include "codegen/host/Program.h"
#include "ir/Constants.h"
#include "ir/Shorts.h"
#include "ir/TypicalSizes.h"
#include "ir/build/Builder.h"
#include "ir/evaluate/Evaluator.h"

#include "mlir/IR/IRMapping.h"

namespace kerf {

Literal randomLiteral(Type elementType, ArrayRef<int64_t> shape,
                      std::mt19937 &random) {
  std::vector<float> values(llvm::product_of(shape));
  for (float &value : values)
    value = elementType.isFloat() ? float(random() >> 8) * 0x1p-23F - 1
                                  : float(random() & 1);
  return Literal::from(elementType, shape, values);
}

double toleranceFor(func::FuncOp model, const Target &target) {
  // Ten times the rounding of Winograd's F(4, 3), and four steps of each narrow
  // format: far below any real fault.
  constexpr double ofF32 = 1e-4, ofF16 = 0x1p-8, ofBF16 = 0x1p-5;
  double tolerance = target.precision == Precision::TF32 ? ofF16 : ofF32;
  model.walk([&](Operation *op) {
    if (!isa<GraphOp, KernelOp>(op))
      return;
    // A byte has as many steps as the fraction of a bf16.
    if (auto packed = dyn_cast<UnpackOp>(op); packed && packed.getRoundsLhs())
      tolerance = ofBF16;
    if (op->hasAttr(formatAttribute) && !mayMultiplyShorts(op))
      tolerance = ofBF16;
    // Winograd's algorithm enlarges what shorts lose.
    if (mayMultiplyShorts(op))
      tolerance = std::max(tolerance, fixedWinogradOf(op) > 0 ? ofBF16 : ofF16);
    for (Value value :
         llvm::concat<Value>(tensorOperands(op), op->getResults()))
      if (Type type = elementTypeOf(value); isNarrowFloat(type))
        tolerance = std::max(tolerance, type.isF16() ? ofF16 : ofBF16);
  });
  return tolerance;
}

Literal randomLiteral(TensorType type, std::mt19937 &random) {
  return randomLiteral(
      type.getElementType(),
      llvm::map_to_vector(type.getShape(), std::mem_fn(&SymInt::typical)),
      random);
}

/// `value`, with dimensions that typically have `sizes`, and of which none is
/// late: an isolated kernel's inputs give them all, before it runs.
static SymInt givenByInputs(const SymInt &value, const DimensionSizes &sizes) {
  return value.substitute([&](const Atom &symbol) -> std::optional<SymInt> {
    if (symbol.kind != Atom::Kind::Dimension)
      return std::nullopt;
    bool wasLate = symbol.name.starts_with(lateMark);
    return SymInt::dimension(
        wasLate ? "#" + symbol.name : symbol.name,
        {symbol.sizes.min, sizes.at(symbol.name), symbol.sizes.max});
  });
}

Expected<IsolatedKernel> IsolatedKernel::of(const Problem &problem) {
  KernelOp kernel = problem.kernel;
  KERF_TRY(DimensionSizes sizes, trialSizesFor(kernel));
  IsolatedKernel isolated;
  isolated.problem = problem;
  Location location = kernel.getLoc();
  isolated.module = ModuleOp::create(location);
  GraphBuilder graph(OpBuilder::atBlockEnd(isolated.module->getBody()),
                     location);
  auto model = func::FuncOp::create(graph.ops, location, "main",
                                    graph.ops.getFunctionType({}, {}));
  Block *body = model.addEntryBlock();
  graph.ops.setInsertionPointToEnd(body);

  // The kernel's extents are formulas, which inputs cannot have. So empty
  // inputs carry the dimensions, and the real ones are flat and get reshaped.
  for (const SymInt &dimension :
       allDimensionsOf(kernel->getParentOfType<func::FuncOp>()))
    body->addArgument(TensorType::get(graph.ops.getF32Type(), {0, dimension}),
                      location);
  IRMapping operands;
  WeightAnalysis analysis;
  for (Value input : kernel.getInputs()) {
    TensorType type = typeOf(input);
    if (analysis.isConstant(input)) {
      KERF_TRY(Literal weight, Evaluator().evaluate(input));
      isolated.weights.push_back(weight);
      Literal borrowed =
          Literal::borrow(weight.elementType(), weight.shape(), weight.data());
      operands.map(input, ConstantOp::create(graph.ops, location, type,
                                             borrowed.toAttribute()));
    } else {
      Value flat = body->addArgument(
          type.withShape(bindDimensions(type.getNumElements(), sizes)),
          location);
      operands.map(input, ReshapeOp::create(graph.ops, location, type, flat));
    }
  }
  auto copy = cast<KernelOp>(graph.ops.clone(*kernel, operands));
  bindLateSizes(copy);
  copy.removeTiesAttr(); // It may not overwrite an input of the model.
  func::ReturnOp::create(graph.ops, location, copy->getResults());
  model.setType(graph.ops.getFunctionType(body->getArgumentTypes(),
                                          copy->getResultTypes()));
  isolated.module = withSizes(*isolated.module, [&](const SymInt &value) {
    return givenByInputs(value, sizes);
  });
  KERF_CHECK(isolated.makeUpInputs(problem.target));
  return isolated;
}

Error IsolatedKernel::makeUpInputs(const Target &target) {
  func::FuncOp model = modelIn(*module);
  std::mt19937 random;
  std::vector<Literal> inputs;
  for (Value input : model.getArguments())
    inputs.push_back(randomLiteral(typeOf(input), random));
  std::vector<Literal> outputs;
  // Where even 1 is too large an index, 0 is not.
  if (llvm::errorToBool(evaluateModel(model, inputs).moveInto(outputs))) {
    for (const Literal &input : inputs)
      if (input.elementType().isInteger())
        std::fill_n(input.data(), input.byteSize(), 0);
    KERF_CHECK(evaluateModel(model, inputs).moveInto(outputs));
  }
  for (const Literal &input : inputs)
    inputBytes.append(input.data(), input.byteSize());
  tolerance = toleranceFor(model, target);
  expected = outputs;
  return Error::success();
}

OwningOpRef<ModuleOp>
IsolatedKernel::scheduled(const Schedule &schedule) const {
  OwningOpRef<ModuleOp> copy = module.get().clone();
  copy->walk(
      [&](KernelOp kernel) { applySchedule(kernel, problem, schedule); });
  return copy;
}

Error IsolatedKernel::check(StringRef elements) const {
  int64_t bytes =
      llvm::sum_of(llvm::map_range(expected, std::mem_fn(&Literal::byteSize)));
  if (std::ssize(elements) != bytes)
    return makeError("wrong result: {} bytes for {}", elements.size(), bytes);
  func::FuncOp model = modelIn(*module);
  DimensionSizes sizes;
  for (const SymInt &dimension : dimensionsOf(model))
    sizes[dimension.asAtom()->name] = dimension.typical();
  Evaluator evaluator(sizes);
  for (auto [result, wanted] :
       llvm::zip(model.front().back().getOperands(), expected)) {
    double error =
        relativeError(evaluator.writtenPartOf(result, elements.begin()),
                      evaluator.writtenPartOf(result, wanted.data()));
    if (error > tolerance)
      return makeError("wrong result: off by {:.1e} of the largest element",
                       error);
    elements = elements.drop_front(wanted.byteSize());
  }
  return Error::success();
}

} // namespace kerf
