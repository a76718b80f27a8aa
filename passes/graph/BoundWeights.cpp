// Constant weights can prove that a product of bytes needs fewer bits than its
// types do, which lets it use faster arithmetic.
//
// Some CPUs are faster if two neighbouring terms along the depth can be summed
// in 16 bits. With any lhs, that holds just if the two weights add up to at
// most 128. Weights that share one scale seldom break that. Where a few do,
// their excess moves to extra rows of the weight, and lhs repeats the columns
// that those rows are for.

#include "ir/Kernels.h"
#include "ir/evaluate/Evaluator.h"
#include "passes/Rewriting.h"

namespace kerf {

#define GEN_PASS_DEF_BOUNDWEIGHTSPASS
#include "passes/Passes.h.inc"

namespace {

constexpr int maxPair = INT16_MAX / UINT8_MAX;
/// The gain is a quarter, of which the extra rows should take little.
constexpr int64_t depthPerExtraRow = 16;
/// Extra rows come in so many, so that like layers still share their code.
constexpr int64_t rowsAtOnce = 16;

/// [slices, depth, columns]
struct Weights {
  std::vector<int8_t> values;
  int64_t depth, columns;

  /// Gives the first weight of each pair that is too large, and by how much.
  void forEachExcess(function_ref<void(int64_t, int)> visit) const {
    for (int64_t row = 0; row < std::ssize(values) / columns; ++row) {
      if (row % depth % 2 != 0 || row % depth == depth - 1)
        continue;
      for (int64_t at = row * columns; at < (row + 1) * columns; ++at)
        if (int sum = values[at] + values[at + columns];
            std::abs(sum) > maxPair)
          visit(at, sum - std::clamp(sum, -maxPair, maxPair));
    }
  }

  /// The most that a sum can be either way, with unsigned bytes.
  int64_t largestSum() const {
    std::vector<int64_t> ups(columns), downs(columns);
    for (auto [at, weight] : llvm::enumerate(values))
      (weight > 0 ? ups : downs)[at % columns] += std::abs(weight);
    return UINT8_MAX *
           std::max(*llvm::max_element(ups), *llvm::max_element(downs));
  }

  bool haveSmallPairs() const {
    bool bounded = true;
    forEachExcess([&](int64_t, int) { bounded = false; });
    return bounded;
  }
};

/// Null if that would take too many rows.
Operation *moveExcess(MatmulOp op, const Weights &weights) {
  int64_t columns = weights.columns;
  Weights moved = weights;
  std::vector<int64_t> sources; // Of the extra rows.
  weights.forEachExcess([&](int64_t at, int excess) {
    if (sources.empty() || sources.back() != at / columns) {
      sources.push_back(at / columns);
      moved.values.resize(moved.values.size() + columns);
    }
    moved.values[at] = int8_t(moved.values[at] - excess);
    moved.values.end()[at % columns - columns] = int8_t(excess);
  });
  if (std::ssize(sources) > weights.depth / depthPerExtraRow)
    return nullptr;
  sources.resize(llvm::alignTo(sources.size(), rowsAtOnce));
  moved.depth += std::ssize(sources);
  moved.values.resize(moved.depth * columns);
  if (!moved.haveSmallPairs())
    return nullptr;

  GraphBuilder graph(op);
  Tensor lhs = graph(op.getLhs());
  Tensor picks = graph.constant(
      Literal::from(graph.ops.getI64Type(), {std::ssize(sources)}, sources));
  Tensor product = matmul(
      concat({lhs, take(lhs, picks, 1)}, 1),
      graph.constant(Literal::from(elementTypeOf(op.getRhs()),
                                   {moved.depth, columns}, moved.values)));
  replace(op, product);
  return product.value().getDefiningOp();
}

void bound(ProductOp product, bool wantsPairs) {
  Expected<Literal> elements = Evaluator().evaluate(product.getWeight());
  if (!elements) // The library's writer will report it.
    return llvm::consumeError(elements.takeError());
  ArrayRef<int64_t> shape =
      elements->shape().drop_front(product.getWeightDepthAxis());
  Weights weights{elements->values<int8_t>(), shape.front(),
                  llvm::product_of(shape.drop_front())};
  if (weights.values.empty())
    return;
  if (isa<ConvOp>(*product) && weights.largestSum() <= maxSmallSum)
    product->setAttr(smallSumsAttribute, UnitAttr::get(product->getContext()));
  if (!wantsPairs)
    return;
  Operation *bounded =
      weights.haveSmallPairs() ? product.getOperation() : nullptr;
  if (auto plain = dyn_cast<MatmulOp>(*product);
      !bounded && plain && elements->shape().size() == 2)
    bounded = moveExcess(plain, weights);
  if (bounded)
    bounded->setAttr(smallPairsAttribute, UnitAttr::get(bounded->getContext()));
}

struct BoundWeightsPass : impl::BoundWeightsPassBase<BoundWeightsPass> {
  using Base::Base;

  void runOnOperation() override {
    WeightAnalysis weights;
    SmallVector<ProductOp> products;
    for (ProductOp product : getOperation().getOps<ProductOp>())
      if (elementTypeOf(product->getOperand(0)).isUnsignedInteger(8) &&
          elementTypeOf(product.getWeight()).isSignlessInteger(8) &&
          !product->hasAttr(smallPairsAttribute) &&
          weights.isConstant(product.getWeight()) &&
          !weights.isConstant(product->getOperand(0)))
        products.push_back(product);
    for (ProductOp product : products)
      if (pairs || isa<ConvOp>(*product))
        bound(product, pairs);
    eraseDeadOperations(getOperation());
  }
};

} // namespace
} // namespace kerf
