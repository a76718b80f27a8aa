// Each pixel gathers from the few windows that may cover it. That is
// elementwise, so it fuses with what follows, and threads need not share a
// result.

#include "frontend/formulas/PoolGradients.h"

#include "frontend/formulas/Scatter.h"

namespace kerf {
namespace {

/// Along one axis, the windows that may cover a pixel: `count` of them, from
/// the `last` backwards.
struct Covering {
  SymInt windows, count;
  std::function<SymInt(const SymInt &pixel)> last;
  /// At least 1 if a window that is no later than the last has the pixel.
  std::function<SymInt(const SymInt &pixel, const SymInt &window)> room;
};

SmallVector<Covering> coveringsOf(const Window &window,
                                  ArrayRef<SymInt> windows) {
  SmallVector<Covering> all;
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    SymInt before = window.before[axis], count = windows[axis];
    int64_t stride = window.strides[axis], span = window.span(axis);
    all.push_back({count, min(ceilDiv(span, stride), count),
                   [=](const SymInt &pixel) {
                     return min(floorDiv(pixel + before, stride), count - 1);
                   },
                   [=](const SymInt &pixel, const SymInt &number) {
                     return number * stride + span - (pixel + before);
                   }});
    if (!all.back().count.isConstant())
      all.back().count = ceilDiv(span, stride);
  }
  return all;
}

/// One covering window for each pixel, or several along further axes.
class Cover {
public:
  Cover(GraphBuilder &graph, ArrayRef<Covering> axes, Shape shape, Index fixed)
      : graph(graph), axes(axes), shape(std::move(shape)),
        fixed(std::move(fixed)) {}

  /// The element of each pixel's window, from a channels-last tensor.
  Tensor of(Tensor ofWindows) const {
    return view(ofWindows, shape, [&](const Index &i) {
      Index at = windowAt(i);
      for (SymInt &coordinate : at)
        coordinate = max(coordinate, 0);
      return join(i.front(), at, i.back());
    });
  }

  /// The pixel's position in its image if the window has it, and else -1.
  Tensor position() const {
    Shape pixels = shape;
    pixels.front() = pixels.back() = 1;
    return graph.iota(pixels, [&](const Index &i) {
      ArrayRef<SymInt> pixel = ArrayRef(i).slice(1, axes.size());
      SymInt isInside = 1;
      for (auto [axis, at, number] : llvm::zip(axes, pixel, windowAt(i)))
        isInside = min(isInside, min(axis.room(at, number), number + 1));
      return (linearize(pixel, ArrayRef(shape).slice(1, axes.size())) + 1) *
                 max(isInside, 0) -
             1;
    });
  }

private:
  Index windowAt(const Index &i) const {
    Index at;
    for (auto [number, axis] : llvm::enumerate(axes))
      at.push_back(axis.last(i[1 + number]) - (fixed.empty()
                                                   ? i[1 + axes.size() + number]
                                                   : fixed[number]));
    return at;
  }

  GraphBuilder &graph;
  ArrayRef<Covering> axes;
  Shape shape;
  Index fixed;
};

/// Adds up `term` for each window that may cover a pixel.
Tensor sumOverCovers(Tensor gradient, ArrayRef<SymInt> image,
                     ArrayRef<Covering> axes,
                     function_ref<Tensor(const Cover &)> term) {
  // So many are written out.
  constexpr int64_t fewCovers = 9;
  GraphBuilder &graph = gradient.graph();
  SymInt batch = gradient.extent(0), channels = gradient.extent(1);
  Shape counts;
  for (const Covering &axis : axes) {
    graph.require(Relation::Ordered, 1, axis.windows, "the windows");
    counts.push_back(axis.count);
  }
  if (graph.failed())
    return gradient;
  if (!isStatic(counts) || !provablyLessEqual(numElements(counts), fewCovers)) {
    Axes further = axisRange(1 + std::ssize(axes), 1 + 2 * std::ssize(axes));
    Tensor terms =
        term({graph, axes, join(batch, image, counts, channels), {}});
    return channelsFirst(
        squeeze(reduce(Combiner::Sum, terms, further), further));
  }
  Tensor total;
  for (int64_t number = 0; number < numElements(counts).constantTerm();
       ++number) {
    Tensor one = term({graph, axes, join(batch, image, channels),
                       delinearize(number, counts)});
    total = total ? total + one : one;
  }
  return channelsFirst(total);
}

Tensor spreadOver(Tensor gradient, ArrayRef<SymInt> image,
                  ArrayRef<Covering> axes) {
  return sumOverCovers(gradient, image, axes, [&](const Cover &cover) {
    return where(cover.position() >= 0, cover.of(channelsLast(gradient)), 0);
  });
}

} // namespace

Tensor maxPoolGradient(Tensor gradient, Tensor positions,
                       ArrayRef<SymInt> image, const Window &window) {
  Type narrow = provablyLessEqual(numElements(image), INT32_MAX)
                    ? gradient.graph().ops.getI32Type()
                    : positions.elementType();
  return sumOverCovers(
      gradient, image, coveringsOf(window, gradient.shape().drop_front(2)),
      [&](const Cover &cover) {
        return where(equal(convert(cover.of(channelsLast(positions)), narrow),
                           convert(cover.position(), narrow)),
                     cover.of(channelsLast(gradient)), 0);
      });
}

Tensor sumPoolGradient(Tensor gradient, ArrayRef<SymInt> image,
                       const Window &window) {
  return spreadOver(gradient, image,
                    coveringsOf(window, gradient.shape().drop_front(2)));
}

/// Window `w` of `to` has the pixels from floor(w * from / to) up to
/// ceil((w + 1) * from / to).
Tensor adaptiveAveragePoolGradient(Tensor gradient, ArrayRef<SymInt> image) {
  Shape windows(gradient.shape().drop_front(2));
  SmallVector<Covering> axes;
  for (auto [from, to] : llvm::zip(image, windows))
    axes.push_back(
        {to, mod(from, to) == 0 ? SymInt(1) : min(ceilDiv(to, from) + 1, to),
         [=](const SymInt &pixel) {
           return ceilDiv((pixel + 1) * to, from) - 1;
         },
         [=](const SymInt &pixel, const SymInt &number) {
           return ceilDiv((number + 1) * from, to) - pixel;
         }});
  Tensor areas = gradient.graph().iota(windows, [&](const Index &i) {
    SymInt area = 1;
    for (auto [number, from, to] : llvm::zip(i, image, windows))
      area *= ceilDiv((number + 1) * from, to) - floorDiv(number * from, to);
    return area;
  });
  return spreadOver(gradient / convert(areas, gradient.elementType()), image,
                    axes);
}

Tensor pickingGradient(Tensor gradient, Tensor positions,
                       ArrayRef<SymInt> image) {
  Shape planes(gradient.shape().take_front(2)),
      picks = join(planes, numElements(gradient.shape().drop_front(2)));
  Tensor zeros = gradient.graph().fill(gradient.elementType(),
                                       join(planes, numElements(image)), 0.0);
  return reshape(scatterAlong(zeros, reshape(positions, picks),
                              reshape(gradient, picks), 2, Update::Sum),
                 join(planes, image));
}

} // namespace kerf
