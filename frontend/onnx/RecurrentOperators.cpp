// RNN, GRU and LSTM.

#include "frontend/formulas/Elementwise.h"
#include "frontend/formulas/Recurrent.h"
#include "frontend/onnx/Operators.h"

namespace kerf {
namespace {

/// Those of all directions. Each takes from the lists of alphas and betas only
/// if it has the parameter.
SmallVector<Activation> readActivations(Node &n, ArrayRef<StringRef> defaults,
                                        int64_t directions) {
  std::vector<StringRef> names = n.texts("activations");
  for (int64_t i = 0; i < directions && !n.has("activations"); ++i)
    llvm::append_range(names, defaults);
  if (std::ssize(names) < directions * std::ssize(defaults))
    n.graph.fail("there are too few activations");
  std::vector<double> alphas = n.reals("activation_alpha"),
                      betas = n.reals("activation_beta");
  auto next = [](std::vector<double> &list, double otherwise) {
    if (list.empty())
      return otherwise;
    double value = list.front();
    list.erase(list.begin());
    return value;
  };
  std::optional<double> limit =
      n.has("clip") ? std::optional(n.real("clip", 0)) : std::nullopt;

  SmallVector<Activation> all;
  for (StringRef given : names) {
    std::string name = given.lower();
    Activation f;
    if (name == "sigmoid")
      f = sigmoid;
    else if (name == "tanh")
      f = [](Tensor x) { return tanh(x); };
    else if (name == "softplus")
      f = softplus;
    else if (name == "relu")
      f = relu;
    else if (name == "softsign")
      f = softsign;
    else if (name == "leakyrelu")
      f = [a = next(alphas, 0.01)](Tensor x) { return leakyRelu(x, a); };
    else if (name == "thresholdedrelu")
      f = [a = next(alphas, 1)](Tensor x) { return where(x <= a, 0, x); };
    else if (name == "elu")
      f = [a = next(alphas, 1)](Tensor x) { return elu(x, a); };
    else if (name == "affine")
      f = [a = next(alphas, 1), b = next(betas, 0)](Tensor x) {
        return a * x + b;
      };
    else if (name == "scaledtanh")
      f = [a = next(alphas, 1), b = next(betas, 1)](Tensor x) {
        return a * tanh(b * x);
      };
    else if (name == "hardsigmoid")
      f = [a = next(alphas, 0.2), b = next(betas, 0.5)](Tensor x) {
        return hardSigmoid(x, a, b);
      };
    else
      n.graph.fail("activation '{}' is not supported", given);
    // An LSTM's third is for its memory, which ONNX Runtime does not clip.
    if (limit && all.size() % defaults.size() != 2)
      f = [=](Tensor x) { return f(clamp(x, -*limit, *limit)); };
    all.push_back(f);
  }
  return all;
}

Outputs importRecurrent(Node &n, CellKind kind, ArrayRef<StringRef> defaults,
                        Tensor (*rounded)(Tensor) = nullptr) {
  int64_t gates = gateCount(kind);
  size_t states = stateCount(kind);
  StringRef way =
      n.choice("direction", {"forward", "reverse", "bidirectional"});
  int64_t directions = way == "bidirectional" ? 2 : 1;
  bool isBatchFirst = n.integer("layout", 0);
  auto timeFirst = [&](Tensor x) {
    return isBatchFirst ? moveAxis(x, 1, 0) : x;
  };
  Tensor x = timeFirst(n[0]);
  SymInt batch = x.extent(1), width = n[2].extent(2);
  SmallVector<Activation> activations =
      readActivations(n, defaults, directions);
  Shape recurrences{directions, gates * width,
                    n.integer("hidden_size", width.constantTerm())};
  if (x.rank() != 3 || n[2].shape() != ArrayRef(recurrences) ||
      n[1].rank() != 3 ||
      n[1].shape().drop_back() != ArrayRef(recurrences).drop_back() ||
      (n.optional(3) &&
       n[3].shape() != ArrayRef<SymInt>(join(directions, 2 * gates * width))) ||
      (n.optional(7) &&
       n[7].shape() != ArrayRef<SymInt>(join(directions, 3 * width))))
    n.graph.fail("the weights do not fit {} directions of {} gates", directions,
                 gates);
  if (n.graph.failed())
    return x;

  SmallVector<Tensors> results(states + 1);
  for (int64_t direction = 0; direction < directions; ++direction) {
    Tensor biases =
        n.optional(3) ? reshape(pick(n[3], 0, direction), {2, gates * width})
                      : n.graph.fill(x.elementType(), {2, gates * width}, 0.0);
    RecurrentCell cell{
        .kind = kind,
        .inputWeights = moveAxis(pick(n[1], 0, direction), 0, 1),
        .recurrentWeights = moveAxis(pick(n[2], 0, direction), 0, 1),
        .inputBias = pick(biases, 0, 0),
        .recurrentBias = pick(biases, 0, 1),
        .activations =
            ArrayRef(activations).drop_front(direction * defaults.size()),
        .resetsLast =
            kind == CellKind::Gru && n.integer("linear_before_reset", 0),
        .couplesGates = kind == CellKind::Lstm && n.integer("input_forget", 0),
        .peepholes = n.optional(7) ? pick(n[7], 0, direction) : Tensor(),
        .rounded = rounded};
    Tensors initial;
    for (size_t input = 5; input < 5 + states; ++input)
      initial.push_back(
          n.optional(input)
              ? broadcastTo(pick(withExtent(timeFirst(n[input]), 0, directions),
                                 0, direction),
                            {batch, width})
              : n.graph.fill(x.elementType(), {batch, width}, 0.0));

    Tensors last = runCell(cell, x, initial, n.optional(4),
                           direction == 1 || way == "reverse");
    results[0].push_back(last.back());
    for (size_t i = 0; i < states; ++i)
      results[i + 1].push_back(last[i]);
  }

  Tensor y = stack(results[0], 1);
  Outputs outputs = isBatchFirst ? moveAxis(y, 2, 0) : y;
  for (const Tensors &state : llvm::drop_begin(results))
    outputs.push_back(stack(state, isBatchFirst ? 1 : 0));
  return outputs;
}

} // namespace

Outputs importLstm(Node &n, Tensor (*rounded)(Tensor)) {
  return importRecurrent(n, CellKind::Lstm, {"Sigmoid", "Tanh", "Tanh"},
                         rounded);
}

void addRecurrentOperators(OperatorTable &table) {
  table["RNN"] = [](Node &n) {
    return importRecurrent(n, CellKind::Plain, {"Tanh"});
  };
  table["GRU"] = [](Node &n) {
    return importRecurrent(n, CellKind::Gru, {"Sigmoid", "Tanh"});
  };
  table["LSTM"] = [](Node &n) { return importLstm(n, nullptr); };
  computeInFloat32(table, {"GRU", "LSTM", "RNN"});
}

} // namespace kerf
