#include "passes/precision/Bytes.h"

#include "ir/build/Quantized.h"
#include "ir/build/Rounding.h"
#include "ir/evaluate/Evaluator.h"
#include "passes/Rewriting.h"

#include <cfloat>

namespace kerf {
namespace {

bool isNonNegativeWithin(Value value, int steps) {
  if (std::optional<double> constant = knownReal(value))
    return *constant >= 0;
  Operation *op = value.getDefiningOp();
  if (!op || steps == 0)
    return false;
  auto holds = [&](Value operand) {
    return isNonNegativeWithin(operand, steps - 1);
  };
  if (!operandsOfMap<arith::MaximumFOp>(value).empty())
    return llvm::any_of(op->getOperands(), holds);
  bool keepsSigns = isa<MovementOp, ConcatOp, PoolOp, ReduceOp>(op) ||
                    !operandsOfMap<arith::MinimumFOp>(value).empty() ||
                    !operandsOfMap<arith::MulFOp>(value).empty() ||
                    !operandsOfMap<arith::DivFOp>(value).empty();
  return keepsSigns && llvm::all_of(tensorOperands(op), holds);
}

Tensor vectorOf(GraphBuilder &graph, const std::vector<float> &values) {
  return graph.constant(
      Literal::from(graph.ops.getF32Type(), {std::ssize(values)}, values));
}

/// The bytes for `steps`, which are reals over their `scale`.
Quantized bytesOf(Tensor steps, Tensor scale, double zero) {
  GraphBuilder &graph = steps.graph();
  Tensor point = graph.fill(graph.ops.getIntegerType(8, false), {}, zero);
  return {requantize(steps, point), scale, point};
}

/// With a scale for each index of the first axis. One that is not finite makes
/// the results NaN.
Quantized roundAsItRuns(Tensor x, bool isUnsigned) {
  Tensor largest = reduce(Combiner::Max, abs(x), axisRange(1, x.rank()));
  Tensor scale = largest / (isUnsigned ? UINT8_MAX : INT8_MAX) + FLT_MIN;
  return bytesOf(x * (1 / scale), scale, isUnsigned ? 0 : -INT8_MIN);
}

Quantized roundToRange(Tensor x, const Calibration &known) {
  GraphBuilder &graph = x.graph();
  float scale = std::max((known.high - known.low) / UINT8_MAX, FLT_MIN);
  return bytesOf(x * (1 / (vectorOf(graph, known.divisors) * scale)),
                 graph.fill(x.elementType(), {}, scale),
                 std::round(-known.low / scale));
}

Quantized roundLhs(ProductOp product, Tensor x, const Calibration *known) {
  bool isUnsigned = isNonNegative(x.value());
  if (!known)
    return roundAsItRuns(x, isUnsigned);
  if (isa<ConvOp>(*product))
    return roundToRange(x, *known);
  if (known->centers)
    x = x - vectorOf(x.graph(), known->means);
  return roundAsItRuns(x * (1 / vectorOf(x.graph(), known->divisors)),
                       isUnsigned && !known->centers);
}

/// Calls `visit` with each row of `weight`, and the channel of lhs that it is
/// for.
void forEachRow(
    const Literal &weight, size_t channels,
    function_ref<void(int64_t first, MutableArrayRef<float>, size_t)> visit) {
  std::vector<float> row(weight.shape().back());
  for (int64_t first = 0, number = 0; first < weight.size();
       first += std::ssize(row), ++number) {
    weight.read<float>(first, row);
    visit(first, row, number % channels);
  }
}

/// What lhs is divided by, the weight is multiplied by.
Literal withOutliers(const Literal &weight, const Calibration &known) {
  Literal moved(weight.elementType(), weight.shape());
  forEachRow(weight, known.divisors.size(),
             [&](int64_t first, MutableArrayRef<float> row, size_t channel) {
               for (float &x : row)
                 x *= known.divisors[channel];
               moved.write<float>(first, row);
             });
  return moved;
}

/// What the product of the rounded factors lacks, for a lhs that has its means.
std::vector<float> biasFor(const Literal &weight, const RoundedWeight &rounded,
                           const Calibration &known) {
  auto responseOf = [&](const Literal &matrix) {
    std::vector<double> sums(matrix.shape().back());
    forEachRow(matrix, known.means.size(),
               [&](int64_t, ArrayRef<float> row, size_t channel) {
                 double mean = known.means[channel] / known.divisors[channel];
                 for (size_t i = 0; i < row.size(); ++i)
                   sums[i] += mean * row[i];
               });
    return sums;
  };
  std::vector<double> lacking = responseOf(weight);
  if (!known.centers)
    for (auto [sum, made, scale] :
         llvm::zip(lacking, responseOf(rounded.integers),
                   rounded.scales.values<double>()))
      sum -= made * scale;
  return {lacking.begin(), lacking.end()};
}

} // namespace

bool isNonNegative(Value value) {
  constexpr int steps = 6; // A ReLU6, a pool, a mean and its reshapes.
  return isNonNegativeWithin(value, steps);
}

/// A 3x3 conv gets more from Winograd's algorithm, which needs no such bound.
bool getsSmallPairs(ProductOp product, const ByteOptions &options) {
  auto conv = dyn_cast<ConvOp>(*product);
  return options.wantsSmallPairs &&
         !(conv && conv.getWindow().taps == Axes{3, 3} &&
           conv.getWindow().strides == Axes{1, 1});
}

Tensor multiplyBytes(ProductOp product, GraphBuilder &graph,
                     const ByteOptions &options) {
  const Calibration *known = options.calibration;
  Literal weight;
  if (Error error = Evaluator().evaluate(product.getWeight()).moveInto(weight))
    return graph.fail("{}", llvm::toString(std::move(error)));
  if (known)
    weight = withOutliers(weight, *known);
  bool hasSmallPairs = getsSmallPairs(product, options);
  Type byte = graph.ops.getI8Type();
  RoundedWeight rounded =
      roundColumns(weight, axisRange(0, product.getWeightDepthAxis() + 1), byte,
                   [&](const WeightColumn &column) {
                     // Two roundings add at most 1 to a pair, which makes it
                     // 128.
                     return std::max(column.largest,
                                     hasSmallPairs ? column.largestPair : 0) /
                            INT8_MAX;
                   });
  Quantized x = roundLhs(product, graph(product->getOperand(0)), known),
            w{graph.constant(rounded.integers), graph.constant(rounded.scales),
              graph.fill(byte, {}, 0.0)};
  auto conv = dyn_cast<ConvOp>(*product);
  Tensor sums =
      conv ? integerConv(x, w, conv.getWindow()) : integerMatmul(x, w);
  // A fixed scale of lhs folds into the weight's.
  Tensor result = conv && known ? asFloat(sums) * (flatten(w.scale) * x.scale)
                                : asFloat(sums) * flatten(w.scale) * x.scale;
  return known ? result + vectorOf(graph, biasFor(weight, rounded, *known))
               : result;
}

} // namespace kerf
