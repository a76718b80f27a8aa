// Cuts a graph at named values, so that a model can be compiled in stages.

#include "frontend/onnx/Import.h"
#include "frontend/onnx/Scope.h"
#include "support/Suggestions.h"

#include <set>

#include "llvm/Support/SaveAndRestore.h"

namespace kerf {
namespace {

Expected<std::vector<onnx::ValueInfo>>
valuesNamed(onnx::Model &model, ArrayRef<std::string> names) {
  DenseSet<StringRef> known;
  for (const onnx::Node &node : model.graph.nodes)
    known.insert_range(node.outputs);
  for (const onnx::ValueInfo &input : callerInputs(model))
    known.insert(input.name);
  std::vector<onnx::ValueInfo> values;
  for (const std::string &name : names) {
    if (name.empty() || !known.erase(name))
      return makeError(
          "the model has no value '{}' to cut at, or it is named twice{}", name,
          suggestion(name,
                     llvm::to_vector(std::set(known.begin(), known.end()))));
    values.push_back({model.own(name)});
  }
  return values;
}

/// Drops the nodes that the outputs do not need, given `from`. Returns the
/// names that are still read.
Expected<DenseSet<StringRef>> prune(onnx::Graph &graph,
                                    ArrayRef<onnx::ValueInfo> from) {
  DenseSet<StringRef> given, read;
  for (const onnx::ValueInfo &value : from)
    given.insert(value.name);
  KERF_TRY(auto needed, neededNodes(graph, graph.outputs, given));
  std::vector<onnx::Node> nodes;
  for (const onnx::Node *node : needed) {
    read.insert_range(namesReadBy(*node));
    for (StringRef &output : nodes.emplace_back(*node).outputs)
      output = given.contains(output) ? "" : output;
  }
  for (const onnx::ValueInfo &output : graph.outputs)
    read.insert(output.name);
  graph.nodes = std::move(nodes);
  return read;
}

/// Declares `values` as the part of the model before them makes them.
Error inferTypes(onnx::Model &model, std::vector<onnx::ValueInfo> &values,
                 ImportOptions options, MLIRContext *context) {
  llvm::SaveAndRestore whole(model.graph);
  model.graph.outputs = values;
  KERF_CHECK(prune(model.graph, {}).takeError());
  options.allowsUnusedNames = true;
  KERF_TRY(OwningOpRef<ModuleOp> module, importModel(model, options, context));
  func::FuncOp before = *module->getOps<func::FuncOp>().begin();
  for (auto [value, result] : llvm::zip(values, before.getResultTypes())) {
    auto type = cast<TensorType>(result);
    value.dataType = onnx::dataTypeOf(type.getElementType());
    value.shape.emplace();
    // An extent that is a formula becomes a dimension of its own, with no name.
    for (const SymInt &extent : type.getShape())
      value.shape->push_back({extent.constant().value_or(-1),
                              extent.asAtom() && !isLate(extent)
                                  ? model.own(extent.asAtom()->name)
                                  : ""});
  }
  return Error::success();
}

} // namespace

Error cutModel(onnx::Model &model, ArrayRef<std::string> from,
               ArrayRef<std::string> to, const ImportOptions &options,
               MLIRContext *context) {
  if (from.empty() && to.empty())
    return Error::success();
  KERF_TRY(auto inputs, valuesNamed(model, from));
  if (!to.empty()) {
    KERF_TRY(model.graph.outputs, valuesNamed(model, to));
  }
  if (!inputs.empty())
    KERF_CHECK(inferTypes(model, inputs, options, context));
  KERF_TRY(DenseSet<StringRef> read, prune(model.graph, inputs));
  for (const onnx::ValueInfo &input : inputs)
    if (!read.erase(input.name))
      return makeError("the outputs do not depend on '{}'", input.name);
  llvm::copy_if(
      model.graph.inputs, std::back_inserter(inputs),
      [&](const onnx::ValueInfo &input) { return read.contains(input.name); });
  model.graph.inputs = inputs;
  return Error::success();
}

} // namespace kerf
