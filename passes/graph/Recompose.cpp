#include "passes/Rewriting.h"

#include <numbers>

namespace kerf {

#define GEN_PASS_DEF_RECOMPOSEPASS
#include "passes/Passes.h.inc"

namespace {

/// Exporters write constants such as sqrt(2) rounded to f32.
bool isClose(double a, double b) {
  return std::abs(a - b) <= 2e-7 * std::abs(b);
}

/// `value` as `base + constant`.
std::pair<Value, double> splitSum(Value value) {
  ValueRange terms = operandsOfMap<arith::AddFOp>(value);
  for (size_t side = 0; side < terms.size(); ++side)
    if (std::optional<double> constant = knownReal(terms[side]))
      return {terms[1 - side], *constant};
  return {value, 0};
}

/// A value as a constant times other values.
struct Product {
  double scale = 1;
  SmallVector<Value> factors;

  /// Does not look inside `atom`.
  explicit Product(Value value, Value atom = {}) { multiply(value, atom, 0); }

  bool is(double wantedScale, ArrayRef<Value> wantedFactors) const {
    return isClose(scale, wantedScale) &&
           std::ranges::is_permutation(factors, wantedFactors);
  }

private:
  /// The longest product that is looked for has three factors.
  static constexpr unsigned maxDepth = 2;

  void multiply(Value value, Value atom, unsigned depth) {
    bool opens = value != atom && depth < maxDepth;
    ValueRange product = operandsOfMap<arith::MulFOp>(value);
    ValueRange quotient = operandsOfMap<arith::DivFOp>(value);
    if (std::optional<double> constant = knownReal(value)) {
      scale *= *constant;
    } else if (opens && !product.empty()) {
      for (Value factor : product)
        multiply(factor, atom, depth + 1);
    } else if (opens && !quotient.empty() && knownReal(quotient[1])) {
      scale /= knownReal(quotient[1]).value_or(1);
      multiply(quotient[0], atom, depth + 1);
    } else {
      factors.push_back(value);
    }
  }
};

//===- GELU: 0.5 * x * (1 + erf(x / sqrt(2))), associated in any way ------===//

void recomposeGelu(MapOp erf) {
  ValueRange argument = operandsOfMap<math::ErfOp>(erf);
  auto scaled = argument.empty() ? nullptr : argument[0].getDefiningOp<MapOp>();
  auto sum = dyn_cast_if_present<MapOp>(soleUser(erf));
  if (!scaled || !sum || splitSum(sum) != std::pair<Value, double>(erf, 1))
    return;
  for (Value x : scaled.getInputs()) {
    if (!Product(scaled, x).is(std::numbers::sqrt2 / 2, x))
      continue;
    for (MapOp last = sum;
         (last = dyn_cast_if_present<MapOp>(soleUser(last)));) {
      if (Product(last, x).is(0.5, {x, sum})) {
        GraphBuilder graph(last);
        return replace(last, gelu(graph(x)));
      }
    }
  }
}

//===- Norms: d / sqrt(mean(d * d) + epsilon), with d = x - mean(x) or x --===//

/// What `value` stretches, if it only stretches axes of extent 1.
Value beforeBroadcast(Value value) {
  auto view = value.getDefiningOp<ViewOp>();
  if (!view || typeOf(view.getSource()).getRank() != typeOf(view).getRank())
    return value;
  ArrayRef<SymInt> from = shapeOf(view.getSource());
  Index coordinates = coordinatesOf(shapeOf(view));
  for (auto [extent, coordinate] : llvm::zip(from, coordinates))
    coordinate = extent == 1 ? 0 : coordinate;
  return sourceIndex(view, coordinatesOf(shapeOf(view))) == coordinates
             ? view.getSource()
             : value;
}

/// The sum that `value` is the mean of.
ReduceOp asMean(Value value) {
  Product product(value);
  auto sum = product.factors.size() == 1
                 ? product.factors[0].getDefiningOp<ReduceOp>()
                 : nullptr;
  if (!sum || sum.getCombiner() != Combiner::Sum)
    return {};
  SymInt count = numElements(select(shapeOf(sum.getSource()), sum.getAxes()));
  return count.isConstant() &&
                 isClose(product.scale * double(count.constantTerm()), 1)
             ? sum
             : nullptr;
}

/// Each way to read `map` as `numerator / denominator`.
SmallVector<std::pair<Value, Value>> asQuotients(MapOp map) {
  if (ValueRange sides = operandsOfMap<arith::DivFOp>(map); !sides.empty())
    return {{sides[0], beforeBroadcast(sides[1])}};
  SmallVector<std::pair<Value, Value>> quotients;
  ValueRange sides = operandsOfMap<arith::MulFOp>(map);
  for (size_t side = 0; side < sides.size(); ++side) {
    ValueRange inverse =
        operandsOfMap<arith::DivFOp>(beforeBroadcast(sides[side]));
    if (!inverse.empty() && knownReal(inverse[0]) == 1.0)
      quotients.emplace_back(sides[1 - side], inverse[1]);
  }
  return quotients;
}

void recomposeNorm(MapOp map) {
  for (auto [deviation, denominator] : asQuotients(map)) {
    ValueRange root = operandsOfMap<math::SqrtOp>(denominator);
    if (root.empty())
      continue;
    auto [variance, epsilon] = splitSum(root[0]);
    ReduceOp squares = asMean(variance);
    if (!squares ||
        !Product(squares.getSource(), deviation).is(1, {deviation, deviation}))
      continue;
    ValueRange difference = operandsOfMap<arith::SubFOp>(deviation);
    ReduceOp center =
        difference.empty() ? nullptr : asMean(beforeBroadcast(difference[1]));
    bool centered = center && center.getSource() == difference[0] &&
                    center.getAxes() == squares.getAxes();
    GraphBuilder graph(map);
    return replace(map, normalize(graph(centered ? difference[0] : deviation),
                                  squares.getAxes(), epsilon, centered));
  }
}

//===- Attention: matmul, maps, softmax, matmul ---------------------------===//

/// Finds the matmul that `scores` come from, through maps.
MatmulOp traceScores(Value scores, unsigned depth = 0) {
  constexpr unsigned maxDepth = 9; // Scale, bias, cap and masks fit with room.
  if (!scores.hasOneUse() || depth > maxDepth)
    return {};
  if (auto stretched = scores.getDefiningOp<StretchOp>())
    return traceScores(stretched.getSource(), depth);
  auto map = scores.getDefiningOp<MapOp>();
  if (!map)
    return scores.getDefiningOp<MatmulOp>();
  for (Value input : map.getInputs())
    if (MatmulOp product = traceScores(input, depth + 1))
      return product;
  return {};
}

/// `where(isnan(p), 0, p)`, if that is all that becomes of `p`.
Value withNaNZeroed(Value p) {
  if (!p.hasNUses(3))
    return {};
  for (Operation *user : p.getUsers()) {
    ValueRange choice = isa<MapOp>(user)
                            ? operandsOfMap<arith::SelectOp>(user->getResult(0))
                            : ValueRange();
    if (choice.empty() || choice[2] != p || knownReal(choice[1]) != 0.0 ||
        !llvm::equal(operandsOfMap<arith::CmpFOp>(choice[0]), ArrayRef{p, p}))
      continue;
    Operation *test = choice[0].getDefiningOp<MapOp>().getSoleOperation();
    if (cast<arith::CmpFOp>(test).getPredicate() == arith::CmpFPredicate::UNE)
      return user->getResult(0);
  }
  return {};
}

/// The map that only gives `value` another type, if that is all its use.
Value afterRelabelling(Value value) {
  Operation *user = soleUser(value);
  return isRelabelling(user) ? Value(user->getResult(0)) : value;
}

/// Exporters scale the queries and the keys. A kernel that is given them plain
/// can copy them as they are, and scales each score for nothing.
void scaleAfterwards(MatmulOp product) {
  // Within these, the plain product overflows only where little else is left.
  constexpr double minScale = 0x1p-10, maxScale = 1;
  double scale = 1;
  for (OpOperand &factor : product->getOpOperands()) {
    Product scaled(factor.get());
    if (scaled.factors.size() != 1 || scaled.scale < minScale ||
        !(scaled.scale <= maxScale) ||
        scaled.factors[0].getType() != factor.get().getType())
      continue;
    scale *= scaled.scale;
    factor.set(scaled.factors[0]);
  }
  if (scale == 1)
    return;
  OpOperand &use = *product->use_begin();
  GraphBuilder graph(use.getOwner());
  use.set((graph(product) * scale).value());
}

void recomposeAttention(SoftmaxOp softmax) {
  int64_t last = typeOf(softmax).getRank() - 1;
  Value zeroed = withNaNZeroed(softmax);
  Value weights = afterRelabelling(zeroed ? zeroed : softmax);
  auto second = dyn_cast_if_present<MatmulOp>(soleUser(weights));
  MatmulOp first = traceScores(softmax.getSource());
  if (softmax.getLog() || softmax.getAxes() != ArrayRef(last) || !first ||
      !second || second.getRhs() == weights ||
      elementTypeOf(first) != elementTypeOf(second))
    return;

  scaleAfterwards(first);
  GraphBuilder graph(second);
  graph.location = graph.ops.getFusedLoc(
      {first.getLoc(), softmax.getLoc(), second.getLoc()});
  replace(second,
          attention(graph(first.getLhs()),
                    moveAxis(graph(first.getRhs()), -1, -2),
                    graph(second.getRhs()),
                    {.safe = bool(zeroed), .maskable = softmax.getMaskable()},
                    first, softmax.getSource()));
}

struct RecomposePass : impl::RecomposePassBase<RecomposePass> {
  void runOnOperation() override {
    for (MapOp map : snapshot<MapOp>(getOperation())) {
      recomposeGelu(map);
      recomposeNorm(map);
    }
    eraseDeadOperations(getOperation());
    for (SoftmaxOp softmax : snapshot<SoftmaxOp>(getOperation()))
      recomposeAttention(softmax);
    eraseDeadOperations(getOperation());
  }
};

} // namespace
} // namespace kerf
