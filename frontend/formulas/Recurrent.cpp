#include "frontend/formulas/Recurrent.h"

namespace kerf {
namespace {

Tensor gates(const RecurrentCell &cell, Tensor all, int64_t first,
             int64_t count) {
  SymInt width =
      floorDiv(cell.recurrentWeights.extent(1), gateCount(cell.kind));
  return slice(all, -1, first * width, count * width);
}

Tensor gate(const RecurrentCell &cell, Tensor all, int64_t which) {
  return gates(cell, all, cell.gatePositions[which], 1);
}

Tensor multiply(const RecurrentCell &cell, Tensor x, Tensor weights) {
  return matmul(cell.rounded ? cell.rounded(x) : x, weights);
}

Tensor recur(const RecurrentCell &cell, Tensor h, int64_t first,
             int64_t count) {
  return multiply(cell, h, gates(cell, cell.recurrentWeights, first, count)) +
         gates(cell, cell.recurrentBias, first, count);
}

// Each goes from the inputs' product at one step, and the state, to the next
// state.

Tensors stepPlain(const RecurrentCell &cell, Tensor x, const Tensors &state) {
  return {cell.activations[0](recur(cell, state[0], 0, 1) + x)};
}

Tensors stepGru(const RecurrentCell &cell, Tensor x, const Tensors &state) {
  enum { Update, Reset, Fresh };
  Tensor h = state[0], y = recur(cell, h, 0, cell.resetsLast ? 3 : 2);
  auto open = [&](int64_t which) {
    return cell.activations[0](gate(cell, x, which) + gate(cell, y, which));
  };
  Tensor update = open(Update), reset = open(Reset);
  Tensor fresh =
      cell.activations[1](gate(cell, x, Fresh) +
                          (cell.resetsLast ? reset * gate(cell, y, Fresh)
                                           : recur(cell, reset * h, Fresh, 1)));
  return {(1 - update) * fresh + update * h};
}

Tensors stepLstm(const RecurrentCell &cell, Tensor x, const Tensors &state) {
  enum { Input, Output, Forget, Candidate };
  Tensor sums = recur(cell, state[0], 0, 4) + x;
  auto open = [&](int64_t which, Tensor memory) {
    Tensor sum = gate(cell, sums, which);
    return cell.activations[0](
        cell.peepholes ? sum + gate(cell, cell.peepholes, which) * memory
                       : sum);
  };
  Tensor input = open(Input, state[1]);
  Tensor forget = cell.couplesGates ? 1 - input : open(Forget, state[1]);
  Tensor memory = forget * state[1] +
                  input * cell.activations[1](gate(cell, sums, Candidate));
  Tensor h = open(Output, memory) * cell.activations[2](memory);
  return {cell.projection ? matmul(h, cell.projection) : h, memory};
}

Tensors advance(const RecurrentCell &cell, Tensor x, const Tensors &state) {
  return cell.kind == CellKind::Lstm  ? stepLstm(cell, x, state)
         : cell.kind == CellKind::Gru ? stepGru(cell, x, state)
                                      : stepPlain(cell, x, state);
}

} // namespace

int64_t gateCount(CellKind kind) {
  return kind == CellKind::Lstm ? 4 : kind == CellKind::Gru ? 3 : 1;
}

int64_t stateCount(CellKind kind) { return kind == CellKind::Lstm ? 2 : 1; }

Tensors stepCell(const RecurrentCell &cell, Tensor x, const Tensors &state) {
  return advance(cell, multiply(cell, x, cell.inputWeights) + cell.inputBias,
                 state);
}

Tensors runCell(const RecurrentCell &cell, Tensor x, const Tensors &initial,
                Tensor lengths, bool isBackward) {
  GraphBuilder &graph = x.graph();
  // The products of the inputs do not depend on the state, so they are one
  // matmul before the loop.
  Tensor products = multiply(cell, x, cell.inputWeights) + cell.inputBias;
  SymInt length = x.extent(0);
  Tensors results = loop(
      graph, length, initial, [&](const SymInt &count, const Tensors &state) {
        SymInt time = isBackward ? length - 1 - count : count;
        Iteration next{advance(cell, pick(products, 0, time), state)};
        next.slices = {next.carried[0]};
        if (lengths) {
          Tensor isLive = unsqueeze(
              graph.sizes(time, {}) < convert(lengths, graph.ops.getI64Type()),
              -1);
          next.slices = {where(isLive, next.carried[0], 0)};
          for (auto [now, before] : llvm::zip(next.carried, state))
            now = where(isLive, now, before);
        }
        return next;
      });
  if (isBackward)
    results.back() = reverse(results.back(), 0);
  return results;
}

} // namespace kerf
