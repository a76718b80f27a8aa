#include "ir/Folding.h"

#include "ir/Constants.h"
#include "ir/build/Builder.h"
#include "ir/evaluate/Evaluator.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/Rewrite/PatternApplicator.h"

namespace kerf {

bool isSmallEnoughToFold(Value value) {
  // Shapes, axes and scales are far smaller than this, and weights far larger.
  constexpr int64_t maxElements = 256;
  return isStatic(shapeOf(value)) &&
         typeOf(value).getNumElements().constantTerm() <= maxElements;
}

//===- Folders: the result is a value that is there already ---------------===//

/// The operand that has the result's type: nothing was added to it, or there is
/// nothing to combine.
static Value operandOfSameType(Operation *op) {
  for (Value operand : op->getOperands())
    if (operand.getType() == op->getResult(0).getType())
      return operand;
  return {};
}

OpFoldResult ReshapeOp::fold(FoldAdaptor) { return operandOfSameType(*this); }
OpFoldResult StretchOp::fold(FoldAdaptor) { return operandOfSameType(*this); }
OpFoldResult ConcatOp::fold(FoldAdaptor) { return operandOfSameType(*this); }
OpFoldResult PadOp::fold(FoldAdaptor) { return operandOfSameType(*this); }
OpFoldResult ReduceOp::fold(FoldAdaptor) { return operandOfSameType(*this); }

OpFoldResult ViewOp::fold(FoldAdaptor) {
  if (getType() != getSource().getType())
    return {};
  Index coordinates = coordinatesOf(getType().getShape());
  return getSourceIndex(coordinates) == coordinates ? getSource() : Value();
}

/// `x + 0`, `x * 1` and the like.
OpFoldResult MapOp::fold(FoldAdaptor) {
  Operation *scalar = getSoleOperation();
  if (!isa_and_present<arith::AddFOp, arith::SubFOp, arith::MulFOp,
                       arith::DivFOp>(scalar))
    return {};
  double neutral = isa<arith::AddFOp, arith::SubFOp>(scalar) ? 0 : 1;
  Value kept;
  if (knownReal(getOperand(1)) == neutral)
    kept = getOperand(0);
  else if (scalar->hasTrait<OpTrait::IsCommutative>() &&
           knownReal(getOperand(0)) == neutral)
    kept = getOperand(1);
  return kept && kept.getType() == getType() ? kept : Value();
}

//===- Patterns: each gives a new value for the result, or null -----------===//

namespace {

template <typename Op, typename... Args>
Value createLike(OpBuilder &builder, Operation *op, Args &&...args) {
  return createOp<Op>(builder, op->getLoc(), op->getResult(0).getType(),
                      std::forward<Args>(args)...);
}

Value foldMovedFill(OpBuilder &builder, MovementOp op) {
  auto fill = op->getOperand(0).getDefiningOp<FillOp>();
  return fill ? createLike<FillOp>(builder, op, fill.getValue()) : Value();
}

Value composeViews(OpBuilder &builder, ViewOp view) {
  auto from = [&] { return view.getSourceIndex(coordinatesOf(shapeOf(view))); };
  if (auto iota = view.getSource().getDefiningOp<IotaOp>())
    return createLike<IotaOp>(builder, view, makeMap(iota.valueAt(from())));
  if (auto inner = view.getSource().getDefiningOp<ViewOp>())
    return createLike<ViewOp>(builder, view, inner.getSource(),
                              makeMap(inner.getSourceIndex(from())));
  return {};
}

/// Whether `view` is a reshape in all but name: it moves axes of extent 1.
bool keepsOrder(ViewOp view) {
  ArrayRef<SymInt> from = shapeOf(view.getSource()), to = shapeOf(view);
  Index coordinates = coordinatesOf(to);
  return numElements(from) == numElements(to) &&
         linearize(sourceIndex(view, coordinates), from) ==
             linearize(coordinates, to);
}

Value composeReshapes(OpBuilder &builder, ReshapeOp reshape) {
  Operation *inner = reshape.getSource().getDefiningOp();
  auto view = dyn_cast_if_present<ViewOp>(inner);
  if (isa_and_present<ReshapeOp>(inner) || (view && keepsOrder(view)))
    return createLike<ReshapeOp>(builder, reshape, inner->getOperand(0));
  return {};
}

Value foldMapOfFills(OpBuilder &builder, MapOp map) {
  SmallVector<Literal> scalars;
  for (Value input : map.getInputs()) {
    auto fill = input.getDefiningOp<FillOp>();
    if (!fill)
      return {};
    scalars.push_back(Literal::splat(elementTypeOf(fill), {}, fill.getValue()));
  }
  std::optional<Literal> value = llvm::expectedToOptional(
      evaluateBody(*map.getBody(), scalars, elementTypeOf(map), {}));
  return value ? createLike<FillOp>(builder, map, value->splatValue())
               : Value();
}

/// A failure, such as an index out of range, is left to run time. A dequantize
/// stays, for the pass that looks for it.
Value foldConstants(OpBuilder &builder, GraphOp op) {
  auto isSmallConstant = [](Value operand) {
    return isa_and_present<ConstantOp, FillOp>(operand.getDefiningOp()) &&
           isSmallEnoughToFold(operand);
  };
  if (isa<ConstantOp, FillOp, DequantizeOp>(*op) ||
      !isSmallEnoughToFold(op->getResult(0)) ||
      !llvm::all_of(op->getOperands(), isSmallConstant) ||
      !hasStaticAttributes(op))
    return {};
  std::optional<Literal> value =
      llvm::expectedToOptional(Evaluator().evaluate(op->getResult(0)));
  return value ? materialize(builder, op->getLoc(), *value) : Value();
}

Value foldShapeArithmetic(OpBuilder &builder, GraphOp op) {
  return foldSizes(builder, op);
}

/// Whether `uniform` could be read even if it were empty along `axis` alone.
bool hasElementsWithout(Value uniform, size_t axis) {
  auto view = uniform.getDefiningOp<ViewOp>();
  if (!view)
    return true;
  Shape shape(shapeOf(view));
  shape[axis] = 1;
  return llvm::all_of_zip(sourceIndex(view, coordinatesOf(shape)),
                          shapeOf(view.getSource()), provablyInRange);
}

/// Computes `map` once along the axes that none of its operands varies on.
Value broadcastAfterwards(OpBuilder &builder, MapOp map) {
  Shape shape(shapeOf(map));
  for (auto [axis, extent] : llvm::enumerate(shape))
    if (extent != 0 && llvm::all_of(map.getInputs(), [&](Value input) {
          return isUniformAlong(input, int64_t(axis)) &&
                 (provablyLess(0, extent) || hasElementsWithout(input, axis));
        }))
      extent = 1;
  if (ArrayRef(shape) == shapeOf(map))
    return {};

  GraphBuilder graph(builder, map.getLoc());
  IRMapping operands;
  for (Value input : map.getInputs())
    operands.map(input, view(graph(input), shape, llvm::identity()).value());
  Operation *smaller = graph.ops.clone(*map, operands);
  smaller->getResult(0).setType(map.getType().withShape(shape));
  return broadcastTo(graph.finish(smaller), shapeOf(map)).value();
}

/// Makes a pattern of one of the functions above.
template <typename Base, typename Op> class Replacement final : public Base {
public:
  using Rule = Value (*)(OpBuilder &, Op);
  Replacement(MLIRContext *context, PatternBenefit benefit, Rule rule)
      : Base(context, benefit), rule(rule) {}

  LogicalResult matchAndRewrite(Op op,
                                PatternRewriter &rewriter) const override {
    Value value = rule(rewriter, op);
    if (value)
      rewriter.replaceOp(op, value);
    return success(value != nullptr);
  }

private:
  Rule rule;
};
template <typename Op> using OfOp = Replacement<OpRewritePattern<Op>, Op>;
template <typename Op>
using OfInterface = Replacement<OpInterfaceRewritePattern<Op>, Op>;

/// Where several apply, the one that evaluates least goes first.
void addFoldingPatterns(RewritePatternSet &patterns) {
  MLIRContext *context = patterns.getContext();
  patterns.add<OfInterface<MovementOp>>(context, 4, foldMovedFill);
  patterns.add<OfOp<ViewOp>>(context, 4, composeViews);
  patterns.add<OfOp<ReshapeOp>>(context, 4, composeReshapes);
  patterns.add<OfOp<MapOp>>(context, 4, foldMapOfFills);
  patterns.add<OfInterface<GraphOp>>(context, 3, foldConstants);
  patterns.add<OfInterface<GraphOp>>(context, 2, foldShapeArithmetic);
}

/// Notes a pattern's replacement, instead of making it.
struct NotingRewriter final : PatternRewriter {
  explicit NotingRewriter(const OpBuilder &builder)
      : PatternRewriter(builder) {}
  using PatternRewriter::replaceOp;
  void replaceOp(Operation *, ValueRange values) override {
    replacement = values.front();
  }

  Value replacement;
};

} // namespace

void KerfDialect::getCanonicalizationPatterns(
    RewritePatternSet &patterns) const {
  addFoldingPatterns(patterns);
}

void MapOp::getCanonicalizationPatterns(RewritePatternSet &patterns,
                                        MLIRContext *context) {
  patterns.add<OfOp<MapOp>>(context, 1, broadcastAfterwards);
}

//===- For the builder ----------------------------------------------------===//

struct FoldingPatterns {
  explicit FoldingPatterns(RewritePatternSet &&patterns)
      : frozen(std::move(patterns)), applicator(frozen) {
    applicator.applyDefaultCostModel();
  }

  FrozenRewritePatternSet frozen;
  PatternApplicator applicator;
};

std::shared_ptr<FoldingPatterns> makeFoldingPatterns(MLIRContext *context) {
  RewritePatternSet patterns(context);
  addFoldingPatterns(patterns);
  return std::make_shared<FoldingPatterns>(std::move(patterns));
}

Value fold(OpBuilder &builder, Operation *op) {
  if (!isa<GraphOp>(op))
    return {};
  SmallVector<OpFoldResult, 1> folded;
  if (succeeded(op->fold(folded)))
    return cast<Value>(folded.front());
  NotingRewriter rewriter(builder);
  (void)cast<KerfDialect>(op->getDialect())
      ->foldingPatterns->applicator.matchAndRewrite(op, rewriter);
  return rewriter.replacement;
}

} // namespace kerf
