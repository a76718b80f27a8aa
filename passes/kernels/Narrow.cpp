// 1. Decides which tensors in memory become narrow: the activations, which
//    descend from a contraction or from a norm that one reads, and whatever
//    only contractions read. Masks, biases and the like hold values that 16
//    bits would ruin, and stay.
// 2. Changes their types, and lets each kernel's body follow. Maps compute in
//    f32 whatever they load, so few conversions have to be written out.

#include "passes/kernels/Editing.h"

namespace kerf {

#define GEN_PASS_DEF_NARROWPASS
#include "passes/Passes.h.inc"

namespace {

bool isFactor(OpOperand &use) {
  return use.getOperandNumber() < factorsOf(use.getOwner()).size();
}

/// Whether all that happens to `value` is that it is moved and multiplied.
bool isOnlyMultiplied(Value value) {
  return llvm::all_of(value.getUses(), [](OpOperand &use) {
    Operation *user = use.getOwner();
    if (auto kernel = dyn_cast<KernelOp>(user))
      return isOnlyMultiplied(
          kernel.getBody()->getArgument(use.getOperandNumber()));
    return isFactor(use) ||
           (isa<MovementOp>(user) && isOnlyMultiplied(user->getResult(0)));
  });
}

/// Whether any contraction reads `value`, if only after moving it.
bool isMultiplied(Value value) {
  return llvm::any_of(value.getUses(), [](OpOperand &use) {
    Operation *user = use.getOwner();
    if (auto kernel = dyn_cast<KernelOp>(user))
      return isMultiplied(
          kernel.getBody()->getArgument(use.getOperandNumber()));
    return isFactor(use) ||
           (isa<MovementOp>(user) && isMultiplied(user->getResult(0)));
  });
}

/// Whether the result of `kernel` may hold the likes of -3e38, which masks add
/// to scores. As -infinity, it would turn a row that is all masked into NaN.
bool mayOverflow(KernelOp kernel, Type narrow,
                 const DenseSet<Value> &overflowing) {
  if (hasTrait<Normalizes>(kernel.getAnchor()) ||
      isa_and_present<AttentionOp>(kernel.getAnchor()))
    return false;
  for (FillOp fill : kernel.getOps<FillOp>())
    if (std::optional<double> value = knownReal(fill);
        value && std::isfinite(*value) &&
        cast<FloatAttr>(scalarAttribute(narrow, *value))
            .getValue()
            .isInfinity())
      return true;
  return llvm::any_of(kernel.getBody()->getArguments(), [&](Value argument) {
    return overflowing.contains(kernel.getOutside(argument)) &&
           !isOnlyMultiplied(argument);
  });
}

/// Gives `use` the elements `type`, with no more rounding than storing does.
void retype(OpOperand &use, Type type) {
  if (elementTypeOf(use.get()) == type)
    return;
  GraphBuilder graph(use.getOwner());
  use.set(relabel(graph(use.get()), type).value());
}

/// Mends the types in the body of `kernel`, whose inputs may have changed.
void follow(KernelOp kernel, Type narrow, Type result) {
  Block &body = *kernel.getBody();
  SmallVector<std::pair<OpOperand *, Type>> uses;
  for (Operation &op : body)
    for (OpOperand &use : op.getOpOperands())
      uses.emplace_back(&use, elementTypeOf(use.get()));
  for (auto [argument, input] :
       llvm::zip(body.getArguments(), kernel.getInputs()))
    argument.setType(input.getType());

  DenseSet<Operation *> mixed; // Whose operands differ in type.
  for (auto [use, original] : uses) {
    Operation *op = use->getOwner();
    if (use->getOperandNumber() == 0 &&
        !llvm::all_equal(llvm::map_range(op->getOperands(), elementTypeOf)))
      mixed.insert(op);
    if (isa<YieldOp>(op))
      retype(*use, result);
    else if (isFactor(*use) && original.isF32())
      retype(*use, narrow);
    else if (isa<PadOp, ScatterOp>(op) ||
             (isa<ConcatOp>(op) && mixed.contains(op)))
      retype(*use, original);
    if (use == &op->getOpOperands().back() && !isa<YieldOp>(op))
      op->getResult(0).setType(llvm::cantFail(cast<GraphOp>(op).inferType()));
  }
  setYielded(kernel, 0, kernel.getYielded().front());
}

struct NarrowPass : impl::NarrowPassBase<NarrowPass> {
  using Base::Base;

  void runOnOperation() override {
    Type narrow = elementTypeNamed(type, &getContext());
    if (!narrow || !isNarrowFloat(narrow)) {
      getOperation().emitError("wanted float16 or bfloat16, not ") << type;
      return signalPassFailure();
    }
    WeightAnalysis weights;
    DenseSet<Value> activations, overflowing;
    DenseMap<Value, Value> narrowWeights;
    for (KernelOp kernel : snapshot<KernelOp>(getOperation())) {
      Operation *anchor = kernel.getAnchor();
      Value result = kernel.getResult(0);
      bool isActivation =
          !factorsOf(anchor).empty() ||
          (isa_and_present<NormOp>(anchor) && isMultiplied(result));
      for (auto [use, argument] : llvm::zip(kernel.getInputsMutable(),
                                            kernel.getBody()->getArguments())) {
        Value input = use.get();
        isActivation |= activations.contains(input);
        if (!elementTypeOf(input).isF32() || !weights.isConstant(input) ||
            !isOnlyMultiplied(argument))
          continue;
        GraphBuilder graph(kernel);
        if (!narrowWeights.contains(input))
          narrowWeights[input] = relabel(graph(input), narrow).value();
        use.set(narrowWeights[input]);
      }
      if (isActivation)
        activations.insert(result);
      if (mayOverflow(kernel, narrow, overflowing))
        overflowing.insert(result);

      // A sum of many elements may well exceed what f16 holds.
      bool narrows =
          elementTypeOf(result).isF32() && !hasTrait<ReadsBackResult>(anchor) &&
          llvm::all_of(kernel->getUsers(), llvm::IsaPred<KernelOp>) &&
          (isOnlyMultiplied(result) ||
           (isActivation && !overflowing.contains(result) &&
            !isa_and_present<ReduceOp, ScanOp>(anchor)));
      follow(kernel, narrow, narrows ? narrow : elementTypeOf(result));
    }
    eraseDeadOperations(getOperation());
  }
};

} // namespace
} // namespace kerf
