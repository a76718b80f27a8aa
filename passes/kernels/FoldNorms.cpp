// A norm along the last axis is a launch, and a pass over memory, that its
// readers can spare it:
//
// 1. A matmul multiplies the norm's source instead. The norm's scale is moved
//    into the weight, whose columns are centred so that the mean drops out.
//    What is left is one factor for each row, which the kernel gathers as it
//    goes.
// 2. A residual sum moves on into the norm that follows it, which has whole
//    rows and so can work this one out again.

#include "passes/kernels/Editing.h"

namespace kerf {

#define GEN_PASS_DEF_FOLDNORMSPASS
#include "passes/Passes.h.inc"

namespace {

/// A row is then whole steps of any tile, and a product of so few rows has
/// none.
constexpr int64_t rowMultiple = 64, fewRows = 4;

/// Whether `op` keeps the values and their order, but for rounding.
bool onlyPassesOn(Operation *op) {
  auto map = dyn_cast_if_present<MapOp>(op);
  return isa_and_present<ReshapeOp>(op) ||
         (map && map.getNumOperands() == 1 &&
          llvm::all_of(map.getBody()->without_terminator(),
                       llvm::IsaPred<arith::ExtFOp, arith::TruncFOp>));
}

/// The first use of `value` that does more; null unless there is just one.
OpOperand *soleRealUse(Value value) {
  while (value.hasOneUse() && onlyPassesOn(*value.user_begin()))
    value = value.user_begin()->getResult(0);
  return value.hasOneUse() ? &*value.use_begin() : nullptr;
}

/// Null unless it is along the last axis of what is in memory.
NormOp plainNormOf(KernelOp kernel) {
  auto norm = dyn_cast_if_present<NormOp>(kernel.getAnchor());
  return norm && kernel.getOutside(norm.getSource()) &&
                 norm.getSource().hasOneUse() &&
                 norm.getAxes() == ArrayRef(typeOf(norm).getRank() - 1)
             ? norm
             : nullptr;
}

/// Whether something else reads `weight`, or the constant that it is made of.
bool hasOtherReaders(Value weight) {
  Operation *op = weight.getDefiningOp();
  return !weight.hasOneUse() || ((onlyPassesOn(op) || isRearrangement(op)) &&
                                 hasOtherReaders(op->getOperand(0)));
}

class NormFolder {
public:
  NormFolder(KernelOp kernel, NormOp norm, WeightAnalysis &weights)
      : kernel(kernel), norm(norm), weights(weights), outside(kernel),
        source(kernel.getOutside(norm.getSource())),
        length(shapeOf(norm).back()) {}

  void fold() {
    if (!isNarrowFloat(elementTypeOf(source)) || !length.isConstant() ||
        mod(length, rowMultiple) != 0 ||
        numElements(shapeOf(norm).drop_back()).typical() <= fewRows ||
        !findScaleAndShift())
      return;
    SmallVector<std::function<void()>> rewrites;
    for (OpOperand &use : kernel.getResult(0).getUses()) {
      auto reader = dyn_cast<KernelOp>(use.getOwner());
      OpOperand *inside = reader ? soleRealUse(reader.getBody()->getArgument(
                                       use.getOperandNumber()))
                                 : nullptr;
      if (inside && takesProduct(reader, *inside))
        rewrites.push_back([=, this] { foldIntoProduct(reader, *inside); });
      else if (inside && takesResidual(reader, *inside))
        rewrites.push_back([=, this] { moveResidual(reader, *inside); });
      else
        return;
    }
    for (const std::function<void()> &rewrite : rewrites)
      rewrite();
  }

private:
  //===- Deciding ---------------------------------------------------------===//

  /// `value`, of the body, as a vector outside; null unless it is a constant
  /// for each position in a row.
  Tensor constantRow(Value value) {
    if (std::optional<double> number = knownReal(value))
      return outside.fill(outside.ops.getF32Type(), length, *number);
    auto repeated = value.getDefiningOp<ViewOp>();
    Value constant =
        repeated ? kernel.getOutside(repeated.getSource()) : nullptr;
    if (!constant || !weights.isConstant(constant) ||
        typeOf(constant).getNumElements() != length ||
        shapeOf(value).back() != length ||
        linearize(repeated.getMap(), shapeOf(constant)) !=
            mapVariable(typeOf(value).getRank() - 1))
      return {};
    return reshape(widen(outside(constant)), length);
  }

  bool findScaleAndShift() {
    scale = outside.fill(outside.ops.getF32Type(), length, 1.0);
    shift = outside.fill(outside.ops.getF32Type(), length, 0.0);
    for (Value value = norm;;) {
      OpOperand *use = soleRealUse(value);
      if (!use || isa<YieldOp>(use->getOwner()))
        return use;
      value = use->getOwner()->getResult(0);
      bool scales = !operandsOfMap<arith::MulFOp>(value).empty();
      Tensor other = scales || !operandsOfMap<arith::AddFOp>(value).empty()
                         ? constantRow(use->getOwner()->getOperand(
                               1 - use->getOperandNumber()))
                         : Tensor();
      if (!other)
        return false;
      scale = scales ? scale * other : scale;
      shift = scales ? shift * other : shift + other;
    }
  }

  bool takesProduct(KernelOp reader, OpOperand &use) {
    auto product = dyn_cast<MatmulOp>(use.getOwner());
    Value weight = product ? reader.getOutside(product.getRhs()) : nullptr;
    return weight && use.getOperandNumber() == 0 &&
           typeOf(product).getRank() == 2 &&
           shapeOf(use.get()).back() == length &&
           shapeOf(product).back() != 1 &&
           elementTypeOf(use.get()) == elementTypeOf(source) &&
           weights.isConstant(weight) && !hasOtherReaders(weight);
  }

  /// Whether `use` is in a sum that `reader` ends with, and only a norm reads.
  bool takesResidual(KernelOp reader, OpOperand &use) {
    Operation *sum = use.getOwner();
    if (!isa<MapOp>(sum) ||
        operandsOfMap<arith::AddFOp>(sum->getResult(0)).empty() ||
        !isa_and_present<ProductOp>(reader.getAnchor()) ||
        !llvm::is_contained(
            producersOf(sum->getOperand(1 - use.getOperandNumber())),
            reader.getAnchor()))
      return false;
    OpOperand *end = soleRealUse(sum->getResult(0));
    auto next = dyn_cast_if_present<KernelOp>(soleUser(reader.getResult(0)));
    return end && isa<YieldOp>(end->getOwner()) && next && plainNormOf(next) &&
           next.getOutside(plainNormOf(next).getSource()) ==
               reader.getResult(0) &&
           shapeOf(reader.getResult(0)).back() == length;
  }

  //===- Rewriting --------------------------------------------------------===//

  Tensor statistic(Tensor rows, bool isMean) {
    return rows.graph().infer<RowStatisticOp>(
        rows.value(), isMean, norm.getCentered(), norm.getEpsilon());
  }

  void foldIntoProduct(KernelOp reader, OpOperand &lhs) {
    auto product = cast<MatmulOp>(lhs.getOwner());
    GraphBuilder before(reader);
    Tensor weight = widen(
               before(beforeNarrowing(reader.getOutside(product.getRhs())))),
           scaled = weight * unsqueeze(before(scale.value()), -1),
           bias = flatten(matmul(unsqueeze(before(shift.value()), 0), weight));
    if (norm.getCentered())
      scaled = scaled -
               reduce(Combiner::Sum, scaled, 0) / double(length.constantTerm());

    GraphBuilder inside(product);
    auto given = [&](Value value) { return inside(addInput(reader, value)); };
    Tensor rows = reshape(given(source), shapeOf(lhs.get())),
           columns =
               given(relabel(scaled, elementTypeOf(product.getRhs())).value()),
           sums =
               widen(matmul(rows, columns)) * statistic(rows, /*isMean=*/false);
    replace(product,
            relabel(sums + given(bias.value()), elementTypeOf(product)));
    prune(reader);
  }

  void moveResidual(KernelOp reader, OpOperand &residual) {
    Operation *sum = residual.getOwner();
    GraphBuilder there(sum);
    replace(sum->getResult(0),
            relabel(there(sum->getOperand(1 - residual.getOperandNumber())),
                    elementTypeOf(sum->getResult(0))));
    prune(reader);

    auto next = cast<KernelOp>(soleUser(reader.getResult(0)));
    NormOp second = plainNormOf(next);
    GraphBuilder inside(second);
    auto given = [&](Value value) { return inside(addInput(next, value)); };
    Tensor rows = reshape(given(source), shapeOf(second)),
           centred = widen(rows);
    if (norm.getCentered())
      centred = centred - statistic(rows, /*isMean=*/true);
    Tensor whole =
        widen(inside(second.getSource())) +
        (centred * statistic(rows, /*isMean=*/false) * given(scale.value()) +
         given(shift.value()));
    second->setOperand(0, relabel(whole, elementTypeOf(second)).value());
    bindLateSizes(next);
  }

  KernelOp kernel;
  NormOp norm;
  WeightAnalysis &weights;
  GraphBuilder outside;
  Value source;
  SymInt length;
  Tensor scale, shift; // What follows the norm, for each position in a row.
};

struct FoldNormsPass : impl::FoldNormsPassBase<FoldNormsPass> {
  void runOnOperation() override {
    WeightAnalysis weights;
    for (KernelOp kernel : snapshot<KernelOp>(getOperation()))
      if (NormOp norm = plainNormOf(kernel))
        NormFolder(kernel, norm, weights).fold();
    eraseDeadOperations(getOperation());
  }
};

} // namespace
} // namespace kerf
