// ONNX Runtime's own operators, which its optimiser and its quantisers write.
// Each is a formula of ordinary ones, so it compiles to the same kernels.

#pragma once

#include "frontend/onnx/Operators.h"

namespace kerf::microsoft {

/// These add entries by their bare names. `standard` has ONNX's own.
void addAttentionOperators(OperatorTable &table);
void addFusedOperators(OperatorTable &table, const OperatorTable &standard);
void addPackedOperators(OperatorTable &table);
void addQuantizedOperators(OperatorTable &table, const OperatorTable &standard);

/// Fails if the node has that input, whose `name` is for the message.
inline void refuseInput(Node &n, size_t input, StringRef name) {
  if (n.optional(input))
    n.graph.fail("input {} is not supported", name);
}

/// Fails unless the node leaves that attribute at 0.
inline void refuseFlag(Node &n, StringRef attribute) {
  if (int64_t value = n.integer(attribute, 0))
    n.graph.fail("{} = {} is not supported", attribute, value);
}

/// `x`, plus that input if the node has it.
inline Tensor plusOptional(Node &n, Tensor x, size_t input) {
  return n.optional(input) ? x + n[input] : x;
}

/// What Attention and QAttention do after their `projection`.
Outputs attendProjection(Node &n, Tensor projection, Tensor maskIndex,
                         Tensor past, Tensor bias);

/// What EmbedLayerNormalization does, given the elements of its tables.
struct Embeddings {
  Tensor words, positions, segments, scale, shift;
};
Outputs embedAndNormalize(Node &n, const Embeddings &tables, Tensor mask,
                          Tensor positions);

} // namespace kerf::microsoft
