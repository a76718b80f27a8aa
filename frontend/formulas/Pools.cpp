#include "frontend/formulas/Pools.h"

namespace kerf {

Window withCeilMode(Tensor x, Window window) {

  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    SymInt reach = x.extent(axis + 2) + window.before[axis];
    SymInt stride = window.strides[axis], span = window.span(axis);
    SymInt last = min(ceilDiv(reach + window.after[axis] - span, stride),
                      floorDiv(reach - 1, stride));
    window.after[axis] = max(last * stride + span - reach, 0);
  }
  return window;
}

Tensor maxPool(Tensor x, const Window &window) {
  return channelsFirst(pool(Combiner::Max, channelsLast(x), window));
}

Tensor positionsOfLargest(Tensor x, Tensor largest, const Window &window) {
  GraphBuilder &graph = x.graph();
  x = channelsLast(x);
  largest = channelsLast(largest);
  if (graph.failed())
    return x;
  ArrayRef<SymInt> image = spatialPart(x.shape());
  Shape places = join(largest.shape(), numElements(window.tapShape()));
  auto under = [&](const Index &i) {
    return window.inputIndex(spatialPart(ArrayRef(i).drop_back()),
                             delinearize(i.back(), window.tapShape()));
  };
  Tensor pixel = graph.iota(
      places, [&](const Index &i) { return linearize(under(i), image); });
  Tensor isLargest = graph.fill(graph.ops.getI1Type(), {}, 1.0);
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    Tensor at =
        graph.iota(places, [&](const Index &i) { return under(i)[axis]; });
    isLargest = isLargest & (at >= 0) & (at < graph.sizes(image[axis], {}));
  }
  Tensor values = view(x, places, [&](const Index &i) {
    Index at = under(i);
    for (auto [coordinate, extent] : llvm::zip(at, image))
      coordinate = min(max(coordinate, 0), extent - 1);
    return join(i[0], at, i.end()[-2]);
  });
  isLargest = isLargest & (equal(values, unsqueeze(largest, -1)) |
                           notEqual(values, values));
  Tensor area = graph.sizes(numElements(image), {});
  return channelsFirst(
      squeeze(reduce(Combiner::Min, where(isLargest, pixel, area), -1), -1));
}

Tensor averagePool(Tensor x, Window window, const Window *counted) {
  x = channelsLast(x);
  Tensor sum = pool(Combiner::Sum, x, window);
  if (x.graph().failed())
    return x;

  // The divisor is the same pool over ones.
  Shape image(spatialPart(x.shape()));
  for (int64_t axis = 0; counted && axis < window.rank(); ++axis) {
    SymInt after = min(window.after[axis], counted->after[axis]);
    image[axis] += std::exchange(window.before[axis], 0) + after;
    window.after[axis] = window.after[axis] - after;
  }
  if (!window.isPadded())
    return channelsFirst(sum / double(llvm::product_of(window.taps)));
  Tensor ones = x.graph().fill(x.elementType(), join(1, image, 1), 1.0);
  return channelsFirst(sum / pool(Combiner::Sum, ones, window));
}

Tensor lpPool(Tensor x, double p, const std::optional<Window> &window) {
  x = channelsLast(pow(abs(x), p));
  Tensor sums = window ? pool(Combiner::Sum, x, *window)
                       : reduce(Combiner::Sum, x, axisRange(1, x.rank() - 1));
  return channelsFirst(pow(sums, 1 / p));
}

} // namespace kerf
