// The operators of language models.

#include "frontend/formulas/Attention.h"
#include "frontend/onnx/Operators.h"

namespace kerf {
namespace {

/// A mask that is too short hides the keys beyond it.
Tensor maskFor(Node &n, Tensor query, const SymInt &keys) {
  Tensor mask = n.optional(3);
  if (!mask || n.graph.failed())
    return {};
  bool isBool = mask.elementType().isInteger(1);
  mask = isBool ? mask : convert(mask, scalarTypeOf(query.elementType()));
  Shape after(mask.rank());
  if (mask.rank() > 0 && mask.extent(-1) != 1)
    after.back() = keys - mask.extent(-1);
  return pad(mask, Shape(mask.rank()), after,
             scalarAttribute(mask.elementType(), isBool ? 0 : -INFINITY));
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
  Scoring scoring{.scale = scaleOf(n, query),
                  .cap = n.real("softcap", 0),
                  .mask = maskFor(n, query, key.extent(2)),
                  .past = n.optional(4) ? n[4].extent(2) : 0,
                  .keyCounts = n.optional(6),
                  .isCausal = n.integer("is_causal", 0) != 0,
                  .left = n.integer("left_window_size", -1),
                  .right = n.integer("right_window_size", -1)};
  int64_t shown =
      std::clamp<int64_t>(n.integer("qk_matmul_output_mode", 0), 0, 3);
  auto output = [&](Tensor y) {
    return convert(n[0].rank() == 3 ? mergeHeads(y) : y, query.elementType());
  };
  if (n.outputCount() < 4)
    return {output(attend(query, key, value, scoring)), key, value};
  AttentionSteps steps = attendInSteps(query, key, value, scoring);
  std::array stages{steps.scaled, steps.capped, steps.masked, steps.weights};
  return {output(steps.result), key, value,
          convert(stages[shown], query.elementType())};
}

Tensor importRotaryEmbedding(Node &n) {
  Tensor x = splitHeads(n[0], n.integer("num_heads", 0));
  int64_t given = n.integer("rotary_embedding_dim", 0);
  SymInt turned = given ? given : x.extent(3);
  n.graph.require(Relation::Ordered, turned, x.extent(3),
                  "rotary_embedding_dim");
  auto table = [&](Tensor cache) {
    return unsqueeze(withExtent(n.optional(3) ? take(cache, n[3], 0) : cache,
                                -1, floorDiv(turned, 2)),
                     1);
  };
  Tensor cosine = table(n[1]), sine = table(n[2]);
  Tensor y = rotatePairs(x, cosine, sine, turned, n.integer("interleaved", 0));
  return n[0].rank() == 3 ? mergeHeads(y) : y;
}

Outputs importLinearAttention(Node &n) {
  n.ignore({"chunk_size"});
  StringRef rule =
      n.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  int64_t keyHeads = n.integer("kv_num_heads"),
          heads = n.integer("v_num_heads", 0);
  heads = heads ? heads : keyHeads;
  auto wide = [&](size_t input) {
    return convert(n[input], n.graph.ops.getF32Type());
  };
  LinearAttention inputs{
      .query = splitHeads(wide(0), n.integer("q_num_heads")),
      .key = splitHeads(wide(1), keyHeads),
      .value = splitHeads(wide(2), heads),
      .initial = n.optional(3) ? wide(3) : Tensor(),
      .decay = rule.starts_with("gated") ? exp(splitHeads(wide(4), heads))
                                         : Tensor(),
      .rate = rule.ends_with("delta") ? splitHeads(wide(5), n[5].extent(-1))
                                      : Tensor()};
  Type stateType = n[n.optional(3) ? 3 : 0].elementType();
  bool givesAllStates = n.outputCount() > 2;
  Tensors results = attendLinearly(inputs, givesAllStates ? stateType : Type());
  if (n.graph.failed())
    return n[0];
  Tensor y = mergeHeads(results[1]) * scaleOf(n, inputs.query);
  Outputs outputs{convert(y, n[0].elementType()),
                  convert(results[0], stateType)};
  if (givesAllStates)
    outputs.push_back(moveAxis(results[2], 0, 1));
  return outputs;
}

} // namespace

Tensor scaleOf(Node &n, Tensor query) {
  double scale = n.real("scale", 0);
  return scale == 0
             ? defaultScale(query)
             : n.graph.fill(scalarTypeOf(query.elementType()), {}, scale);
}

void addAttentionOperators(OperatorTable &table) {
  table["Attention"] = importAttention;
  table["RotaryEmbedding"] = importRotaryEmbedding;
  table["LinearAttention"] = importLinearAttention;
  computeInFloat32(table, {"RotaryEmbedding"});
}

} // namespace kerf
