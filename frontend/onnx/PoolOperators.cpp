// Pooling.

#include "frontend/onnx/Operators.h"

namespace kerf {
namespace {

/// Lengthens the padding to admit a last, partial window, unless that would
/// start beyond the input.
Window withCeilMode(Node &n, Tensor x, Window window) {
  if (!n.integer("ceil_mode", 0) || n.text("auto_pad", "") == "VALID")
    return window;
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    SymInt reach = x.extent(axis + 1) + window.before[axis];
    SymInt stride = window.strides[axis], span = window.span(axis);
    SymInt last = min(ceilDiv(reach + window.after[axis] - span, stride),
                      floorDiv(reach - 1, stride));
    window.after[axis] = max(last * stride + span - reach, 0);
  }
  return window;
}

/// The position in `x` of the first element of each window that is `largest`.
Tensor positionsOfLargest(Node &n, Tensor x, Tensor largest,
                          const Window &window) {
  ArrayRef<SymInt> image = spatialPart(x.shape());
  Shape places = join(largest.shape(), numElements(window.tapShape()));
  auto under = [&](const Index &i) {
    return window.inputIndex(spatialPart(ArrayRef(i).drop_back()),
                             delinearize(i.back(), window.tapShape()));
  };
  Tensor pixel = n.graph.iota(
      places, [&](const Index &i) { return linearize(under(i), image); });
  Tensor isLargest = n.graph.fill(n.graph.ops.getI1Type(), {}, 1.0);
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    Tensor at =
        n.graph.iota(places, [&](const Index &i) { return under(i)[axis]; });
    isLargest = isLargest & (at >= 0) & (at < n.graph.sizes(image[axis], {}));
  }
  Tensor values = view(x, places, [&](const Index &i) {
    Index at = under(i);
    for (auto [coordinate, extent] : llvm::zip(at, image))
      coordinate = min(max(coordinate, 0), extent - 1);
    return join(i[0], at, i.end()[-2]);
  });
  isLargest = isLargest & (equal(values, unsqueeze(largest, -1)) |
                           notEqual(values, values));
  Tensor area = n.graph.sizes(numElements(image), {});
  Tensor first =
      squeeze(reduce(Combiner::Min, where(isLargest, pixel, area), -1), -1);
  if (n.integer("storage_order", 0)) {
    Tensor rest = std::exchange(first, n.graph.sizes(SymInt(0), {}));
    for (const SymInt &extent : llvm::reverse(image)) {
      Tensor size = n.graph.sizes(extent, {});
      first = first * size + rest % size;
      rest = rest / size;
    }
  }
  return first + area * n.graph.iota(largest.shape(), [&](const Index &i) {
    return i[0] * x.extent(-1) + i.back();
  });
}

Outputs importMaxPool(Node &n) {
  n.ignore({"storage_order"});
  Tensor x = channelsLast(n[0]);
  std::optional<Window> window = readWindow(n, x, {});
  if (!window)
    return x;
  window = withCeilMode(n, x, *window);
  Tensor y = selectFromInput(n, [&](Tensor input) {
    return channelsFirst(pool(Combiner::Max, channelsLast(input), *window));
  });
  if (n.outputCount() < 2 || n.graph.failed())
    return y;
  return {y, channelsFirst(positionsOfLargest(n, x, channelsLast(y), *window))};
}

Tensor importLpPool(Node &n, bool isGlobal) {
  auto p = double(n.integer("p", 2));
  Tensor x = channelsLast(pow(abs(n[0]), p));
  std::optional<Window> window = isGlobal ? std::nullopt : readWindow(n, x, {});
  Tensor sums = window ? pool(Combiner::Sum, x, withCeilMode(n, x, *window))
                       : reduce(Combiner::Sum, x, axisRange(1, x.rank() - 1));
  return channelsFirst(pow(sums, 1 / p));
}

Tensor importAveragePool(Node &n) {
  Tensor x = channelsLast(n[0]);
  std::optional<Window> given = readWindow(n, x, {});
  if (!given)
    return x;
  Window window = withCeilMode(n, x, *given);
  Tensor sum = pool(Combiner::Sum, x, window);

  // The divisor is the same pool over ones, which may cover the given padding.
  Shape counted(spatialPart(x.shape()));
  if (n.integer("count_include_pad", 0)) {
    for (int64_t axis = 0; axis < window.rank(); ++axis) {
      SymInt after = min(window.after[axis], given->after[axis]);
      counted[axis] += std::exchange(window.before[axis], 0) + after;
      window.after[axis] = window.after[axis] - after;
    }
  }
  if (!window.isPadded())
    return channelsFirst(sum / double(llvm::product_of(window.taps)));
  Tensor ones = n.graph.fill(x.elementType(), join(1, counted, 1), 1.0);
  return channelsFirst(sum / pool(Combiner::Sum, ones, window));
}

} // namespace

void addPoolOperators(OperatorTable &table) {
  table["LpPool"] = [](Node &n) { return importLpPool(n, false); };
  table["GlobalLpPool"] = [](Node &n) { return importLpPool(n, true); };
  table["MaxPool"] = importMaxPool;
  table["AveragePool"] = importAveragePool;
  table["GlobalAveragePool"] = [](Node &n) {
    return mean(n[0], axisRange(2, n[0].rank()));
  };
  table["GlobalMaxPool"] = [](Node &n) {
    return reduce(Combiner::Max, n[0], axisRange(2, n[0].rank()));
  };
  computeInFloat32(table, {"AveragePool", "GlobalLpPool", "LpPool"});
}

} // namespace kerf
