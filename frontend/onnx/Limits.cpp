#include "frontend/onnx/Limits.h"

namespace kerf::limits {
namespace {

class Expansion {
public:
  explicit Expansion(const onnx::Model &model) : model(model) {}

  Expected<int64_t> count(const onnx::Graph &graph, int depth) {
    if (depth > maxNesting)
      return tooDeep();
    int64_t total = 0;
    for (const onnx::Node &node : graph.nodes) {
      total += weightOf(node);
      if (const onnx::Function *function = model.functionFor(node)) {
        if (!counts.contains(function)) {
          KERF_TRY(counts[function], count(function->body, depth + 1));
        }
        total += counts[function];
      }
      for (const onnx::Attribute &attribute : node.attributes) {
        if (!attribute.graph)
          continue;
        KERF_TRY(int64_t inside, count(*attribute.graph, depth + 1));
        total += inside;
      }
      if (total > maxNodes)
        return tooManyNodes();
    }
    return total;
  }

private:
  const onnx::Model &model;
  DenseMap<const onnx::Function *, int64_t> counts;
};

} // namespace

int64_t weightOf(const onnx::Node &node) {
  constexpr size_t namesPerNode = 8;
  return 1 + int64_t((node.inputs.size() + node.outputs.size()) / namesPerNode);
}

Error tooManyNodes() {
  return makeError("the model has more than {} nodes, with its functions "
                   "expanded and its loops over sequences unrolled",
                   maxNodes);
}

Error tooDeep() {
  return makeError("functions and subgraphs nest more than {} deep",
                   maxNesting);
}

Expected<int64_t> countNodes(const onnx::Model &model,
                             const onnx::Graph &graph) {
  return Expansion(model).count(graph, 0);
}

} // namespace kerf::limits
