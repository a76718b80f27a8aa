#include "codegen/emit/Product.h"

#include "codegen/emit/KernelEmitter.h"

namespace kerf {

/// False for a window of a wider buffer, whose pixels have gaps between them.
static bool hasAdjacentPixels(Value image) {
  Index index = coordinatesOf(shapeOf(image));
  std::optional<Access> access = findAccess(image, index);
  return !access || index.end()[-2].isConstant() ||
         strideOf(access->offset, index.end()[-2]) == shapeOf(image).back();
}

Product::Product(Operation *anchor, int64_t group)
    : lhs(anchor->getOperand(0)), rhs(anchor->getOperand(1)),
      columns(shapeOf(rhs).back()) {
  auto conv = dyn_cast<ConvOp>(anchor);
  if (!conv) {
    batch = Shape(shapeOf(lhs).drop_back(2));
    rows = shapeOf(lhs).take_back(2)[0];
    depth = shapeOf(lhs).back();
    return;
  }
  window = conv.getWindow();
  ArrayRef<SymInt> filter = shapeOf(rhs);
  batch = {filter.take_back(2)[0]};
  pixels = Shape(shapeOf(conv).drop_back());
  rows = numElements(pixels);

  // A line of the window is one run of memory, unless something breaks it up.
  bool lineIsRun = batch[0] == 1 && window->dilations.back() == 1 &&
                   window->before.back() == 0 && window->after.back() == 0 &&
                   mod(filter.take_back(3)[0], group) == 0 &&
                   (window->taps.back() == 1 || hasAdjacentPixels(lhs));
  ArrayRef<SymInt> summed = filter.drop_back(2);
  depthShape = Shape(summed.take_back(lineIsRun ? 2 : 1));
  segmentShape = Shape(summed.drop_back(depthShape.size()));
  depth = numElements(depthShape);
  segments = numElements(segmentShape).constantTerm();
}

Index Product::tapAndChannel(const SymInt &segment, const SymInt &k) const {
  return join(delinearize(segment, segmentShape), delinearize(k, depthShape));
}

Product::Element Product::lhsAt(const Index &which, const SymInt &row,
                                const SymInt &segment, const SymInt &k) const {
  if (!window)
    return {join(which, row, k), {}};
  Index pixel = delinearize(row, pixels), tap = tapAndChannel(segment, k);
  SymInt channel = which[0] * depthShape.back() + tap.pop_back_val();
  Index position = window->inputIndex(ArrayRef(pixel).drop_front(), tap);
  return {join(pixel[0], position, channel),
          paddingBounds(*window, position, lhs)};
}

Index Product::rhsAt(const Index &which, const SymInt &segment, const SymInt &k,
                     const SymInt &column) const {
  return window ? join(tapAndChannel(segment, k), which, column)
                : join(which, k, column);
}

Product::Element Product::lhsAt(const Index &which, const SymInt &row,
                                const SymInt &k) const {
  Index split = delinearize(k, {segments, depth});
  return lhsAt(which, row, split[0], split[1]);
}

Index Product::rhsAt(const Index &which, const SymInt &k,
                     const SymInt &column) const {
  Index split = delinearize(k, {segments, depth});
  return rhsAt(which, split[0], split[1], column);
}

Index Product::resultAt(const Index &which, const SymInt &row,
                        const SymInt &column) const {
  return window ? join(delinearize(row, pixels), which[0] * columns + column)
                : join(which, row, column);
}

} // namespace kerf
