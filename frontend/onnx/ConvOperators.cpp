// Convolution, plain and transposed.

#include "frontend/onnx/Operators.h"

namespace kerf {
namespace {

/// Its taps mean nothing where the filter's are symbolic.
std::optional<Window> readFilterWindow(Node &n, Tensor x, Tensor w) {
  if (w.rank() != x.rank())
    n.graph.fail("the filter is {}, but must have {} axes", toString(w.type()),
                 x.rank());
  Axes taps;
  for (int64_t axis = 2; axis < w.rank(); ++axis)
    taps.push_back(w.extent(axis).constant().value_or(1));
  std::optional<Window> window = readWindow(n, x, taps);
  if (!window)
    return std::nullopt;
  for (auto [given, extent] :
       llvm::zip(window->taps, w.shape().drop_front(2))) {
    if (extent.isConstant() && extent != given)
      n.graph.fail("kernel_shape differs from the filter's shape");
    n.graph.require(Relation::Ordered, 1, extent, "the filter");
    if (n.has("kernel_shape"))
      n.graph.require(Relation::Equal, extent, given, "kernel_shape");
  }
  padAutomatically(n, x, spansOf(w, *window), *window);
  return n.graph.failed() ? std::nullopt : window;
}

Tensor addBias(Node &n, Tensor y) {
  if (!n.optional(2))
    return y;
  Tensor last = channelsLast(y);
  return channelsFirst(last + broadcastTo(n[2], last.shape()));
}

Tensor importConv(Node &n) {
  std::optional<Quantized> x = n.quantized(0), w = n.quantized(1);
  if (!isEvenAlong(x, axisRange(0, n[0].rank())) ||
      !isEvenAlong(w, axisRange(1, n[1].rank())) ||
      !fitsInt32(numElements(without(n[1].shape(), 0))))
    return addBias(n, convolve(n, n[0], n[1]));
  Tensor sums = channelsLast(integerConv(n, *x, *w));
  return addBias(n,
                 channelsFirst(rescale(sums, flatten(x->scale),
                                       flatten(w->scale), n[0].elementType())));
}

/// Outputs that are a stride apart have the same taps. So each phase of the
/// stride is a plain conv, and all are one, whose channels are then
/// interleaved.
Tensor transposeByPhases(Node &n, Tensor x, Tensor w, int64_t groups,
                         const Window &window) {
  int64_t rank = window.rank();
  SymInt outputs = w.extent(1);

  // Each axis of the filter becomes [taps, phases], and goes to the end.
  Window plain{{}, Axes(rank, 1), Axes(rank, 1)};
  w = reshape(
      w, join(groups, floorDiv(w.extent(0), groups), w.shape().drop_front()));
  Axes tapAxes, phaseAxes;
  for (int64_t axis = 0; axis < rank && !n.graph.failed(); ++axis) {
    int64_t stride = window.strides[axis],
            taps = llvm::divideCeil(window.span(axis), stride);
    auto padLast = [&](Tensor t, const SymInt &count) {
      if (n.graph.failed())
        return t;
      return pad(t, Shape(t.rank()), join(Shape(t.rank() - 1), count),
                 scalarAttribute(t.elementType(), 0));
    };
    w = padLast(unsqueeze(moveAxis(w, 3, -1), -1), window.dilations[axis] - 1);
    if (n.graph.failed())
      return x;
    Shape others(w.shape().drop_back(2));
    w = slice(reshape(w, join(others, numElements(w.shape().take_back(2)))), -1,
              0, window.span(axis));
    w = reverse(reshape(padLast(w, taps * stride - window.span(axis)),
                        join(others, taps, stride)),
                -2);
    plain.taps.push_back(taps);
    plain.before.push_back(taps - 1);
    tapAxes.push_back(3 + 2 * axis);
    phaseAxes.push_back(4 + 2 * axis);
  }
  plain.after = plain.before;
  w = transpose(w, llvm::to_vector(llvm::concat<const int64_t>(
                       tapAxes, Axes{1, 0}, phaseAxes, Axes{2})));
  Shape strides = join(window.strides);
  if (n.graph.failed())
    return x;
  Tensor phases = conv(x,
                       reshape(w, join(w.shape().take_front(rank + 2),
                                       numElements(strides) * outputs)),
                       plain);
  if (n.graph.failed())
    return x;
  Shape shape(phases.shape());
  for (int64_t axis = 0; axis < rank; ++axis)
    shape[axis + 1] *= strides[axis];
  shape.back() = groups * outputs;
  return view(phases, shape, [&](Index i) {
    Index phase;
    for (int64_t axis = 0; axis < rank; ++axis) {
      phase.push_back(mod(i[axis + 1], strides[axis]));
      i[axis + 1] = floorDiv(i[axis + 1], strides[axis]);
    }
    Index channel = delinearize(i.back(), {groups, outputs});
    i.back() = linearize(join(channel[0], phase, channel[1]),
                         join(groups, strides, outputs));
    return i;
  });
}

Tensor importConvTranspose(Node &n) {
  Tensor x = channelsLast(n[0]), w = n[1];
  std::optional<Window> window = readFilterWindow(n, x, w);
  int64_t groups = n.integer("group", 1), rank = x.rank() - 2;
  Axes extra = n.integers("output_padding", Axes(std::max<int64_t>(rank, 0)));
  Axes wanted = n.integers("output_shape", {});
  if (!window || groups < 1 || std::ssize(extra) != rank ||
      (!wanted.empty() && std::ssize(wanted) < rank))
    return n.graph.fail("the groups or output sizes are not possible");
  StringRef mode = n.text("auto_pad", "");
  if (!x.extent(-1).isConstant())
    x = withExtent(x, -1, w.extent(0));
  Tensor y = isStatic(w.shape()) ? transposeByPhases(n, x, w, groups, *window)
                                 : unfoldedConvTranspose(x, w, groups, *window);
  if (n.graph.failed())
    return x;

  Shape strides = join(window->strides), spans = spansOf(w, *window);
  for (int64_t axis = 0; axis < rank; ++axis) {
    SymInt full =
        (x.extent(axis + 1) - 1) * strides[axis] + spans[axis] + extra[axis];
    SymInt before = window->before[axis],
           size = full - before - window->after[axis];
    if (!wanted.empty() || mode.starts_with("SAME")) {
      size = wanted.empty() ? x.extent(axis + 1) * strides[axis]
                            : wanted.end()[axis - rank];
      SymInt total = max(full - size, 0);
      before = mode == "SAME_UPPER" ? floorDiv(total, 2) : ceilDiv(total, 2);
    }
    n.graph.require(Relation::Ordered, 0, before, "the padding");
    n.graph.require(Relation::Ordered, 0, size, "the output size");
    Shape after(y.rank());
    after[axis + 1] = max(before + size - y.extent(axis + 1), 0);
    y = slice(
        pad(y, Shape(y.rank()), after, scalarAttribute(y.elementType(), 0)),
        axis + 1, before, size);
    if (n.graph.failed())
      return x;
  }
  return addBias(n, channelsFirst(y));
}

} // namespace

std::optional<Window> readWindow(Node &n, Tensor x, ArrayRef<int64_t> taps) {
  size_t rank = std::max<int64_t>(x.rank() - 2, 0);
  Axes ones(rank, 1), pads = n.integers("pads", Axes(2 * rank, 0));
  Window window{n.integers("kernel_shape", taps), n.integers("strides", ones),
                n.integers("dilations", ones)};
  n.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""});
  if (rank == 0 || pads.size() != 2 * rank ||
      !llvm::all_equal({rank, window.taps.size(), window.strides.size(),
                        window.dilations.size()}))
    n.graph.fail("the window does not fit an input of rank {}", x.rank());
  for (auto [name, values] : {std::pair("kernel_shape", &window.taps),
                              {"strides", &window.strides},
                              {"dilations", &window.dilations}})
    for (int64_t value : *values)
      if (value < 1 || value > maxLateSize)
        n.graph.fail("{} has {}, but must be from 1 to {}", name, value,
                     maxLateSize);
  if (Error error = checkExtents(join(window.taps)))
    n.graph.fail("the window's {}", llvm::toString(std::move(error)));
  if (n.graph.failed())
    return std::nullopt;

  window.before = join(ArrayRef(pads).take_front(rank));
  window.after = join(ArrayRef(pads).take_back(rank));
  Shape spans;
  for (int64_t axis = 0; axis < window.rank(); ++axis)
    spans.push_back(window.span(axis));
  padAutomatically(n, x, spans, window);
  return window;
}

void padAutomatically(Node &n, Tensor x, ArrayRef<SymInt> spans,
                      Window &window) {
  StringRef mode = n.text("auto_pad", "");
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    SymInt &before = window.before[axis], &after = window.after[axis];
    if (mode == "VALID")
      before = after = 0;
    if (mode.starts_with("SAME")) {
      SymInt extent = x.extent(axis + 1), stride = window.strides[axis];
      SymInt total =
          max(roundUp(extent, stride) - stride + spans[axis] - extent, 0);
      before = mode == "SAME_UPPER" ? floorDiv(total, 2) : ceilDiv(total, 2);
      after = total - before;
    }
  }
}

Tensor convolve(Node &n, Tensor x, Tensor w, Tensor padding) {
  x = channelsLast(x);
  std::optional<Window> window = readFilterWindow(n, x, w);
  int64_t groups = n.integer("group", 1);
  if (!window)
    return x;
  if (groups < 1 || provablyLess(0, mod(w.extent(0), groups)))
    return n.graph.fail("{} filters do not make {} groups", w.extent(0),
                        groups);
  if (!x.extent(-1).isConstant())
    x = withExtent(x, -1, w.extent(1) * groups);

  bool isFixed = isStatic(w.shape());
  if (!padding)
    padding = n.graph.fill(x.elementType(), {}, 0.0);
  if ((!isFixed || !isZero(padding)) && window->isPadded()) {
    x = padWith(x, join(0, window->before, 0), join(0, window->after, 0),
                reshape(padding, {}));
    window->before = window->after = Shape(window->rank());
  }
  if (!isFixed)
    return channelsFirst(unfoldedConv(x, w, groups, *window));

  // [outputs, inputs, taps...] becomes [taps..., inputs, groups, outputs].
  Axes order = axisRange(3, w.rank() + 1);
  order.append({2, 0, 1});
  w = reshape(
      w, join(groups, floorDiv(w.extent(0), groups), w.shape().drop_front()));
  return channelsFirst(conv(x, transpose(w, order), *window));
}

void addConvOperators(OperatorTable &table) {
  table["Conv"] = importConv;
  table["ConvTranspose"] = importConvTranspose;
}

} // namespace kerf
