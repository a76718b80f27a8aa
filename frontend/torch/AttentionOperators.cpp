// Scaled dot-product attention.

#include "frontend/formulas/Attention.h"
#include "frontend/formulas/Reductions.h"
#include "frontend/torch/Operators.h"

namespace kerf::torch {

static Outputs importAttention(Node &n) {
  n.ignore({"enable_gqa"}); // The shapes show it.
  if (n.real("dropout_p", 0) != 0)
    return n.graph.fail("it draws random numbers; for inference, call the "
                        "module's eval() first");
  Shape shape = n.shape();
  int64_t rank = std::max<int64_t>(std::ssize(shape), 4);
  shape.insert(shape.begin(), rank - shape.size(), 1);
  auto operand = [&](Key key) { return withRank(n.factor(key), rank); };
  Tensor query = operand("query"), key = operand("key"),
         value = operand("value");
  if (n.graph.failed())
    return query;
  query =
      broadcastTo(query, join(ArrayRef(shape).drop_back(), query.extent(-1)));
  if (rank == 4 && key.extent(1) != value.extent(1)) {
    key = shareHeads(key, shape[1]);
    value = shareHeads(value, shape[1]);
  }
  Scoring scoring{.scale = n.has("scale") ? n["scale"] : defaultScale(query),
                  .mask = n.optional("attn_mask"),
                  .isCausal = n.flag("is_causal")};
  if (!n.isUsed(1))
    return attend(query, key, value, scoring);
  // What the softmax divides by, as a logarithm; 0 for a query that sees no
  // key.
  AttentionSteps steps = attendInSteps(query, key, value, scoring);
  Tensor totals = logSumExp(steps.masked, -1);
  return {steps.result, where(equal(totals, -INFINITY), 0, totals)};
}

void addAttentionOperators(OperatorTables &tables) {
  tables.fresh.add("scaled_dot_product_attention "
                   "_scaled_dot_product_flash_attention_for_cpu",
                   importAttention);
}

} // namespace kerf::torch
