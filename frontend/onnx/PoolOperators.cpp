// Pooling.

#include "frontend/formulas/Pools.h"
#include "frontend/onnx/Operators.h"

namespace kerf {
namespace {

Window applyCeilMode(Node &n, const Window &window) {
  return n.integer("ceil_mode", 0) && n.text("auto_pad", "") != "VALID"
             ? withCeilMode(n[0], window)
             : window;
}

/// ONNX counts positions through all images, each by rows or by columns.
Tensor positionsInInput(Node &n, Tensor inImage) {
  ArrayRef<SymInt> image = n[0].shape().drop_front(2);
  if (n.integer("storage_order", 0)) {
    Tensor rest = std::exchange(inImage, n.graph.sizes(SymInt(0), {}));
    for (const SymInt &extent : llvm::reverse(image)) {
      Tensor size = n.graph.sizes(extent, {});
      inImage = inImage * size + rest % size;
      rest = rest / size;
    }
  }
  if (n.graph.failed())
    return inImage;
  return inImage + n.graph.sizes(numElements(image), {}) *
                       n.graph.iota(inImage.shape(), [&](const Index &i) {
                         return i[0] * n[0].extent(1) + i[1];
                       });
}

Outputs importMaxPool(Node &n) {
  n.ignore({"storage_order"});
  std::optional<Window> given = readWindow(n, n[0], {});
  if (!given)
    return n[0];
  Window window = applyCeilMode(n, *given);
  Tensor y = maxPool(n[0], window);
  if (n.outputCount() < 2 || n.graph.failed())
    return y;
  return {y, positionsInInput(n, positionsOfLargest(n[0], y, window))};
}

Tensor importLpPool(Node &n, bool isGlobal) {
  std::optional<Window> window =
      isGlobal ? std::nullopt : readWindow(n, n[0], {});
  if (window)
    window = applyCeilMode(n, *window);
  return lpPool(n[0], double(n.integer("p", 2)), window);
}

Tensor importAveragePool(Node &n) {
  std::optional<Window> given = readWindow(n, n[0], {});
  if (!given)
    return n[0];
  return averagePool(n[0], applyCeilMode(n, *given),
                     n.integer("count_include_pad", 0) ? &*given : nullptr);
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
