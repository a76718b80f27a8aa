#include "frontend/formulas/UnfoldedConv.h"

#include "frontend/formulas/Conv.h"

namespace kerf {

Tensor unfoldedConv(Tensor x, Tensor filter, int64_t groups,
                    const Window &window) {
  GraphBuilder &graph = x.graph();
  SymInt inputs = filter.extent(1),
         outputs = floorDiv(filter.extent(0), groups);
  ArrayRef<SymInt> taps = filter.shape().drop_front(2);
  x = withExtent(x, -1, groups * inputs);
  Shape pixels{x.extent(0)};
  for (auto [extent, span, stride] : llvm::zip(
           spatialPart(x.shape()), spansOf(filter, window), window.strides)) {
    pixels.push_back(floorDiv(extent - span, stride) + 1);
    graph.require(Relation::Ordered, 0, pixels.back(), "the window");
  }
  if (graph.failed())
    return x;

  Window unpadded = window;
  unpadded.before = Shape(window.rank());
  Tensor windows =
      view(x, join(groups, pixels, taps, inputs), [&](const Index &i) {
        ArrayRef<SymInt> place = ArrayRef(i).drop_front(2).drop_back();
        return join(i[1],
                    unpadded.inputIndex(place.take_front(taps.size()),
                                        place.take_back(taps.size())),
                    i[0] * inputs + i.back());
      });
  SymInt depth = numElements(taps) * inputs;
  Tensor columns = reshape(channelsLast(filter), {groups, outputs, depth});
  Tensor y = matmul(reshape(windows, {groups, numElements(pixels), depth}),
                    moveAxis(columns, 1, 2));
  return reshape(moveAxis(y, 0, 1), join(pixels, groups * outputs));
}

/// A plain conv with the reversed filter, once zeros are between the inputs.
Tensor unfoldedConvTranspose(Tensor x, Tensor filter, int64_t groups,
                             const Window &window) {
  Shape spans = spansOf(filter, window);
  TypedAttr zero = scalarAttribute(x.elementType(), 0);
  for (int64_t axis = 1; axis <= window.rank() && !x.graph().failed(); ++axis) {
    int64_t stride = window.strides[axis - 1];
    Shape gaps(x.rank() + 1), spread(x.shape()), margin(x.rank());
    gaps[axis + 1] = stride - 1;
    spread[axis] *= stride;
    margin[axis] = spans[axis - 1] - 1;
    x = reshape(pad(unsqueeze(x, axis + 1), Shape(gaps.size()), gaps, zero),
                spread);
    x = pad(x, margin, margin, zero);
    filter = reverse(filter, axis + 1);
  }
  // [inputs, outputs of a group, ...] becomes [outputs, inputs of a group,
  // ...].
  SymInt inputs = floorDiv(filter.extent(0), groups),
         outputs = filter.extent(1);
  if (x.graph().failed())
    return x;
  ArrayRef<SymInt> taps = filter.shape().drop_front(2);
  filter = moveAxis(reshape(filter, join(groups, inputs, outputs, taps)), 1, 2);
  Window dense = window;
  llvm::fill(dense.strides, 1);
  return unfoldedConv(x, reshape(filter, join(groups * outputs, inputs, taps)),
                      groups, dense);
}

} // namespace kerf
