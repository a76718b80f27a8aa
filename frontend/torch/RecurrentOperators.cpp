// nn.RNN, nn.GRU and nn.LSTM, each layer of which is a loop; and their cells.

#include "frontend/formulas/Elementwise.h"
#include "frontend/formulas/Recurrent.h"
#include "frontend/torch/Operators.h"

namespace kerf::torch {
namespace {

struct Variant {
  StringRef name;
  CellKind kind;
  std::vector<Activation> activations;
  /// PyTorch has the gates reset, update, fresh; and input, forget, candidate,
  /// output.
  std::array<int64_t, 4> gatePositions;
};

ArrayRef<Variant> variants() {
  Tensor (*const bounded)(Tensor) = tanh;
  static const Variant all[] = {
      {"lstm", CellKind::Lstm, {sigmoid, bounded, bounded}, {0, 3, 1, 2}},
      {"gru", CellKind::Gru, {sigmoid, bounded}, {1, 0, 2}},
      {"rnn_tanh", CellKind::Plain, {bounded}, {0}},
      {"rnn_relu", CellKind::Plain, {relu}, {0}}};
  return all;
}

/// The parameters are the two weights, then the two biases, and then a
/// projection. Any but the weights may be null.
RecurrentCell cellOf(Node &n, const Variant &variant, Tensors parameters) {
  parameters.resize(5);
  auto matrix = [&](Tensor weight) {
    return transpose(convert(weight, n.computeType()), {1, 0});
  };
  SymInt width = parameters[1].extent(0);
  auto bias = [&](Tensor given) {
    return given ? withExtent(convert(given, n.computeType()), 0, width)
                 : n.graph.fill(n.computeType(), width, 0.0);
  };
  return {.kind = variant.kind,
          .inputWeights = withExtent(matrix(parameters[0]), 1, width),
          .recurrentWeights = matrix(parameters[1]),
          .inputBias = bias(parameters[2]),
          .recurrentBias = bias(parameters[3]),
          .activations = variant.activations,
          .resetsLast = true,
          .gatePositions = variant.gatePositions,
          .projection = parameters[4] ? matrix(parameters[4]) : Tensor()};
}

Tensors stateOf(Node &n, const Variant &variant) {
  Tensors state = variant.kind == CellKind::Lstm ? n.tensors("hx")
                                                 : Tensors{n.tensor("hx")};
  if (std::ssize(state) != stateCount(variant.kind))
    n.graph.fail("the state must have {} tensors", stateCount(variant.kind));
  return llvm::map_to_vector<4>(
      state, [&](Tensor x) { return convert(x, n.computeType()); });
}

Outputs importLayers(Node &n, const Variant &variant) {
  bool isBatchFirst = n.flag("batch_first"), hasBiases = n.flag("has_biases"),
       drops = n.real("dropout") != 0;
  int64_t layers = n.integer("num_layers"),
          directions = 1 + n.flag("bidirectional");
  Tensors parameters = n.tensors("params"), initial = stateOf(n, variant);
  Tensor x = isBatchFirst ? moveAxis(n[0], 1, 0) : n[0];
  if (n.flag("train") && drops && layers > 1)
    refuseTraining(n);
  int64_t each = layers > 0 ? std::ssize(parameters) / layers / directions : 0;
  if (each < (hasBiases ? 4 : 2) || x.rank() != 3)
    n.graph.fail("the input and the {} parameters do not fit {} layers",
                 parameters.size(), layers);

  SmallVector<Tensors> finals(initial.size());
  for (int64_t layer = 0; layer < layers && !n.graph.failed(); ++layer) {
    Tensors sequences;
    for (int64_t direction = 0; direction < directions; ++direction) {
      int64_t number = layer * directions + direction;
      Tensors own(ArrayRef(parameters).slice(number * each, each));
      own.insert(own.begin() + 2, hasBiases ? 0 : 2, Tensor());
      Tensors state = llvm::map_to_vector<4>(initial, [&](Tensor all) {
        return pick(withExtent(all, 0, layers * directions), 0, number);
      });
      Tensors results =
          runCell(cellOf(n, variant, own), x, state, {}, direction == 1);
      sequences.push_back(results.back());
      for (auto [all, last] : llvm::zip(finals, results))
        all.push_back(last);
    }
    x = concat(sequences, 2);
  }
  if (n.graph.failed())
    return x;
  Outputs outputs = isBatchFirst ? moveAxis(x, 0, 1) : x;
  for (const Tensors &all : finals)
    outputs.push_back(stack(all, 0));
  return outputs;
}

Outputs importCell(Node &n, const Variant &variant) {
  Tensors state = stateOf(n, variant);
  RecurrentCell cell = cellOf(n, variant,
                              {n.tensor("w_ih"), n.tensor("w_hh"),
                               n.optional("b_ih"), n.optional("b_hh")});
  return n.graph.failed() ? state : stepCell(cell, n[0], state);
}

/// One direction of one layer of an LSTM, as PyTorch decomposes that for a CPU.
Outputs importOneLayer(Node &n) {
  constexpr int64_t lstmMode = 2;
  n.ignore({"batch_sizes", "hidden_size", "num_layers", "bidirectional",
            "batch_first", "train"});
  Tensors parameters{n.tensor("weight0"), n.tensor("weight1"),
                     n.tensor("weight2"), n.tensor("weight3")};
  parameters.resize(n.flag("has_biases") ? 4 : 2);
  if (n.integer("mode") != lstmMode || !n.integers("batch_sizes").empty())
    return n.graph.fail("only an LSTM of whole sequences is supported");
  Tensor x = n[0];
  auto state = [&](Key key) {
    return reshape(n[key], {x.extent(1), n[key].extent(-1)});
  };
  Tensors results =
      runCell(cellOf(n, variants()[0], parameters), x,
              {state("hx_"), state("cx_")}, {}, n.flag("reverse"));
  return {results[2], results[0], results[1]};
}

} // namespace

void addRecurrentOperators(OperatorTables &tables) {
  for (const Variant &variant : variants()) {
    tables.fresh.add(formatText("{}.input", variant.name),
                     [&variant](Node &n) { return importLayers(n, variant); });
    tables.fresh.add(formatText("{}_cell", variant.name),
                     [&variant](Node &n) { return importCell(n, variant); });
  }
  tables.fresh.add("mkldnn_rnn_layer", importOneLayer);
}

} // namespace kerf::torch
