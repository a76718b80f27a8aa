// RNN, GRU and LSTM. Each direction is a loop over time. The products of the
// inputs do not depend on the state, so they are one matmul before it.

#include "frontend/onnx/Operators.h"

namespace kerf {
namespace {

using Activation = std::function<Tensor(Tensor)>;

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
    double value = list.empty() ? otherwise : list.front();
    list.erase(list.begin(), list.begin() + !list.empty());
    return value;
  };
  std::optional<double> limit =
      n.has("clip") ? std::optional(n.real("clip", 0)) : std::nullopt;

  SmallVector<Activation> all;
  for (StringRef given : names) {
    std::string name = given.lower();
    Activation f;
    if (name == "sigmoid" || name == "tanh" || name == "softplus")
      f = name == "sigmoid" ? sigmoid
          : name == "tanh"  ? static_cast<Tensor (*)(Tensor)>(tanh)
                            : softplus;
    else if (name == "relu")
      f = [](Tensor x) { return maximum(x, 0); };
    else if (name == "softsign")
      f = [](Tensor x) { return x / (1 + abs(x)); };
    else if (name == "leakyrelu")
      f = [a = next(alphas, 0.01)](Tensor x) { return where(x < 0, a * x, x); };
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
        return clamp(a * x + b, 0, 1);
      };
    else
      n.graph.fail("activation '{}' is not supported", given);
    all.push_back(
        [=](Tensor x) { return f(limit ? clamp(x, -*limit, *limit) : x); });
  }
  return all;
}

/// What one direction's cell has to work with.
struct Cell {
  Node &n;
  int64_t direction;
  SymInt width;
  ArrayRef<Activation> f;
  Tensor recurrence,
      recurrentBias; // [width, gates * width] and [gates * width]

  Tensor gate(Tensor all, int64_t first, int64_t count = 1) const {
    return slice(all, -1, first * width, count * width);
  }
  Tensor recur(Tensor h, int64_t first, int64_t count) const {
    return matmul(h, gate(recurrence, first, count)) +
           gate(recurrentBias, first, count);
  }
};

/// From the inputs' product at this step, and the state, to the next state.
using Step = Tensors (*)(const Cell &, Tensor x, const Tensors &state);

Tensors stepRnn(const Cell &c, Tensor x, const Tensors &state) {
  return {c.f[0](c.recur(state[0], 0, 1) + x)};
}

Tensors stepGru(const Cell &c, Tensor x, const Tensors &state) {
  Tensor h = state[0];
  bool resetsLast = c.n.integer("linear_before_reset", 0);
  Tensor y = c.recur(h, 0, resetsLast ? 3 : 2);
  Tensor update = c.f[0](c.gate(x, 0) + c.gate(y, 0)),
         reset = c.f[0](c.gate(x, 1) + c.gate(y, 1));
  Tensor fresh = c.f[1](c.gate(x, 2) + (resetsLast ? reset * c.gate(y, 2)
                                                   : c.recur(reset * h, 2, 1)));
  return {(1 - update) * fresh + update * h};
}

Tensors stepLstm(const Cell &c, Tensor x, const Tensors &state) {
  enum { Input, Output, Forget, Candidate };
  Tensor sums = c.recur(state[0], 0, 4) + x;
  auto open = [&](int64_t which, Tensor memory) {
    Tensor sum = c.gate(sums, which);
    return c.f[0](c.n.optional(7)
                      ? sum +
                            c.gate(pick(c.n[7], 0, c.direction), which) * memory
                      : sum);
  };
  Tensor input = open(Input, state[1]);
  Tensor forget =
      c.n.integer("input_forget", 0) ? 1 - input : open(Forget, state[1]);
  Tensor memory = forget * state[1] + input * c.f[1](c.gate(sums, Candidate));
  return {open(Output, memory) * c.f[2](memory), memory};
}

Outputs importRecurrent(Node &n, Step step, int64_t gates, size_t stateCount,
                        ArrayRef<StringRef> defaults) {
  StringRef way =
      n.choice("direction", {"forward", "reverse", "bidirectional"});
  int64_t directions = way == "bidirectional" ? 2 : 1;
  bool isBatchFirst = n.integer("layout", 0);
  auto timeFirst = [&](Tensor x) {
    return isBatchFirst ? moveAxis(x, 1, 0) : x;
  };
  Tensor x = timeFirst(n[0]);
  SymInt length = x.extent(0), batch = x.extent(1), width = n[2].extent(2);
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

  SmallVector<Tensors> results(stateCount + 1);
  for (int64_t direction = 0; direction < directions; ++direction) {
    Tensor biases =
        n.optional(3) ? reshape(pick(n[3], 0, direction), {2, gates * width})
                      : n.graph.fill(x.elementType(), {2, gates * width}, 0.0);
    Cell cell{n,
              direction,
              width,
              ArrayRef(activations).drop_front(direction * defaults.size()),
              moveAxis(pick(n[2], 0, direction), 0, 1),
              pick(biases, 0, 1)};
    Tensor products = matmul(x, moveAxis(pick(n[1], 0, direction), 0, 1)) +
                      pick(biases, 0, 0);
    Tensors initial;
    for (size_t input = 5; input < 5 + stateCount; ++input)
      initial.push_back(
          n.optional(input)
              ? broadcastTo(pick(withExtent(timeFirst(n[input]), 0, directions),
                                 0, direction),
                            {batch, width})
              : n.graph.fill(x.elementType(), {batch, width}, 0.0));

    bool isBackward = direction == 1 || way == "reverse";
    Tensors last = loop(
        n.graph, length, initial,
        [&](const SymInt &count, const Tensors &state) {
          SymInt time = isBackward ? length - 1 - count : count;
          Iteration next{step(cell, pick(products, 0, time), state)};
          next.slices = {next.carried[0]};
          if (n.optional(4)) { // Past its own length, a sequence stands still.
            Tensor isLive =
                unsqueeze(n.graph.sizes(time, {}) <
                              convert(n[4], n.graph.ops.getI64Type()),
                          -1);
            next.slices = {where(isLive, next.carried[0], 0)};
            for (auto [now, before] : llvm::zip(next.carried, state))
              now = where(isLive, now, before);
          }
          return next;
        });
    results[0].push_back(isBackward ? reverse(last.back(), 0) : last.back());
    for (size_t i = 0; i < stateCount; ++i)
      results[i + 1].push_back(last[i]);
  }

  Tensor y = stack(results[0], 1);
  Outputs outputs = isBatchFirst ? moveAxis(y, 2, 0) : y;
  for (const Tensors &state : llvm::drop_begin(results))
    outputs.push_back(stack(state, isBatchFirst ? 1 : 0));
  return outputs;
}

} // namespace

void addRecurrentOperators(OperatorTable &table) {
  table["RNN"] = [](Node &n) {
    return importRecurrent(n, stepRnn, 1, 1, {"Tanh"});
  };
  table["GRU"] = [](Node &n) {
    return importRecurrent(n, stepGru, 3, 1, {"Sigmoid", "Tanh"});
  };
  table["LSTM"] = [](Node &n) {
    return importRecurrent(n, stepLstm, 4, 2, {"Sigmoid", "Tanh", "Tanh"});
  };
  computeInFloat32(table, {"GRU", "LSTM", "RNN"});
}

} // namespace kerf
