// The operators of language models. Attention is spelled out as exporters spell
// it, and the recompose pass makes one kernel of both.

#include "frontend/onnx/Operators.h"

#include "ir/Folding.h"

namespace kerf {
namespace {

/// [batch, length, heads * size] becomes [batch, heads, length, size].
Tensor splitHeads(Tensor x, const SymInt &heads) {
  if (x.rank() != 3 || !provablyLess(0, heads))
    return x.rank() == 4
               ? x
               : x.graph().fail("needs 4 axes, or 3 and a number of heads");
  return moveAxis(reshape(x, join(x.shape().drop_back(), heads,
                                  floorDiv(x.extent(2), heads))),
                  2, 1);
}

Tensor mergeHeads(Tensor x) {
  return reshape(moveAxis(x, 1, 2),
                 {x.extent(0), x.extent(2), x.extent(1) * x.extent(3)});
}

/// Neighbouring heads share one of `x`.
Tensor shareHeads(Tensor x, const SymInt &heads) {
  x.graph().require(Relation::Equal, mod(heads, x.extent(1)), 0,
                    "sharing heads");
  Shape shape(x.shape());
  if (x.graph().failed())
    return x;
  shape[1] = heads;
  return view(x, shape, [&](Index i) {
    i[1] = floorDiv(i[1], floorDiv(heads, x.extent(1)));
    return i;
  });
}

Tensor scaleOf(Node &n, Tensor query) {
  Type type = scalarTypeOf(query.elementType());
  if (double scale = n.real("scale", 0); scale != 0)
    return n.graph.fill(type, {}, scale);
  return convert(1 / sqrt(convert(n.graph.sizes(query.extent(-1), {}),
                                  n.graph.ops.getF64Type())),
                 type);
}

/// Null if all keys are in view.
Tensor visibleKeys(Node &n, const SymInt &queries, const SymInt &keys) {
  Tensor key = coordinates(n.graph, keys, 0), visible;
  auto restrict = [&](Tensor allowed) {
    visible = visible ? visible & allowed : allowed;
  };
  // A query's place among the keys.
  Tensor place = coordinates(n.graph, {queries, 1}, 0) +
                 n.graph.sizes(n.optional(4) ? n[4].extent(2) : 0, {});
  if (n.optional(6)) {
    Tensor used = reshape(n[6], {n[6].extent(0), 1, 1, 1});
    restrict(key < used);
    place = place + used - n.graph.sizes(queries, {});
  }
  if (n.integer("is_causal", 0))
    restrict(key <= place);
  if (int64_t left = n.integer("left_window_size", -1); left >= 0)
    restrict(key >= place - double(left));
  if (int64_t right = n.integer("right_window_size", -1); right >= 0)
    restrict(key <= place + double(right));
  return visible;
}

/// A kernel keeps a product in f32 for what follows, but one of constants would
/// be stored first.
Tensor wideProduct(Tensor a, Tensor b) {
  WeightAnalysis weights;
  return weights.isConstant(a.value()) && weights.isConstant(b.value())
             ? matmul(widen(a), widen(b))
             : widen(matmul(a, b));
}

Outputs importAttention(Node &n) {
  n.ignore({"softmax_precision"}); // It is never below f32.
  Tensor query = splitHeads(n[0], n.integer("q_num_heads", 0));
  Tensor key = splitHeads(n[1], n.integer("kv_num_heads", 0)),
         value = splitHeads(n[2], n.integer("kv_num_heads", 0));
  if (n.optional(4)) {
    key = concat({n[4], key}, 2);
    value = concat({n[5], value}, 2);
  }
  SymInt heads = query.extent(1), keys = key.extent(2);
  Tensors stages{wideProduct(query, moveAxis(shareHeads(key, heads), 2, 3)) *
                 scaleOf(n, query)};
  double cap = n.real("softcap", 0);
  Tensor scores =
      stages.emplace_back(cap > 0 ? tanh(stages[0] / cap) * cap : stages[0]);

  if (Tensor mask = n.optional(3); mask && !n.graph.failed()) {
    bool isBool = mask.elementType().isInteger(1);
    mask = isBool ? mask : convert(mask, scores.elementType());
    Shape after(mask.rank());
    if (mask.rank() > 0 && mask.extent(-1) != 1)
      after.back() = keys - mask.extent(-1);
    mask = pad(mask, Shape(mask.rank()), after,
               scalarAttribute(mask.elementType(), isBool ? 0 : -INFINITY));
    scores = isBool ? where(mask, scores, -INFINITY) : scores + mask;
  }
  if (Tensor visible = visibleKeys(n, query.extent(2), keys))
    scores = where(visible, scores, -INFINITY);
  stages.append({scores, maskableSoftmax(scores, -1)});
  Tensor y =
      matmul(relabel(convert(stages.back(), scalarTypeOf(value.elementType())),
                     value.elementType()),
             shareHeads(value, heads));
  int64_t shown =
      std::clamp<int64_t>(n.integer("qk_matmul_output_mode", 0), 0, 3);
  return {convert(n[0].rank() == 3 ? mergeHeads(y) : y, query.elementType()),
          key, value, convert(stages[shown], query.elementType())};
}

Tensor importRotaryEmbedding(Node &n) {
  Tensor x = splitHeads(n[0], n.integer("num_heads", 0));
  int64_t given = n.integer("rotary_embedding_dim", 0);
  bool isInterleaved = n.integer("interleaved", 0);
  SymInt turned = given ? given : x.extent(3), half = floorDiv(turned, 2);
  n.graph.require(Relation::Ordered, turned, x.extent(3),
                  "rotary_embedding_dim");
  auto table = [&](Tensor cache) {
    return unsqueeze(
        withExtent(n.optional(3) ? take(cache, n[3], 0) : cache, -1, half), 1);
  };
  Tensor cosine = table(n[1]), sine = table(n[2]);
  Tensor a = slice(x, 3, 0, half, isInterleaved ? 2 : 1);
  Tensor b = slice(x, 3, isInterleaved ? 1 : half, half, isInterleaved ? 2 : 1);
  Tensor y = stack({cosine * a - sine * b, sine * a + cosine * b},
                   isInterleaved ? 4 : 3);
  if (n.graph.failed())
    return x;
  y = concat({reshape(y, join(x.shape().drop_back(), turned)),
              slice(x, 3, turned, x.extent(3) - turned)},
             3);
  return n[0].rank() == 3 ? mergeHeads(y) : y;
}

Outputs importLinearAttention(Node &n) {
  n.ignore({"chunk_size"});
  StringRef rule =
      n.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  // The state has a head for each of the value's. Either the query or the
  // value may have more than the key.
  int64_t keyHeads = n.integer("kv_num_heads"),
          queryHeads = n.integer("q_num_heads"),
          heads = n.integer("v_num_heads", 0);
  heads = heads ? heads : keyHeads;
  int64_t outputHeads = std::max(queryHeads, heads);
  auto wide = [&](size_t input) {
    return convert(n[input], n.graph.ops.getF32Type());
  };
  Tensor query = shareHeads(splitHeads(wide(0), queryHeads), outputHeads),
         key = shareHeads(splitHeads(wide(1), keyHeads), heads),
         value = splitHeads(wide(2), heads);
  Tensor decay =
      rule.starts_with("gated") ? exp(splitHeads(wide(4), heads)) : Tensor();
  Tensor rate =
      rule.ends_with("delta") ? splitHeads(wide(5), n[5].extent(-1)) : Tensor();
  Shape memory{key.extent(0), heads, key.extent(3), value.extent(3)};
  Tensor initial = n.optional(3) ? broadcastTo(wide(3), memory)
                                 : n.graph.fill(key.elementType(), memory, 0.0);
  Type stateType = n[n.optional(3) ? 3 : 0].elementType();
  bool givesAllStates = n.outputCount() > 2;
  Tensors last = loop(
      n.graph, key.extent(2), initial,
      [&](const SymInt &time, const Tensors &before) {
        auto now = [&](Tensor x) { return slice(x, 2, time, 1); };
        Tensor state =
            decay ? before[0] * moveAxis(now(decay), 2, 3) : before[0];
        Tensor update = rate
                            ? now(rate) * (now(value) - matmul(now(key), state))
                            : now(value);
        state = state + moveAxis(now(key), 2, 3) * update;
        Iteration step{
            {state},
            {squeeze(matmul(now(query), shareHeads(state, outputHeads)), 2)}};
        if (givesAllStates)
          step.slices.push_back(convert(state, stateType));
        return step;
      });
  if (n.graph.failed())
    return n[0];
  Tensor y = mergeHeads(moveAxis(last[1], 0, 2)) * scaleOf(n, query);
  Outputs outputs{convert(y, n[0].elementType()), convert(last[0], stateType)};
  if (givesAllStates)
    outputs.push_back(moveAxis(last[2], 0, 1));
  return outputs;
}

Outputs importCausalConv(Node &n) {
  Tensor x = n[0], w = n[1];
  StringRef activation = n.choice("activation", {"none", "silu", "swish"});
  int64_t dilation = n.integer("dilation", 1),
          taps = w.extent(2).constantTerm();
  if (x.rank() != 3 || !isStatic(w.shape()))
    return n.graph.fail("needs 3 axes, and a fixed filter");
  SymInt history = SymInt(taps - 1) * dilation;
  Tensor past = n.optional(3)
                    ? withExtent(n[3], 2, history)
                    : n.graph.fill(x.elementType(),
                                   join(x.shape().drop_back(), history), 0.0);
  Tensor all = concat({past, x}, 2);
  Tensor y = conv(moveAxis(all, 1, 2),
                  reshape(moveAxis(w, 2, 0), {taps, 1, w.extent(0), 1}),
                  {{taps}, {1}, {dilation}, {0}, {0}});
  y = n.optional(2) ? y + n[2] : y;
  return {moveAxis(activation == "none" ? y : y * sigmoid(y), 2, 1),
          slice(all, 2, x.extent(2), history)};
}

} // namespace

void addAttentionOperators(OperatorTable &table) {
  table["Attention"] = importAttention;
  table["RotaryEmbedding"] = importRotaryEmbedding;
  table["LinearAttention"] = importLinearAttention;
  table["CausalConvWithState"] = importCausalConv;
  computeInFloat32(table, {"CausalConvWithState", "RotaryEmbedding"});
}

} // namespace kerf
