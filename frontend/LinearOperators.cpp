// Matrix products, convolution and pooling.
//
// ONNX puts channels first and the dialect puts them last, so each window is
// wrapped in transposes. The channels-last pass cancels those between them.

#include "frontend/Operators.h"

namespace kerf {
namespace {

Tensor channelsLast(Tensor x) { return moveAxis(x, 1, -1); }
Tensor channelsFirst(Tensor x) { return moveAxis(x, -1, 1); }

/// The window of a node whose input `x` is channels-last.
std::optional<Window> readWindow(Node &n, Tensor x, ArrayRef<int64_t> taps) {
  size_t rank = std::max<int64_t>(x.rank() - 2, 0);
  Axes ones(rank, 1), pads = n.integers("pads", Axes(2 * rank, 0));
  Window window{n.integers("kernel_shape", taps), n.integers("strides", ones),
                n.integers("dilations", ones)};
  StringRef mode = n.text("auto_pad", "NOTSET");
  if (rank == 0 || pads.size() != 2 * rank ||
      !llvm::all_equal({rank, window.taps.size(), window.strides.size(),
                        window.dilations.size()}))
    n.graph.fail("the window does not fit an input of rank {}", x.rank());
  if (!llvm::is_contained({"", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"},
                          mode))
    n.graph.fail("auto_pad '{}' is not supported", mode);
  if (n.graph.failed())
    return std::nullopt;

  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    SymInt before = pads[axis], after = pads[axis + rank];
    if (mode == "VALID")
      before = after = 0;
    if (mode.starts_with("SAME")) {
      SymInt extent = x.extent(axis + 1), stride = window.strides[axis];
      SymInt total =
          max(roundUp(extent, stride) - stride + window.span(axis) - extent, 0);
      before = mode == "SAME_UPPER" ? floorDiv(total, 2) : ceilDiv(total, 2);
      after = total - before;
    }
    window.before.push_back(before);
    window.after.push_back(after);
  }
  return window;
}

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

Tensor importConv(Node &n) {
  Tensor x = channelsLast(n[0]), w = n[1];
  if (w.rank() != x.rank() || !isStatic(w.shape()))
    return n.graph.fail("the filter is {}, but must have {} fixed extents",
                        toString(w.type()), x.rank());
  Axes taps;
  for (int64_t axis = 2; axis < w.rank(); ++axis)
    taps.push_back(w.extent(axis).constantTerm());
  std::optional<Window> window = readWindow(n, x, taps);
  int64_t groups = n.integer("group", 1);
  if (!window || window->taps != taps)
    return n.graph.fail("kernel_shape differs from the filter's shape");
  if (groups < 1 || mod(w.extent(0), groups) != 0)
    return n.graph.fail("{} filters do not make {} groups", w.extent(0),
                        groups);
  if (!x.extent(-1).isConstant())
    x = withExtent(x, -1, w.extent(1) * groups);

  // [outputs, inputs, taps...] becomes [taps..., inputs, groups, outputs].
  Axes order = axisRange(3, w.rank() + 1);
  order.append({2, 0, 1});
  w = reshape(
      w, join(groups, floorDiv(w.extent(0), groups), w.shape().drop_front()));
  Tensor y = conv(x, transpose(w, order), *window);
  return channelsFirst(n.optional(2) ? y + broadcastTo(n[2], y.shape()) : y);
}

Tensor importMaxPool(Node &n) {
  n.ignore({"storage_order"}); // Of the indices, which are not computed.
  Tensor x = channelsLast(n[0]);
  std::optional<Window> window = readWindow(n, x, {});
  if (!window)
    return x;
  return channelsFirst(pool(Combiner::Max, x, withCeilMode(n, x, *window)));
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

Tensor importGemm(Node &n) {
  if (n[1].rank() != 2)
    return n.graph.fail("B is {}, but must be a matrix", toString(n[1].type()));
  auto operand = [&](size_t input, StringRef flag) {
    bool flips = n.integer(flag, 0) && n[input].rank() > 1;
    return flips ? moveAxis(n[input], -1, -2) : n[input];
  };
  auto scaled = [](Tensor x, double by) { return by == 1 ? x : x * by; };
  Tensor a = operand(0, "transA"), b = operand(1, "transB");
  Tensor y = scaled(matmul(a, b), n.real("alpha", 1));
  double beta = n.real("beta", 1);
  if (!n.optional(2) || beta == 0)
    return y;
  return y + broadcastTo(scaled(n[2], beta), y.shape());
}

} // namespace

void addLinearOperators(OperatorTable &table) {
  table["MatMul"] = [](Node &n) { return matmul(n[0], n[1]); };
  table["Gemm"] = importGemm;
  table["Conv"] = importConv;
  table["MaxPool"] = importMaxPool;
  table["AveragePool"] = importAveragePool;
  table["GlobalAveragePool"] = [](Node &n) {
    return mean(n[0], axisRange(2, n[0].rank()));
  };
  table["GlobalMaxPool"] = [](Node &n) {
    return reduce(Combiner::Max, n[0], axisRange(2, n[0].rank()));
  };
}

} // namespace kerf
