#include "frontend/onnx/Parts.h"

#include "frontend/onnx/Scope.h"
#include "support/Suggestions.h"

#include <set>

namespace kerf {

ModelPart wholeOf(const onnx::Model &model) {
  DenseSet<StringRef> initialized;
  for (const onnx::Tensor &tensor : model.graph.initializers)
    initialized.insert(tensor.name);
  ModelPart whole{.inputs = model.graph.inputs, .outputs = model.graph.outputs};
  std::erase_if(whole.inputs,
                [&](auto &input) { return initialized.contains(input.name); });
  llvm::append_range(whole.nodes, llvm::make_pointer_range(model.graph.nodes));
  return whole;
}

static Expected<std::vector<onnx::ValueInfo>>
valuesNamed(const onnx::Model &model, ArrayRef<std::string> names) {
  DenseSet<StringRef> known;
  for (const onnx::Node &node : model.graph.nodes)
    known.insert_range(node.outputs);
  for (const onnx::ValueInfo &input : wholeOf(model).inputs)
    known.insert(input.name);
  std::vector<onnx::ValueInfo> values;
  for (const std::string &name : names) {
    if (name.empty() || !known.erase(name))
      return makeError(
          "the model has no value '{}' to cut at, or it is named twice{}", name,
          suggestion(name,
                     llvm::to_vector(std::set(known.begin(), known.end()))));
    values.push_back({name});
  }
  return values;
}

Expected<ModelPart> partBetween(const onnx::Model &model,
                                ArrayRef<std::string> from,
                                ArrayRef<std::string> to) {
  ModelPart part = wholeOf(model);
  if (from.empty() && to.empty())
    return part;
  KERF_TRY(part.given, valuesNamed(model, from));
  if (!to.empty()) {
    KERF_TRY(part.outputs, valuesNamed(model, to));
  }
  KERF_TRY(part.nodes,
           neededNodes(model.graph, part.outputs,
                       DenseSet<StringRef>(from.begin(), from.end())));
  DenseSet<StringRef> read;
  for (const onnx::Node *node : part.nodes)
    read.insert_range(namesReadBy(*node));
  for (const onnx::ValueInfo &output : part.outputs)
    read.insert(output.name);
  for (StringRef name : from)
    if (!read.erase(name))
      return makeError("the outputs do not depend on '{}'", name);
  std::erase_if(part.inputs,
                [&](auto &input) { return !read.contains(input.name); });
  return part;
}

} // namespace kerf
