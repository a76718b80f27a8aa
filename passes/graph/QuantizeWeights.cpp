#include "ir/build/Packed.h"
#include "ir/build/Quantized.h"
#include "passes/Rewriting.h"

namespace kerf {

#define GEN_PASS_DEF_QUANTIZEWEIGHTSPASS
#include "passes/Passes.h.inc"

namespace {

/// A smaller weight takes little room, and is often a sensitive one.
constexpr int64_t minQuantizedElements = 1 << 12;
constexpr int64_t block = 32;

/// `rows`, which are [columns, depth], as a packed [depth, columns]. Each block
/// spans its own range with 4 bits, and one around zero with 8.
Tensor quantize(Tensor rows, int64_t bits) {
  GraphBuilder &graph = rows.graph();
  SymInt columns = rows.extent(0), depth = rows.extent(1),
         padded = roundUp(depth, block);
  Type byte = graph.ops.getIntegerType(8, false), type = rows.elementType();
  Tensor x =
      reshape(pad(rows, {0, 0}, {0, padded - depth}, scalarAttribute(type, 0)),
              {columns, floorDiv(padded, block), block});
  Tensor low = minimum(widen(reduce(Combiner::Min, x, 2)), 0),
         high = maximum(widen(reduce(Combiner::Max, x, 2)), 0);
  auto largestCode = double((1 << bits) - 1);
  // A bf16 has the range of an f32. The codes make up for its rounding.
  Tensor scales = convert(bits == 8 ? maximum(high, -low) / 127
                                    : (high - low) / largestCode,
                          graph.ops.getBF16Type());
  Tensor steps = where(equal(widen(scales), 0), 0, 1 / widen(scales));
  Tensor zeros = bits == 8 ? graph.fill(graph.ops.getF32Type(), {}, 128.0)
                           : minimum(round(-low * steps), largestCode);
  Tensor codes =
      convert(minimum(round(widen(x) * steps) + zeros, largestCode), byte);
  zeros = convert(zeros, byte);
  return unpackCodes(slice(reshape(codes, {columns, padded}), 1, 0, depth),
                     {.bits = bits,
                      .block = block,
                      .scales = squeeze(scales, 2),
                      .zeros = bits == 8 ? zeros : squeeze(zeros, 2)},
                     type);
}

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
      return known = transpose(quantize(weight, bits), {1, 0});
    Tensor matrix =
        reshape(weight, {numElements(shape.drop_back()), shape.back()});
    return known = reshape(quantize(transpose(matrix, {1, 0}), bits), shape);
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
