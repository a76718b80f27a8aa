// What the operations that move or map single elements say of themselves.

#include "ir/Dialect.h"

namespace kerf {

std::optional<Axes> ViewOp::getPermutation() {
  ArrayRef<SymInt> from = shapeOf(getSource()), to = shapeOf(getResult());
  if (from.size() != to.size())
    return std::nullopt;
  Index coordinates = coordinatesOf(to);
  Index map = applyMap(getMap(), coordinates);
  Axes order;
  for (auto [coordinate, extent] : llvm::zip(coordinates, to)) {
    // Axes of extent 1 all look alike, so they are paired in order.
    int64_t axis = 0;
    while (axis < std::ssize(from) &&
           (map[axis] != coordinate || from[axis] != extent ||
            llvm::is_contained(order, axis)))
      ++axis;
    if (axis == std::ssize(from))
      return std::nullopt;
    order.push_back(axis);
  }
  return order;
}

bool ViewOp::isBroadcast() {
  // Typical sizes would hide a broadcast along a batch of 1.
  SymInt from = typeOf(getSource()).getNumElements();
  SymInt to = getType().getNumElements();
  return !provablyLessEqual(to, from) && to.typical() >= from.typical();
}

Index ViewOp::getSourceIndex(ArrayRef<SymInt> index) {
  return applyMap(getMap(), index);
}

std::optional<Index> ViewOp::getResultIndex(ArrayRef<SymInt> index) {
  std::optional<Axes> order = getPermutation();
  return order ? std::optional(select(index, *order)) : std::nullopt;
}

Index ReshapeOp::getSourceIndex(ArrayRef<SymInt> index) {
  return reshapeIndex(index, getType().getShape(), shapeOf(getSource()));
}

std::optional<Index> ReshapeOp::getResultIndex(ArrayRef<SymInt> index) {
  return reshapeIndex(index, shapeOf(getSource()), getType().getShape());
}

Shape StretchOp::getRepeats() {
  Shape repeats;
  for (auto [from, to] : llvm::zip(shapeOf(getSource()), getType().getShape()))
    repeats.push_back(to - from + 1);
  return repeats;
}

/// Only in the general form of a kernel is a stretch more than a copy.
Index StretchOp::getSourceIndex(ArrayRef<SymInt> index) {
  Index from(index);
  if ((*this)->getParentOp()->hasAttr(generalAttribute))
    for (auto [coordinate, extent, repeats] :
         llvm::zip(from, shapeOf(getSource()), getRepeats()))
      coordinate = repeats == 1 ? coordinate : min(coordinate, extent - 1);
  return from;
}

Index PartOp::getResultIndex(ArrayRef<SymInt> index) {
  Index moved(index);
  moved[getAxis()] += getStart().front();
  return moved;
}

void ConcatOp::permuteAxes(ArrayRef<int64_t> order) {
  setAxis(order[getAxis()]);
}

void PadOp::permuteAxes(ArrayRef<int64_t> order) {
  setBefore(select(getBefore(), inversePermutation(order)));
  setAfter(select(getAfter(), inversePermutation(order)));
}

/// It must leave the other axes as they are, as a resize's gathers do.
bool GatherOp::isPermutable() {
  Index index = coordinatesOf(getType().getShape());
  return getType().getRank() == typeOf(getSource()).getRank() &&
         applyMap(getMap(), index) == without(index, int64_t(getAxis()));
}

void GatherOp::permuteAxes(ArrayRef<int64_t> order) {
  int64_t axis = order[getAxis()];
  setAxis(axis);
  setMap(makeMap(without(coordinatesOf(getType().getShape()), axis)));
}

Operation *MapOp::getSoleOperation() {
  Block &block = *getBody();
  Operation &first = block.front();
  bool isSole = first.getNextNode() == &block.back() &&
                llvm::equal(first.getOperands(), block.getArguments()) &&
                llvm::equal(first.getResults(), block.back().getOperands());
  return isSole ? &first : nullptr;
}

bool isRearrangement(Operation *op) {
  auto view = dyn_cast_if_present<ViewOp>(op);
  return view ? view.getPermutation().has_value()
              : isa_and_present<ReshapeOp>(op);
}

bool isRelabelling(Operation *op) {
  auto map = dyn_cast_if_present<MapOp>(op);
  return map && map.getNumOperands() == 1 &&
         map.getBody()->without_terminator().empty();
}

bool isWidening(Operation *op) {
  return isRelabelling(op) && isNarrowFloat(elementTypeOf(op->getOperand(0))) &&
         elementTypeOf(op->getResult(0)).isF32();
}

} // namespace kerf
