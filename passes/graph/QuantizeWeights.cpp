#include "ir/build/Packed.h"
#include "ir/build/Quantized.h"
#include "passes/Rewriting.h"

namespace kerf {

#define GEN_PASS_DEF_QUANTIZEWEIGHTSPASS
#include "passes/Passes.h.inc"

namespace {

class Quantizer {
public:
  explicit Quantizer(int64_t bits) : bits(bits) {}

  void run(ModuleOp module) {
    for (func::FuncOp function : module.getOps<func::FuncOp>())
      for (ProductOp product : snapshot<ProductOp>(function))
        quantizeWeight(product);
    // An embedding that is tied to a product reads that one's codes.
    for (func::FuncOp function : module.getOps<func::FuncOp>())
      for (GatherOp gather : snapshot<GatherOp>(function))
        quantizeTable(gather);
  }

private:
  bool qualifies(Value weight) {
    return weights.isWeight(weight) &&
           scalarTypeOf(elementTypeOf(weight)).isF32() &&
           typeOf(weight).getNumElements().constantTerm() >=
               minQuantizedElements;
  }

  /// As a matrix whose last axis stays, or else whose first does.
  Tensor quantized(Tensor weight, bool keepsLast) {
    Tensor &known = done[keepsLast][weight.value()];
    if (known)
      return weight.graph()(known.value());
    ArrayRef<SymInt> shape = weight.shape();
    if (!keepsLast)
      return known = transpose(quantizeInBlocks(weight, bits), {1, 0});
    Tensor matrix =
        reshape(weight, {numElements(shape.drop_back()), shape.back()});
    return known = reshape(quantizeInBlocks(transpose(matrix, {1, 0}), bits),
                           shape);
  }

  /// Builds right after `value`, so that all of its readers may use the result.
  static GraphBuilder after(Value value) {
    GraphBuilder graph(value.getDefiningOp()->getNextNode());
    graph.location = value.getLoc();
    return graph;
  }

  void quantizeWeight(ProductOp product) {
    Value weight = product.getWeight();
    if (!qualifies(weight) ||
        numElements(select(shapeOf(weight), product.getWeightBatchAxes())) != 1)
      return;
    auto view = weight.getDefiningOp<ViewOp>();
    bool isTransposed = view && view.getPermutation() == Axes{1, 0};
    Value source = isTransposed ? view.getSource() : weight;
    GraphBuilder graph = after(source);
    Tensor narrow = quantized(graph(source), !isTransposed);
    if (auto constant = source.getDefiningOp<ConstantOp>())
      multiplied.try_emplace(constant.getValue(), !isTransposed);
    GraphBuilder here(product);
    product->setOperand(
        1, (isTransposed ? transpose(here(narrow.value()), {1, 0}) : narrow)
               .value());
  }

  void quantizeTable(GatherOp gather) {
    Value table = gather.getSource();
    auto view = table.getDefiningOp<ViewOp>();
    bool isTransposed = view && view.getPermutation() == Axes{1, 0};
    auto constant =
        (isTransposed ? view.getSource() : table).getDefiningOp<ConstantOp>();
    if (!constant || !multiplied.contains(constant.getValue()))
      return;
    GraphBuilder graph = after(constant), here(gather);
    Tensor narrow = here(
        quantized(graph(constant), multiplied[constant.getValue()]).value());
    gather.getSourceMutable().set(
        (isTransposed ? transpose(narrow, {1, 0}) : narrow).value());
  }

  int64_t bits;
  WeightAnalysis weights;
  std::array<DenseMap<Value, Tensor>, 2> done; // By `keepsLast`.
  DenseMap<Attribute, bool> multiplied;        // The same, by the elements.
};

struct QuantizeWeightsPass
    : impl::QuantizeWeightsPassBase<QuantizeWeightsPass> {
  using Base::Base;

  void runOnOperation() override {
    if (bits)
      Quantizer(bits).run(getOperation());
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>()) {
      eraseDeadOperations(function);
      for (UnpackOp op : function.getOps<UnpackOp>())
        op.setRoundsLhs(op.getRoundsLhs() || roundsLhs);
    }
  }
};

} // namespace
} // namespace kerf
