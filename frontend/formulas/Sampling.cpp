#include "frontend/formulas/Sampling.h"

#include "frontend/formulas/Scatter.h"

namespace kerf {
namespace {

/// A whole position along one axis, which may lie outside, and its weight.
struct Tap {
  Tensor position, weight;
  /// For a grid: how the weight changes with its coordinate. Null if it does
  /// not.
  Tensor slope;
};
using Taps = SmallVector<Tap, 4>;

Tensor numberLike(Tensor like, const SymInt &value) {
  return convert(like.graph().sizes(value, {}), like.elementType());
}

/// Positions are not computed in 16 bits.
Tensor widened(Tensor x) { return convert(x, scalarTypeOf(x.elementType())); }

Taps linearTaps(Tensor at) {
  Tensor low = floor(at);
  return {{low, 1 - (at - low)}, {low + 1, at - low}};
}

/// One combination of the axes' taps.
struct Corner {
  Tensor row; // The nearest pixel's, among those of all images.
  Tensor weight, isInside;
  Taps taps;
};

SmallVector<Corner> cornersIn(Tensor image, Tensor batch, ArrayRef<Taps> axes) {
  GraphBuilder &graph = image.graph();
  Type i64 = graph.ops.getI64Type();
  if (graph.failed())
    return {};
  SmallVector<Corner> corners{{convert(batch, i64),
                               numberLike(axes[0][0].weight, 1),
                               graph.fill(graph.ops.getI1Type(), {}, 1.0)}};
  for (auto [taps, extent] : llvm::zip(axes, spatialPart(image.shape()))) {
    Tensor size = graph.sizes(extent, {});
    for (const Corner &corner : std::exchange(corners, {})) {
      if (graph.failed()) // There may be billions of corners to come.
        return {};
      for (const Tap &tap : taps) {
        Tensor at = convert(tap.position, i64);
        corners.push_back({corner.row * size + clamp(at, 0, size - 1),
                           corner.weight * tap.weight,
                           corner.isInside & (at >= 0) & (at < size),
                           corner.taps});
        corners.back().taps.push_back(tap);
      }
    }
  }
  return corners;
}

Tensor rowsOf(Tensor image) {
  return reshape(image,
                 {numElements(image.shape().drop_back()), image.extent(-1)});
}

/// Combines the weighted pixels of a channels-last `image` under each
/// combination of the axes' taps. Those outside are 0. The channels stay last.
Tensor sample(Tensor image, Tensor batch, ArrayRef<Taps> axes,
              Tensor (*combine)(Operand, Operand) = operator+) {
  Tensor total;
  for (const Corner &corner : cornersIn(image, batch, axes)) {
    Tensor term = convert(take(rowsOf(image), corner.row, 0),
                          corner.weight.elementType()) *
                  unsqueeze(corner.weight, -1);
    term = where(unsqueeze(corner.isInside, -1), term, 0);
    total = total ? combine(total, term) : term;
  }
  return total ? total : image;
}

/// A position, and how it changes with the one that it was computed from.
struct Moved {
  Tensor position, slope;
};

/// Mirrors `x` into [low, high].
Moved reflect(Tensor x, Tensor low, Tensor high) {
  Tensor span = high - low, phase = abs(x - low) % (2 * span);
  Tensor one = numberLike(x, 1);
  return {where(span > 0, low + minimum(phase, 2 * span - phase), low),
          where((x < low) ^ (phase >= span), -one, one)};
}

Tensor cubicSlope(Tensor d, double a) {
  return where(d <= 1, (3 * (a + 2) * d - 2 * (a + 3)) * d,
               (3 * a * d - 10 * a) * d + 8 * a);
}

/// For the coordinates `unit`, from -1 to 1, along an axis of `extent`.
Taps gridTaps(Tensor unit, const SymInt &extent, const GridOptions &options) {
  constexpr double sharpness = -0.75;
  auto [interpolation, surroundings, alignsCorners] = options;
  Tensor size = numberLike(unit, extent),
         gain = (alignsCorners ? size - 1 : size) / 2;
  Tensor at =
      alignsCorners ? (unit + 1) / 2 * (size - 1) : ((unit + 1) * size - 1) / 2;
  Tensor low = numberLike(unit, 0) - (alignsCorners ? 0 : 0.5);
  auto confine = [&](Tensor position) -> Moved {
    Moved moved{position, numberLike(unit, 1)};
    if (surroundings == Surroundings::Reflection)
      moved = reflect(position, low, size - 1 - low);
    if (surroundings == Surroundings::Zeros)
      return moved;
    return {clamp(moved.position, 0, size - 1),
            where((moved.position > 0) & (moved.position < size - 1),
                  moved.slope, 0)};
  };
  Moved confined = confine(at);
  if (interpolation == Interpolation::Nearest)
    return {{round(confined.position), numberLike(at, 1)}};
  Taps taps;
  if (interpolation == Interpolation::Linear) {
    taps = linearTaps(confined.position);
    taps[1].slope = confined.slope * gain;
    taps[0].slope = -taps[1].slope;
    return taps;
  }
  for (double step : {-1, 0, 1, 2}) {
    Tensor distance = abs(floor(at) + step - at);
    taps.push_back(
        {confine(floor(at) + step).position, cubicWeight(distance, sharpness),
         cubicSlope(distance, sharpness) * gain * (step <= 0 ? 1 : -1)});
  }
  return taps;
}

/// For each axis of the image.
SmallVector<Taps> tapsOfGrid(Tensor x, Tensor grid,
                             const GridOptions &options) {
  grid = withExtent(widened(grid), 0, x.extent(0));
  int64_t rank = x.rank() - 2;
  SmallVector<Taps> axes;
  if (rank < 1 || grid.rank() != x.rank() || grid.extent(-1) != rank)
    x.graph().fail("grid {} does not fit input {}", toString(grid.shape()),
                   toString(x.shape()));
  for (int64_t axis = 0; axis < rank && !x.graph().failed(); ++axis)
    axes.push_back(
        gridTaps(pick(grid, -1, rank - 1 - axis), x.extent(axis + 2), options));
  return axes;
}

Tensor imageNumbers(Tensor x) {
  return coordinates(x.graph(), join(x.extent(0), Shape(x.rank() - 2, 1)), 0);
}

} // namespace

Tensor gridSample(Tensor x, Tensor grid, const GridOptions &options) {
  SmallVector<Taps> axes = tapsOfGrid(x, grid, options);
  if (x.graph().failed())
    return x;
  Tensor y = sample(channelsLast(x), imageNumbers(x), axes);
  return channelsFirst(
      convert(x.elementType().isFloat() ? y : round(y), x.elementType()));
}

std::pair<Tensor, Tensor> gridSampleGradients(Tensor x, Tensor grid,
                                              Tensor gradient,
                                              const GridOptions &options) {
  GraphBuilder &graph = x.graph();
  SmallVector<Taps> axes = tapsOfGrid(x, grid, options);
  if (graph.failed())
    return {x, grid};
  Tensor image = channelsLast(widened(x));
  gradient = channelsLast(widened(gradient));
  Tensors rows, updates,
      ofAxes(axes.size(),
             graph.fill(image.elementType(), gradient.shape(), 0.0));
  for (const Corner &corner : cornersIn(image, imageNumbers(x), axes)) {
    Tensor isInside = unsqueeze(corner.isInside, -1),
           effect = where(isInside,
                          take(rowsOf(image), corner.row, 0) * gradient, 0);
    rows.push_back(reshape(corner.row, {numElements(corner.row.shape()), 1}));
    updates.push_back(
        rowsOf(where(isInside, gradient * unsqueeze(corner.weight, -1), 0)));
    for (auto [total, tap] : llvm::zip(ofAxes, corner.taps)) {
      Tensor slope = tap.slope;
      for (const Tap &other : corner.taps)
        slope = slope && &other != &tap ? slope * other.weight : slope;
      total = slope ? total + effect * unsqueeze(slope, -1) : total;
    }
  }
  if (graph.failed())
    return {x, grid};
  Tensor all = concat(updates, 0);
  Tensor ofImage = scatterAlong(
      graph.fill(image.elementType(), rowsOf(image).shape(), 0.0),
      broadcastTo(concat(rows, 0), all.shape()), all, 0, Update::Sum);
  std::ranges::reverse(ofAxes);
  for (Tensor &total : ofAxes)
    total = reduce(Combiner::Sum, total, -1);
  return {channelsFirst(reshape(ofImage, image.shape())), concat(ofAxes, -1)};
}

Tensor affineGrid(Tensor theta, ArrayRef<SymInt> size, bool alignsCorners) {
  GraphBuilder &graph = theta.graph();
  Type type = theta.elementType();
  int64_t rank = std::ssize(size) - 2;
  theta = widened(theta);
  if (rank < 1 || theta.rank() != 3)
    return graph.fail("theta {} does not fit a size of {}",
                      toString(theta.shape()), toString(size));
  theta = withExtent(withExtent(withExtent(theta, 0, size[0]), 1, rank), 2,
                     rank + 1);
  auto column = [&](int64_t i) {
    return reshape(pick(theta, 2, i), join(size[0], Shape(rank, 1), rank));
  };
  Tensor grid = column(rank);

  for (int64_t axis = 0; axis < rank; ++axis) {
    const SymInt &extent = size[axis + 2];
    graph.require(Relation::Ordered, 0, extent, "the size");
    Tensor i = coordinates(graph, join(extent, Shape(rank - axis, 1)), 0,
                           theta.elementType());
    Tensor unit = alignsCorners ? 2 * i / numberLike(i, max(extent - 1, 1)) - 1
                                : (2 * i + 1) / numberLike(i, extent) - 1;
    grid = grid + unit * column(rank - 1 - axis);
  }
  return convert(grid, type);
}

/// Samples as [regions, rows, columns, samples down, samples across, channels].
Tensor roiAlign(Tensor x, Tensor regions, Tensor images,
                const RoiOptions &options) {
  GraphBuilder &graph = x.graph();
  auto [bins, scale, ratio, isCentered, takesMax] = options;
  regions = withExtent(widened(regions), 1, 4) * scale;
  if (x.rank() != 4 || regions.rank() != 2 || bins[0] < 1 || bins[1] < 1)
    return graph.fail(
        "needs images, a list of regions, and a positive output size");
  auto perRegion = [&](Tensor values) {
    return reshape(values, {regions.extent(0), 1, 1, 1, 1});
  };
  auto counting = [&](int64_t axis, const SymInt &count) {
    return coordinates(graph, join(count, Shape(4 - axis, 1)), 0,
                       regions.elementType());
  };

  SmallVector<Taps> axes;
  Tensor samples = numberLike(regions, 1);
  for (int64_t axis = 0; axis < 2; ++axis) {
    Tensor start = perRegion(pick(regions, 1, 1 - axis)),
           length = perRegion(pick(regions, 1, 3 - axis)) - start;
    Tensor bin =
        (isCentered ? length : maximum(length, 1)) / double(bins[axis]);
    Tensor count = ratio > 0 ? numberLike(bin, ratio) : ceil(bin);
    SymInt most =
        ratio > 0 ? ratio
                  : readSize(maximum(reduce(Combiner::Max, count, 0), 1), 1);
    Tensor i = counting(axis + 3, most),
           size = numberLike(i, x.extent(axis + 2));
    Tensor at = start - (isCentered ? 0.5 : 0) +
                counting(axis + 1, bins[axis]) * bin + (i + 0.5) * bin / count;
    Tensor counts = (i < count) & (at >= -1) & (at <= size);
    // What does not count is moved out of the image.
    axes.push_back(linearTaps(where(counts, clamp(at, 0, size - 1), -2)));
    samples = samples * maximum(count, 1);
  }
  Tensor values = sample(moveAxis(x, 1, -1), perRegion(images), axes,
                         takesMax ? maximum : operator+);
  Tensor y = reduce(takesMax ? Combiner::Max : Combiner::Sum, values, {3, 4});
  y = squeeze(takesMax ? y : y / unsqueeze(samples, -1), {3, 4});
  return moveAxis(convert(y, x.elementType()), -1, 1);
}

/// Samples each tap's input, and multiplies by the filter as a 1x1 conv.
Tensor deformConv(Tensor x, Tensor filter, Tensor offsets, Tensor mask,
                  const Window &window, int64_t groups, int64_t parts) {
  GraphBuilder &graph = x.graph();
  x = channelsLast(x);
  offsets = widened(offsets);
  if (graph.failed())
    return x;
  int64_t rank = window.rank();
  ArrayRef<SymInt> tapShape = filter.shape().drop_front(2);
  SymInt batch = x.extent(0), taps = numElements(tapShape),
         width = floorDiv(x.extent(-1), parts);
  Shape pixels = window.outputShape(spatialPart(x.shape())),
        places = join(batch, parts, taps, pixels);

  offsets = reshape(offsets, join(batch, parts, taps, rank, pixels));
  SmallVector<Taps> axes;
  for (int64_t axis = 0; axis < rank; ++axis) {
    Tensor regular = graph.iota(places, [&](const Index &i) {
      return window.inputIndex(ArrayRef(i).drop_front(3),
                               delinearize(i[2], tapShape))[axis];
    });
    axes.push_back(linearTaps(convert(regular, offsets.elementType()) +
                              pick(offsets, 3, axis)));
  }
  if (graph.failed())
    return x;
  Tensor images =
      moveAxis(reshape(x, join(x.shape().drop_back(), parts, width)), -2, 1);
  Tensor values = sample(
      reshape(images, join(batch * parts, images.shape().drop_front(2))),
      graph.iota(places, [&](const Index &i) { return i[0] * parts + i[1]; }),
      axes);
  values = convert(values, x.elementType());
  if (mask)
    values = values * reshape(mask, join(places, 1));

  SymInt area = numElements(pixels), outputs = filter.extent(0);
  values = reshape(moveAxis(values, -1, 2),
                   {batch, groups, filter.extent(1) * taps, area});
  Tensor y = matmul(reshape(filter, {groups, floorDiv(outputs, groups),
                                     filter.extent(1) * taps}),
                    values);
  return reshape(y, join(batch, outputs, pixels));
}

} // namespace kerf
