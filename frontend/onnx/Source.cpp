#include "frontend/onnx/Source.h"

#include "frontend/onnx/Import.h"
#include "frontend/onnx/Scope.h"

#include "llvm/Support/Path.h"

namespace kerf {
namespace {

class OnnxSource : public ModelSource {
public:
  explicit OnnxSource(onnx::Model model) : model(std::move(model)) {}

  StringRef path() const override { return model.path; }
  std::string name() const override {
    return path().starts_with(onnx::operatorPrefix)
               ? model.graph.nodes[0].opType.lower()
               : llvm::sys::path::stem(path()).str();
  }
  std::vector<DeclaredTensor> inputs() const override {
    return declared(wholeOf(model).inputs);
  }
  std::vector<DeclaredTensor> outputs() const override {
    return declared(model.graph.outputs);
  }
  UnsupportedOperators unsupportedOperators() const override {
    return unsupportedAmong(model, wholeOf(model).nodes);
  }
  Expected<OwningOpRef<ModuleOp>> import(const ImportOptions &options,
                                         MLIRContext *context) override {
    return importModel(model, options, context);
  }
  std::vector<std::string> dataFiles() const override {
    return model.dataFiles();
  }

private:
  onnx::Model model;
};

} // namespace

Expected<std::unique_ptr<ModelSource>> sourceOf(Expected<onnx::Model> model) {
  if (!model)
    return model.takeError();
  return std::make_unique<OnnxSource>(std::move(*model));
}

std::vector<std::string> supportedOperators() {
  auto keys = operatorTable().keys();
  std::vector<std::string> names(keys.begin(), keys.end());
  llvm::sort(names);
  return names;
}

} // namespace kerf
