// Convolution, and the windows of an image as columns.

#include "frontend/formulas/Conv.h"
#include "frontend/formulas/Scatter.h"
#include "frontend/torch/Operators.h"

namespace kerf::torch {
namespace {

/// A filter that is larger by an even number has the extra padding after.
void padToSame(Window &window, ArrayRef<SymInt> spans) {
  for (auto [span, before, after] :
       llvm::zip(spans, window.before, window.after)) {
    before = floorDiv(span - 1, 2);
    after = span - 1 - before;
  }
}

Tensor importConv(Node &n, bool isTransposed) {
  n.ignore({"benchmark", "deterministic", "cudnn_enabled", "allow_tf32"});
  Tensor filter = n.factor("weight"), x = withRank(n.factor(0), filter.rank());
  int64_t groups = n.integer("groups", 1);
  if (filter.rank() < 3 || groups < 1 || groups > maxLateSize ||
      n.type().isInteger(1))
    return n.graph.fail("the filter {} and its {} groups are not supported",
                        toString(filter.type()), groups);
  Axes taps;
  for (const SymInt &extent : filter.shape().drop_front(2)) {
    n.graph.require(Relation::Ordered, 1, extent, "the filter");
    taps.push_back(extent.constant().value_or(1));
  }
  Window window = readWindow(n, taps, 1);
  if (n.item("padding").text &&
      n.choice("padding", {"valid", "same"}) == "same")
    padToSame(window, spansOf(filter, window));
  n.ignore({"output_padding"}); // The declared shape has it.
  Shape shape = n.shape();
  if (n.graph.failed() || shape.size() < taps.size())
    return x;
  Tensor y = isTransposed
                 ? convolveTransposed(x, filter, groups, window,
                                      ArrayRef(shape).take_back(taps.size()))
                 : convolve(x, filter, groups, window);
  return addBias(convert(y, n.type()),
                 n.has("bias") ? n.factor("bias") : Tensor());
}

/// A transposed conv is the gradient of a plain one, whose two images trade
/// roles.
Outputs importConvGradients(Node &n) {
  n.ignore({"bias_sizes", "output_padding", "output_mask"});
  Tensor gradient = n.tensor("grad_output"), x = n.tensor("input"),
         filter = n.tensor("weight");
  int64_t groups = n.integer("groups");
  bool isTransposed = n.flag("transposed");
  if (filter.rank() < 3 || x.rank() != filter.rank() ||
      gradient.rank() != x.rank() || !isStatic(filter.shape()) ||
      numElements(filter.shape()) == 0 || groups < 1 || groups > maxLateSize)
    return n.graph.fail("the gradient of a conv needs a batch, and a filter of "
                        "fixed size, but has {}",
                        toString(filter.type()));
  auto taps =
      llvm::map_to_vector(filter.shape().drop_front(2), [](const SymInt &size) {
        return size.constantTerm();
      });
  Window window = readWindow(n, taps, 1);
  Tensor &read = isTransposed ? gradient : x,
         &written = isTransposed ? x : gradient;
  read = withExtent(read, 1, filter.extent(1) * groups);
  written =
      withExtent(withExtent(written, 1, filter.extent(0)), 0, read.extent(0));
  if (n.graph.failed())
    return x;

  Tensors results(3);
  if (n.isUsed(0) && !isTransposed)
    results[0] = convolveTransposed(gradient, filter, groups, window,
                                    x.shape().drop_front(2));
  if (n.isUsed(0) && isTransposed) {
    results[0] = convolve(gradient, filter, groups, window);
    for (int64_t axis = 2; axis < x.rank(); ++axis)
      results[0] = slice(results[0], axis, 0, x.extent(axis));
  }
  if (n.isUsed(1))
    results[1] = channelsFirst(filterGradient(
        channelsLast(read), channelsLast(written), window, groups));
  if (n.isUsed(2))
    results[2] = reduce(Combiner::Sum, channelsLast(widen(gradient)),
                        axisRange(0, x.rank() - 1));
  return results;
}

Tensor importColumns(Node &n) {
  Tensor x = withRank(n.tensor(0), 4);
  Window window = readWindow(n, n.perAxis("kernel_size", 2), 1);
  if (n.graph.failed())
    return x;
  Shape blocks = window.outputShape(x.shape().drop_front(2));
  for (const SymInt &count : blocks)
    n.graph.require(Relation::Ordered, 1, count, "the window");
  x = pad(x, join(0, 0, window.before), join(0, 0, window.after),
          scalarAttribute(x.elementType(), 0));
  window.before = Shape(2);
  Tensor columns = view(
      x, join(x.extent(0), x.extent(1), window.tapShape(), blocks),
      [&](const Index &i) {
        return join(i[0], i[1], window.inputIndex({i[4], i[5]}, {i[2], i[3]}));
      });
  return reshape(columns,
                 {x.extent(0), x.extent(1) * numElements(window.tapShape()),
                  numElements(blocks)});
}

Tensor importFold(Node &n) {
  Tensor columns = withRank(n[0], 3);
  Window window = readWindow(n, n.perAxis("kernel_size", 2), 1);
  Shape image = n.sizes("output_size");
  if (image.size() != 2)
    n.graph.fail("an image has two sizes");
  return n.graph.failed() ? columns : foldWindows(columns, image, window);
}

} // namespace

Window readWindow(Node &n, ArrayRef<int64_t> taps,
                  ArrayRef<int64_t> defaultStrides) {
  size_t rank = taps.size();
  Shape padding = n.item("padding").text ? Shape(rank)
                                         : join(n.perAxis("padding", rank, 0));
  Window window{Axes(taps), n.perAxis("stride", rank, defaultStrides),
                n.perAxis("dilation", rank, 1), padding, padding};
  for (const Axes *values : {&window.taps, &window.strides, &window.dilations})
    if (llvm::is_contained(*values, 0))
      n.graph.fail("a window's size, stride and dilation must be positive");
  if (Error error = checkExtents(window.tapShape()))
    n.graph.fail("the window's {}", llvm::toString(std::move(error)));
  return window;
}

void addConvOperators(OperatorTables &tables) {
  OperatorTable &table = tables.fresh;
  table.add("conv1d conv2d conv3d convolution _convolution",
            [](Node &n) { return importConv(n, n.flag("transposed")); });
  table.add("conv_transpose1d conv_transpose2d conv_transpose3d",
            [](Node &n) { return importConv(n, true); });
  table.add("convolution_backward", importConvGradients);
  table.add("im2col", importColumns);
  table.add("col2im", importFold);
}

} // namespace kerf::torch
