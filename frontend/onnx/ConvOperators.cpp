// Convolution, plain and transposed.

#include "frontend/formulas/Conv.h"
#include "frontend/onnx/Operators.h"

namespace kerf {
namespace {

/// Pads `window` as `auto_pad` says, given the extent that it covers on each
/// axis.
void padAutomatically(Node &n, Tensor x, ArrayRef<SymInt> spans,
                      Window &window) {
  StringRef mode = n.text("auto_pad", "");
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    SymInt &before = window.before[axis], &after = window.after[axis];
    if (mode == "VALID")
      before = after = 0;
    if (mode.starts_with("SAME")) {
      SymInt extent = x.extent(axis + 2), stride = window.strides[axis];
      SymInt total =
          max(roundUp(extent, stride) - stride + spans[axis] - extent, 0);
      before = mode == "SAME_UPPER" ? floorDiv(total, 2) : ceilDiv(total, 2);
      after = total - before;
    }
  }
}

/// Integers have ConvInteger.
std::optional<Window> readRealWindow(Node &n, Tensor x, Tensor filter) {
  if (x.elementType().isFloat())
    return readFilterWindow(n, x, filter);
  n.graph.fail("the input is {}, but must be floating-point",
               toString(x.type()));
  return std::nullopt;
}

Tensor importConv(Node &n) {
  std::optional<Window> window = readRealWindow(n, n[0], n[1]);
  if (!window)
    return n[0];
  return addBias(convolve(n[0], n[1], n.integer("group", 1), *window),
                 n.optional(2));
}

Tensor importConvTranspose(Node &n) {
  Tensor x = n[0], w = n[1];
  std::optional<Window> window = readRealWindow(n, x, w);
  int64_t groups = n.integer("group", 1), rank = x.rank() - 2;
  Axes extra = n.integers("output_padding", Axes(std::max<int64_t>(rank, 0)));
  Axes wanted = n.integers("output_shape", {});
  if (!window || groups < 1 || std::ssize(extra) != rank ||
      (!wanted.empty() && std::ssize(wanted) < rank))
    return n.graph.fail("the groups or output sizes are not possible");

  StringRef mode = n.text("auto_pad", "");
  Shape spans = spansOf(w, *window), extents;
  for (int64_t axis = 0; axis < rank; ++axis) {
    SymInt from = x.extent(axis + 2), stride = window->strides[axis];
    SymInt full = (from - 1) * stride + spans[axis] + extra[axis];
    SymInt &before = window->before[axis],
           &extent = extents.emplace_back(full - before - window->after[axis]);
    if (!wanted.empty() || mode.starts_with("SAME")) {
      extent = wanted.empty() ? from * stride : wanted.end()[axis - rank];
      SymInt total = max(full - extent, 0);
      before = mode == "SAME_UPPER" ? floorDiv(total, 2) : ceilDiv(total, 2);
    }
  }
  return addBias(convolveTransposed(x, w, groups, *window, extents),
                 n.optional(2));
}

Outputs importCausalConv(Node &n) {
  StringRef activation = n.choice("activation", {"none", "silu", "swish"});
  auto [y, past] =
      causalConv(n[0], n[1], n.optional(3), n.integer("dilation", 1));
  y = channelsLast(addBias(y, n.optional(2)));
  return {channelsFirst(activation == "none" ? y : y * sigmoid(y)), past};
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

void addConvOperators(OperatorTable &table) {
  table["Conv"] = importConv;
  table["ConvTranspose"] = importConvTranspose;
  table["CausalConvWithState"] = importCausalConv;
  computeInFloat32(table, {"CausalConvWithState"});
}

} // namespace kerf
