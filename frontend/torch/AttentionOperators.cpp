// Scaled dot-product attention.

#include "frontend/formulas/Attention.h"
#include "frontend/formulas/Reductions.h"
#include "frontend/torch/Operators.h"

namespace kerf::torch {

/// Kerf's own operators take the mask of a dropout as `kept`.
static Scoring scoringOf(Node &n, Tensor query) {
  Type type = scalarTypeOf(query.elementType());
  Scoring scoring{.scale = n.has("scale") ? n.as("scale", type)
                                          : defaultScale(query),
                  .mask = n.optional("attn_mask"),
                  .isCausal = n.flag("is_causal")};
  if (n.has("kept"))
    scoring.kept =
        where(n.tensor("kept"),
              n.graph.fill(type, {}, 1 / (1 - n.real("dropout_p"))), 0);
  return scoring;
}

static Outputs importAttentionGradients(Node &n) {
  n.ignore({"dropout_p"});
  Tensor query = n.tensor("query"), key = n.tensor("key"),
         value = n.tensor("value");
  if (query.rank() != 4 || key.rank() != 4 || value.rank() != 4)
    return n.graph.fail("needs four axes");
  return attentionGradients(query, key, value, n.tensor("gradient"),
                            scoringOf(n, query));
}

static Outputs importAttention(Node &n) {
  n.ignore({"enable_gqa"}); // The shapes show it.
  if (n.real("dropout_p", 0) != 0 && !n.has("kept"))
    return refuseTraining(n);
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
  Scoring scoring = scoringOf(n, query);
  if (!n.isUsed(1))
    return attend(query, key, value, scoring);
  // What the softmax divides by, as a logarithm; 0 for a query that sees no
  // key.
  AttentionSteps steps = attendInSteps(query, key, value, scoring);
  Tensor totals = logSumExp(steps.masked, -1);
  return {steps.result, where(equal(totals, -INFINITY), 0, totals)};
}

void addAttentionOperators(OperatorTables &tables) {
  tables.fresh.add(
      "scaled_dot_product_attention "
      "_scaled_dot_product_flash_attention_for_cpu kerf::attention",
      importAttention);
  tables.fresh.add("kerf::attention_backward", importAttentionGradients);
}

} // namespace kerf::torch
