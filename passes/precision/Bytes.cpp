#include "passes/precision/Bytes.h"

#include "ir/build/Quantized.h"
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

Quantized roundWeight(Tensor weight, ArrayRef<int64_t> depthAxes,
                      bool hasSmallPairs) {
  // Two roundings add at most 1 to a pair, which makes it 128.
  Tensor scales = scalesOfColumns(weight, depthAxes, [&](const Column &column) {
    return std::max(column.largest, hasSmallPairs ? column.largestPair : 0) /
           INT8_MAX;
  });
  Type byte = weight.graph().ops.getI8Type();
  return {roundedQuotient(weight, scales, byte), scales,
          weight.graph().fill(byte, {}, 0.0)};
}

/// What `weight` makes of a lhs that has those values in its `channels`.
Tensor responseTo(Tensor channels, Tensor weight, int64_t depthAxis) {
  ArrayRef<SymInt> depth = weight.shape().take_front(depthAxis + 1);
  return flatten(
      matmul(reshape(broadcastTo(channels, depth), {1, numElements(depth)}),
             reshape(weight, {numElements(depth), weight.extent(-1)})));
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
  int64_t depthAxis = product.getWeightDepthAxis();
  Tensor weight = graph(product.getWeight()), divisors;
  if (known) {
    divisors = vectorOf(graph, known->divisors);
    weight =
        weight * unsqueeze(divisors, axisRange(1, weight.rank() - depthAxis));
  }
  Quantized x = roundLhs(product, graph(product->getOperand(0)), known),
            w = roundWeight(weight, axisRange(0, depthAxis + 1),
                            getsSmallPairs(product, options));
  auto conv = dyn_cast<ConvOp>(*product);
  Tensor sums =
      conv ? integerConv(x, w, conv.getWindow()) : integerMatmul(x, w);
  Tensor result = asFloat(sums) * (flatten(w.scale) * x.scale);
  if (!known)
    return result;
  Tensor missed =
      known->centers ? weight : weight - asFloat(w.values) * w.scale;
  return result + responseTo(vectorOf(graph, known->means) / divisors, missed,
                             depthAxis);
}

} // namespace kerf
