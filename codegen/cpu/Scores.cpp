#include "codegen/cpu/Scores.h"

#include "codegen/emit/Anchors.h"

namespace kerf::cpu {

SymInt visibleKeys(KernelEmitter &e, const Span &queries) {
  auto op = cast<AttentionOp>(e.anchor);
  SymInt keys = shapeOf(op.getKey()).end()[-2];
  std::optional<SymInt> earlier = op.getEarlierKeys();
  // One hidden key tells a row that sees none from one that has none.
  return earlier ? e.assume(min(max(queries.first + queries.size + *earlier, 1),
                                keys),
                            keys + 1)
                 : keys;
}

Value exponentiateScores(KernelEmitter &e, const Pointer &row,
                         const Index &query, const SymInt &count,
                         int64_t lanes) {
  auto op = cast<AttentionOp>(e.anchor);
  // Replaces each score of the row, and combines the new ones.
  auto rewrite =
      [&](Combiner combiner,
          function_ref<Value(Real, const SymInt &, const Lanes &)> to) {
        Value totals = emitRowReduction(
            e, combiner, e.f32, count, lanes,
            [&](const SymInt &key, const Lanes &these) {
              Value value = to(Real(e, e.load(row + key, these)), key, these);
              e.store(value, row + key, these);
              return value;
            });
        return Real(e, emitCombineLanes(e, combiner, e.f32, totals));
      };
  Real largest = rewrite(
      Combiner::Max, [&](Real product, const SymInt &key, const Lanes &these) {
        return emitScore(e, product, join(query, key), these);
      });
  if (op.getMaskable())
    largest = unlessAllMasked(largest);
  // The softmax is NaN just if the largest score is not finite.
  Value isVoid = op.getSafe() ? (largest - largest).isNaN() : Value();
  Real total = rewrite(
      Combiner::Sum, [&](Real score, const SymInt &, const Lanes &) -> Value {
        Real weight = (score - largest).exp();
        return isVoid ? emitSelect(e, isVoid, e.constantLike(weight, 0), weight)
                      : weight;
      });
  return atLeastOne(total).reciprocal();
}

} // namespace kerf::cpu
