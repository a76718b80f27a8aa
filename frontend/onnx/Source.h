// ONNX as a source of models.

#pragma once

#include "frontend/ModelSource.h"
#include "frontend/onnx/Onnx.h"

namespace kerf {

Expected<std::unique_ptr<ModelSource>> sourceOf(Expected<onnx::Model> model);

/// The names of all ONNX operators that Kerf has, sorted.
std::vector<std::string> supportedOperators();

} // namespace kerf
