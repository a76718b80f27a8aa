// Which nodes and inputs of a model lie between named values.

#pragma once

#include "frontend/onnx/Onnx.h"

namespace kerf {

struct ModelPart {
  /// Inputs of the model that have no initializer.
  std::vector<onnx::ValueInfo> inputs;
  /// Other values that it takes as given, and those that it computes.
  std::vector<onnx::ValueInfo> given, outputs;
  std::vector<const onnx::Node *> nodes;
};

ModelPart wholeOf(const onnx::Model &model);

/// What computes the values `to`, or else the model's outputs, given the values
/// `from`.
Expected<ModelPart> partBetween(const onnx::Model &model,
                                ArrayRef<std::string> from,
                                ArrayRef<std::string> to);

} // namespace kerf
