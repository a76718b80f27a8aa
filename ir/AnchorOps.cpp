// What each anchor says of itself, through the interfaces of Interfaces.td.

#include "ir/Dialect.h"

namespace kerf {

ValueRange factorsOf(Operation *op) {
  auto contraction = dyn_cast_if_present<ContractionOp>(op);
  return contraction ? contraction.getFactors() : ValueRange();
}

SymInt workPerElement(Operation *anchor) {
  return anchor ? cast<AnchorOp>(anchor).getWorkPerElement() : 1;
}

bool canRunAlongLines(Operation *anchor) {
  // A longer step leaves little of what is loaded.
  constexpr int64_t minLine = 24, maxStep = 5;
  // Beyond these, a tile pays for two transposes.
  constexpr int64_t maxInputs = 8, maxInputsOfGroup = 16, maxInputsOfPixel = 32;
  if (!isa_and_present<PoolOp, ConvOp>(anchor))
    return false;
  Window window = cast<WindowedOp>(anchor).getWindow();
  if (window.rank() == 0 || window.strides.back() > maxStep)
    return false;
  ArrayRef<SymInt> shape = shapeOf(anchor->getResult(0));
  // A shorter line will do, where the channels would fill even fewer lanes.
  constexpr int64_t shortLine = 8;
  int64_t line = shape.end()[-2].typical();
  bool isLong =
      line >= std::clamp(2 * shape.back().typical(), shortLine, minLine);
  auto conv = dyn_cast<ConvOp>(anchor);
  if (!conv)
    return isLong && !elementTypeOf(anchor->getOperand(0)).isInteger(1);
  ArrayRef<SymInt> channels = shapeOf(conv.getFilter()).take_back(3);
  // Nothing else has whole vectors for groups that change their channels.
  bool isAwkward = channels[1] != 1 && channels[0] != channels[2];
  // The outputs of a longer sum would not share their loads.
  if (channels[2] != 1 && workPerElement(anchor).typical() > 4 * maxSerialTerms)
    return false;
  bool isPointwise = llvm::product_of(window.taps) == 1;
  int64_t most = isPointwise        ? maxInputsOfPixel
                 : channels[1] != 1 ? maxInputsOfGroup
                                    : maxInputs;
  return elementTypeOf(conv).isFloat() && isStatic(channels) &&
         (isLong || (isAwkward && line >= shortLine) ||
          (isPointwise && line >= minLine / 2)) &&
         (hasFewOutputs(anchor) || channels[0].constantTerm() <= most);
}

bool hasFewOutputs(Operation *anchor) {
  constexpr int64_t few = 4;
  auto conv = dyn_cast<ConvOp>(anchor);
  if (!conv)
    return true;
  ArrayRef<SymInt> channels = shapeOf(conv.getFilter()).take_back(3);
  bool isAlone = channels[0] == 1 || channels[1] == 1;
  return provablyLessEqual(channels[2], isAlone ? 2 * few : few);
}

ArrayRef<int64_t> reducedAxes(Operation *anchor) {
  auto reducing = dyn_cast_if_present<ReducingOp>(anchor);
  return reducing ? reducing.getAxes() : ArrayRef<int64_t>();
}

//===- Slices -------------------------------------------------------------===//

/// Two for a slice's statistics, and one for its result.
static constexpr int64_t normalizingPasses = 3;

static Axes permuted(ArrayRef<int64_t> axes, ArrayRef<int64_t> order) {
  Axes moved =
      llvm::map_to_vector<4>(axes, [&](int64_t axis) { return order[axis]; });
  llvm::sort(moved);
  return moved;
}

SymInt ReduceOp::getWorkPerElement() {
  return numElements(select(shapeOf(getSource()), getAxes()));
}
Axes ReduceOp::getSliceAxes() { return Axes(getAxes()); }
void ReduceOp::permuteAxes(ArrayRef<int64_t> order) {
  setAxes(permuted(getAxes(), order));
}

SymInt SoftmaxOp::getWorkPerElement() { return normalizingPasses; }
Axes SoftmaxOp::getSliceAxes() { return Axes(getAxes()); }
Axes SoftmaxOp::getOperandsAlong(int64_t axis) {
  return llvm::is_contained(getAxes(), axis) ? Axes() : Axes{0};
}
void SoftmaxOp::permuteAxes(ArrayRef<int64_t> order) {
  setAxes(permuted(getAxes(), order));
}

SymInt NormOp::getWorkPerElement() { return normalizingPasses; }
Axes NormOp::getSliceAxes() { return Axes(getAxes()); }
Axes NormOp::getOperandsAlong(int64_t axis) {
  return llvm::is_contained(getAxes(), axis) ? Axes() : Axes{0};
}
void NormOp::permuteAxes(ArrayRef<int64_t> order) {
  setAxes(permuted(getAxes(), order));
}

/// A load, a step and a store, which cannot overlap with the next element's.
static constexpr int64_t serialSteps = 3;

SymInt ScanOp::getWorkPerElement() { return serialSteps; }
Axes ScanOp::getSliceAxes() { return {int64_t(getAxis())}; }

SymInt SortOp::getWorkPerElement() { return serialSteps; }
Axes SortOp::getSliceAxes() { return {int64_t(getAxis())}; }
Reading SortOp::getReading(unsigned) { return Reading::Repeatedly; }

SymInt ScatterOp::getWorkPerElement() { return serialSteps; }
Axes ScatterOp::getSliceAxes() { return {int64_t(getAxis())}; }

SymInt SuppressOp::getWorkPerElement() { return serialSteps; }
Axes SuppressOp::getSliceAxes() { return {getType().getRank() - 1}; }

//===- Matmul and attention -----------------------------------------------===//

SymInt MatmulOp::getWorkPerElement() { return shapeOf(getLhs()).back(); }
Axes MatmulOp::getOperandsAlong(int64_t axis) {
  return axis == getType().getRank() - 2 ? Axes{0} : Axes();
}
Axes MatmulOp::getWeightBatchAxes() {
  return axisRange(0, getType().getRank() - 2);
}
int64_t MatmulOp::getWeightDepthAxis() { return getType().getRank() - 2; }

SymInt AttentionOp::getWorkPerElement() {
  return 2 * shapeOf(getKey()).take_back(2)[0];
}
ValueRange AttentionOp::getFactors() { return getOperands().take_front(3); }

/// Causality depends on a query's position, which a part of them would lose.
Axes AttentionOp::getOperandsAlong(int64_t axis) {
  if (axis != getType().getRank() - 2 || getCausal())
    return {};
  Axes operands = axisRange(0, getNumOperands());
  operands.erase(operands.begin() + 1, operands.begin() + 3); // Key and value.
  return operands;
}

Index AttentionOp::getKeyBatch(ArrayRef<SymInt> batch) {
  Index shared(batch);
  if (!batch.empty()) {
    const SymInt &heads = shapeOf(getQuery()).take_back(3)[0],
                 &keyHeads = shapeOf(getKey()).take_back(3)[0];
    if (heads != keyHeads)
      shared.back() = floorDiv(batch.back(), floorDiv(heads, keyHeads));
  }
  return shared;
}

std::optional<SymInt> AttentionOp::getEarlierKeys() {
  if (!getCausal())
    return std::nullopt;
  return getCausal() == Causality::First
             ? 0
             : shapeOf(getKey()).take_back(2)[0] -
                   shapeOf(getQuery()).take_back(2)[0];
}

/// Five products, for three gradients.
SymInt AttentionGradientOp::getWorkPerElement() {
  return floorDiv(5 * getKeyCount(), 3);
}
ValueRange AttentionGradientOp::getFactors() {
  return getOperands().take_front(4);
}

//===- Windows ------------------------------------------------------------===//

Window ConvOp::getWindow() {
  Axes taps;
  for (const SymInt &extent : shapeOf(getFilter()).drop_back(3))
    taps.push_back(extent.constantTerm());
  return {taps, Axes(getStrides()), Axes(getDilations()), Shape(getBefore()),
          Shape(getAfter())};
}

Window WinogradOp::getWindow() {
  return {Axes(getTaps()),
          Axes(getStrides()),
          {1, 1},
          Shape(getBefore()),
          Shape(getAfter())};
}

Window PoolOp::getWindow() {
  return {Axes(getTaps()), Axes(getStrides()), Axes(getDilations()),
          Shape(getBefore()), Shape(getAfter())};
}

SymInt ConvOp::getWorkPerElement() {
  return numElements(shapeOf(getFilter()).drop_back(2));
}
Axes ConvOp::getWeightBatchAxes() {
  return {typeOf(getFilter()).getRank() - 2};
}
int64_t ConvOp::getWeightDepthAxis() {
  return typeOf(getFilter()).getRank() - 3;
}
Reading ConvOp::getReading(unsigned operand) {
  if (operand > 0)
    return Reading::Repeatedly;
  return llvm::product_of(getWindow().taps) == 1 ? Reading::Once
                                                 : Reading::FromMemory;
}

SymInt WinogradOp::getWorkPerElement() {
  return llvm::product_of(getTaps()) * shapeOf(getSource()).back();
}
Axes WinogradOp::getWeightBatchAxes() { return {}; }
int64_t WinogradOp::getWeightDepthAxis() { return 2; }
Reading WinogradOp::getReading(unsigned) { return Reading::FromMemory; }

Window FilterGradientOp::getWindow() {
  Window window{Axes(getTaps()), Axes(getStrides()), Axes(getDilations()),
                join(getBefore())};
  for (int64_t axis = 0; axis < std::ssize(getTaps()); ++axis)
    window.after.push_back(
        max((shapeOf(getGradient())[axis + 1] - 1) * window.strides[axis] +
                window.span(axis) - window.before[axis] -
                shapeOf(getSource())[axis + 1],
            0));
  return window;
}
SymInt FilterGradientOp::getFirstLine(const SymInt &part, int64_t height) {
  ArrayRef<SymInt> shape = shapeOf(getGradient());
  SymInt lines = ceilDiv(shape[1], height),
         bands = ceilDiv(shape[1], bandHeight);
  auto parts = int64_t(getParts());
  if (parts == 1 || mod(shape[0], parts) == 0)
    return part * floorDiv(shape[0], parts) * lines;
  SymInt band = floorDiv(shape[0] * bands * part, parts);
  return floorDiv(band, bands) * lines +
         mod(band, bands) * (bandHeight / height);
}
SymInt FilterGradientOp::getWorkPerElement() {
  return ceilDiv(numElements(shapeOf(getGradient()).drop_back()),
                 int64_t(getParts()));
}
Reading FilterGradientOp::getReading(unsigned) { return Reading::FromMemory; }

SymInt PoolOp::getWorkPerElement() { return llvm::product_of(getTaps()); }
Reading PoolOp::getReading(unsigned) {
  return getTaps() == getStrides() && llvm::product_of(getDilations()) == 1
             ? Reading::OnceInRuns
             : Reading::InRuns;
}

} // namespace kerf
