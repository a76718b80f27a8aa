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

namespace {

/// The scores of one query for some `keys`, in memory.
struct ScoreRow {
  /// Replaces each, and combines the new ones.
  Real
  rewrite(Combiner combiner,
          function_ref<Value(Real, const SymInt &, const Lanes &)> to) const {
    Value totals = emitRowReduction(
        e, combiner, e.f32, keys.size, lanes,
        [&](const SymInt &key, const Lanes &these) {
          Value value = to(Real(e, e.load(row + key, these)), key, these);
          e.store(value, row + key, these);
          return value;
        });
    return {e, emitCombineLanes(e, combiner, e.f32, totals)};
  }

  /// Makes scores of the products, and returns the largest.
  Real adjust(const Index &query) const {
    return rewrite(Combiner::Max, [&](Real product, const SymInt &key,
                                      const Lanes &these) {
      return emitScore(e, product, join(query, keys.first + key), these);
    });
  }

  KernelEmitter &e;
  Pointer row;
  Span keys;
  int64_t lanes;
};

} // namespace

Value exponentiateScores(KernelEmitter &e, const Pointer &row,
                         const Index &query, const SymInt &count,
                         int64_t lanes) {
  auto op = cast<AttentionOp>(e.anchor);
  ScoreRow scores{e, row, {0, count}, lanes};
  Real largest = scores.adjust(query);
  if (op.getMaskable())
    largest = unlessAllMasked(largest);
  // The softmax is NaN just if the largest score is not finite.
  Value isVoid = op.getSafe() ? (largest - largest).isNaN() : Value();
  Real total = scores.rewrite(
      Combiner::Sum, [&](Real score, const SymInt &, const Lanes &) -> Value {
        Real weight = (score - largest).exp();
        return isVoid ? emitSelect(e, isVoid, e.constantLike(weight, 0), weight)
                      : weight;
      });
  if (op.getDropout())
    e.vectors(count, lanes, [&](const SymInt &key, const Lanes &these) {
      e.store(emitDropout(e, e.load(row + key, these), join(query, key), these),
              row + key, these);
    });
  return atLeastOne(total).reciprocal();
}

std::pair<Value, Value> exponentiatePart(KernelEmitter &e, const Pointer &row,
                                         const Index &query, const Span &keys,
                                         int64_t lanes) {
  ScoreRow scores{e, row, keys, lanes};
  Real largest = scores.adjust(query), shift = unlessAllMasked(largest);
  return {largest, scores.rewrite(
                       Combiner::Sum,
                       [&](Real score, const SymInt &, const Lanes &) -> Value {
                         return (score - shift).exp();
                       })};
}

} // namespace kerf::cpu
