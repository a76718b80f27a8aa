// Turns an ONNX model into a function of the kerf dialect.

#pragma once

#include "frontend/ModelSource.h"
#include "frontend/onnx/Parts.h"

namespace kerf {

std::vector<DeclaredTensor> declared(ArrayRef<onnx::ValueInfo> values);

/// The operators that `nodes` need and Kerf lacks, each with its nodes.
UnsupportedOperators unsupportedAmong(const onnx::Model &model,
                                      ArrayRef<const onnx::Node *> nodes);

Expected<OwningOpRef<ModuleOp>> importModel(onnx::Model &model,
                                            const ImportOptions &given,
                                            MLIRContext *context);

} // namespace kerf
