#include "frontend/formulas/Pools.h"

#include "frontend/formulas/Functions.h"

namespace kerf {
namespace {

/// The windows of an adaptive pool, each filled up to the size of the largest.
/// Tensors here are [batch, channels, windows..., taps...].
class AdaptiveWindows {
public:
  AdaptiveWindows(Tensor x, ArrayRef<SymInt> extents)
      : x(x), image(x.shape().drop_front(2)), extents(extents) {
    for (auto [from, to] : llvm::zip(image, extents)) {
      x.graph().require(Relation::Ordered, 1, from, "the image");
      taps.push_back(mod(from, to) == 0 ? floorDiv(from, to)
                                        : min(ceilDiv(from, to) + 1, from));
    }
  }

  /// The plain window that does the same, if there is one.
  std::optional<Window> asPlain() const {
    Axes sizes;
    for (auto [from, to, count] : llvm::zip(image, extents, taps)) {
      if (!count.isConstant() || from != to * count)
        return std::nullopt;
      sizes.push_back(count.constantTerm());
    }
    return Window{sizes, sizes, Axes(sizes.size(), 1), Shape(sizes.size()),
                  Shape(sizes.size())};
  }

  Axes tapAxes() const {
    return axisRange(x.rank(), x.rank() + std::ssize(taps));
  }

  /// A tap beyond its window repeats the window's last.
  Tensor values() const {
    return view(
        x, join(x.shape().take_front(2), extents, taps), [&](const Index &i) {
          return join(i[0], i[1], pixelUnder(ArrayRef(i).drop_front(2)));
        });
  }
  Tensor positions() const {
    return x.graph().iota(join(extents, taps), [&](const Index &i) {
      return linearize(pixelUnder(i), image);
    });
  }
  Tensor isWithin() const {
    auto roomAt = [&](const Index &i) {
      SymInt room = 1;
      for (size_t axis = 0; axis < taps.size(); ++axis)
        room = min(room, end(axis, i) - start(axis, i) - i[taps.size() + axis]);
      return room;
    };
    return x.graph().iota(join(extents, taps), roomAt) > 0;
  }

private:
  SymInt start(size_t axis, ArrayRef<SymInt> i) const {
    return floorDiv(i[axis] * image[axis], extents[axis]);
  }
  SymInt end(size_t axis, ArrayRef<SymInt> i) const {
    return ceilDiv((i[axis] + 1) * image[axis], extents[axis]);
  }
  Index pixelUnder(ArrayRef<SymInt> i) const {
    Index pixel;
    for (size_t axis = 0; axis < taps.size(); ++axis)
      pixel.push_back(
          min(start(axis, i) + i[taps.size() + axis], end(axis, i) - 1));
    return pixel;
  }

  Tensor x;
  Shape image, extents, taps;
};

/// A large window is taken an axis at a time.
Tensor poolByAxes(Combiner combiner, Tensor x, const Window &window) {
  // Of another pass over the image, in taps.
  constexpr int64_t passCost = 12;
  // For each result. An earlier pass is over the later axes before they shrink.
  int64_t cost = -passCost, results = 1;
  for (int64_t axis = window.rank(); axis-- > 0;) {
    cost += window.taps[axis] * results + passCost;
    results *= window.strides[axis];
  }
  if (isNarrowFloat(x.elementType()) || cost >= llvm::product_of(window.taps))
    return pool(combiner, x, window);
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    Axes ones(window.rank(), 1);
    Window line{ones, ones, ones, Shape(ones.size()), Shape(ones.size())};
    line.taps[axis] = window.taps[axis];
    line.strides[axis] = window.strides[axis];
    line.dilations[axis] = window.dilations[axis];
    line.before[axis] = window.before[axis];
    line.after[axis] = window.after[axis];
    x = pool(combiner, x, line);
  }
  return x;
}

/// For a few taps, which are written out. Both tensors are channels-last. A tap
/// in the padding stands for the nearest pixel, which is in its window too.
Tensor positionsAmongFew(Tensor x, Tensor largest, const Window &window) {
  GraphBuilder &graph = x.graph();
  ArrayRef<SymInt> image = spatialPart(x.shape());
  Tensor positions;
  for (int64_t tap = llvm::product_of(window.taps); tap-- > 0;) {
    auto under = [&](const Index &i) {
      Index at = window.inputIndex(spatialPart(i),
                                   delinearize(tap, window.tapShape()));
      for (auto [coordinate, extent] : llvm::zip(at, image))
        coordinate = min(max(coordinate, 0), extent - 1);
      return at;
    };
    Tensor own = convert(
        graph.iota(join(1, spatialPart(largest.shape()), 1),
                   [&](const Index &i) { return linearize(under(i), image); }),
        graph.ops.getI32Type());
    Tensor value = view(x, largest.shape(), [&](const Index &i) {
      return join(i.front(), under(i), i.back());
    });
    positions =
        positions ? where(equal(value, largest) | isNaN(value), own, positions)
                  : broadcastTo(own, largest.shape());
  }
  return convert(positions, graph.ops.getI64Type());
}

} // namespace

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
  return channelsFirst(poolByAxes(Combiner::Max, channelsLast(x), window));
}

Tensor positionsOfLargest(Tensor x, Tensor largest, const Window &window) {
  GraphBuilder &graph = x.graph();
  x = channelsLast(x);
  largest = channelsLast(largest);
  if (graph.failed())
    return x;
  ArrayRef<SymInt> image = spatialPart(x.shape());
  constexpr int64_t fewTaps = 9;
  if (provablyLessEqual(numElements(window.tapShape()), fewTaps) &&
      llvm::product_of(window.dilations) == 1 &&
      provablyLessEqual(numElements(image), INT32_MAX))
    return channelsFirst(positionsAmongFew(x, largest, window));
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

Tensor divideByAreas(Tensor sums, ArrayRef<SymInt> extents, Window window,
                     const Window *counted) {
  // The divisor is the same pool over ones.
  Shape image(extents);
  for (int64_t axis = 0; counted && axis < window.rank(); ++axis) {
    SymInt after = min(window.after[axis], counted->after[axis]);
    image[axis] += std::exchange(window.before[axis], 0) + after;
    window.after[axis] = window.after[axis] - after;
  }
  sums = channelsLast(sums);
  if (!window.isPadded())
    return channelsFirst(sums / double(llvm::product_of(window.taps)));
  Tensor ones = sums.graph().fill(sums.elementType(), join(1, image, 1), 1.0);
  return channelsFirst(sums / pool(Combiner::Sum, ones, window));
}

Tensor averagePool(Tensor x, const Window &window, const Window *counted) {
  Tensor sums =
      channelsFirst(poolByAxes(Combiner::Sum, channelsLast(x), window));
  return x.graph().failed()
             ? x
             : divideByAreas(sums, x.shape().drop_front(2), window, counted);
}

Tensor adaptiveAveragePool(Tensor x, ArrayRef<SymInt> extents) {
  if (numElements(extents) == 1)
    return mean(x, axesFrom(x, 2));
  AdaptiveWindows windows(x, extents);
  if (std::optional<Window> plain = windows.asPlain())
    return llvm::product_of(plain->taps) == 1 ? x : averagePool(x, *plain);
  Tensor isWithin = windows.isWithin(),
         terms = where(isWithin, windows.values(), 0);
  Axes taps = windows.tapAxes();
  Tensor counts =
      reduce(Combiner::Sum,
             convert(unsqueeze(isWithin, {0, 1}), x.elementType()), taps);
  return squeeze(reduce(Combiner::Sum, terms, taps) / counts, taps);
}

std::pair<Tensor, Tensor> adaptiveMaxPool(Tensor x, ArrayRef<SymInt> extents) {
  AdaptiveWindows windows(x, extents);
  if (std::optional<Window> plain = windows.asPlain();
      plain && numElements(extents) != 1) {
    Tensor largest = maxPool(x, *plain);
    return {largest, positionsOfLargest(x, largest, *plain)};
  }
  Axes taps = windows.tapAxes();
  Tensor values = windows.values(),
         largest = reduce(Combiner::Max, values, taps);
  Tensor positions = where(equal(values, largest) | isNaN(values),
                           windows.positions(), INT32_MAX);
  return {squeeze(largest, taps),
          squeeze(reduce(Combiner::Min, positions, taps), taps)};
}

Tensor lpPool(Tensor x, double p, const std::optional<Window> &window) {
  x = channelsLast(pow(abs(x), p));
  Tensor sums = window ? pool(Combiner::Sum, x, *window)
                       : reduce(Combiner::Sum, x, axisRange(1, x.rank() - 1));
  return channelsFirst(pow(sums, 1 / p));
}

} // namespace kerf
