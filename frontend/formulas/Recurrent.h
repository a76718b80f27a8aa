// One direction of an RNN, a GRU or an LSTM.

#pragma once

#include "ir/build/Builder.h"

namespace kerf {

using Activation = std::function<Tensor(Tensor)>;

enum class CellKind : uint8_t {
  Plain, // One gate, and one activation.
  Gru, // The gates update, reset and fresh; an activation for two, and one for
       // the last.
  Lstm // Input, output, forget and candidate; activations for three, for the
       // last, and for the memory.
};
int64_t gateCount(CellKind kind);
int64_t stateCount(CellKind kind);

struct RecurrentCell {
  CellKind kind = CellKind::Plain;
  /// [inputs, gates * width] and [width, gates * width].
  Tensor inputWeights, recurrentWeights;
  /// Each [gates * width].
  Tensor inputBias, recurrentBias;
  ArrayRef<Activation> activations;
  /// Whether a GRU resets after its recurrent product.
  bool resetsLast = false;
  /// Whether an LSTM forgets as much as it takes in.
  bool couplesGates = false;
  /// What an LSTM's first three gates take from its memory: optional, or [3 *
  /// width].
  Tensor peepholes;
  /// Where each gate that its kind lists is in the weights.
  std::array<int64_t, 4> gatePositions{0, 1, 2, 3};
  /// Optional, [width, outputs]: what makes an LSTM's output narrower.
  Tensor projection;
  /// Optional: what the input and the state go through before their products.
  Tensor (*rounded)(Tensor) = nullptr;
};

/// The state after one step on `x`, which is [batch, inputs].
Tensors stepCell(const RecurrentCell &cell, Tensor x, const Tensors &state);

/// Runs `cell` over `x`, which is [time, batch, inputs]. Gives the last state,
/// and then the output of each step. Past its own length, if there are
/// `lengths`, a sequence stands still.
Tensors runCell(const RecurrentCell &cell, Tensor x, const Tensors &initial,
                Tensor lengths, bool isBackward);

} // namespace kerf
