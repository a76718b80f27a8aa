// What an ONNX model counts towards the limits of frontend/Limits.h.

#pragma once

#include "frontend/Limits.h"
#include "frontend/onnx/Onnx.h"

namespace kerf::limits {

/// In the file: nodes, attributes, tensors and so on. Each takes far more
/// memory than the two bytes that may encode it.
inline constexpr int64_t maxMessages = 20 * maxNodes;

/// Towards `maxNodes`. One with many inputs or outputs counts as several.
int64_t weightOf(const onnx::Node &node);
Error tooManyNodes();
Error tooDeep();
/// With those of subgraphs and functions, which it does not expand for that.
Expected<int64_t> countNodes(const onnx::Model &model,
                             const onnx::Graph &graph);

} // namespace kerf::limits
