#include "codegen/cuda/OnlineSoftmax.h"

#include "codegen/emit/Anchors.h"
#include "codegen/emit/Sums.h"

#include <numbers>

namespace kerf::cuda {

using Values = Emitter::Values;

Value weightedMean(KernelEmitter &e, Value mixed, Real total) {
  auto op = cast<AttentionOp>(e.anchor);
  Value zero = e.constantLike(total, 0), mean = total.reciprocal() * mixed;
  // An empty sum is 0. So is a safe one, where the softmax would be NaN, and a
  // maskable one that has no weights.
  Value counts =
      op.getSafe() || op.getMaskable()
          ? e.create<arith::CmpFOp>(op.getSafe() ? arith::CmpFPredicate::OGT
                                                 : arith::CmpFPredicate::UNE,
                                    total, zero)
          : e.holds(Bound{0, shapeOf(op.getKey()).end()[-2]});
  return counts ? emitSelect(e, counts, mean, zero) : mean;
}

KeySteps::KeySteps(AttentionOp op, const Span &queries, int64_t stepKeys) {
  SymInt keys = shapeOf(op.getKey()).end()[-2];
  auto seenBy = [&](const SymInt &query) {
    std::optional<SymInt> earlier = op.getEarlierKeys();
    return earlier ? max(min(query + *earlier + 1, keys), 0) : keys;
  };
  whole = floorDiv(seenBy(queries.first), stepKeys);
  all = ceilDiv(seenBy(queries.first + queries.size - 1), stepKeys);
}

OnlineSoftmax::State::State(ValueRange all)
    : mixed(all.take_front(rowCount)), largest(all.slice(rowCount, rowCount)),
      totals(all.take_back(rowCount)) {}

Values OnlineSoftmax::State::flatten() const {
  return llvm::to_vector<4>(llvm::concat<const Value>(mixed, largest, totals));
}

OnlineSoftmax::OnlineSoftmax(BlockEmitter &e, const WarpProduct &scoring,
                             Index batch, const SymInt &firstQuery,
                             Totals totals)
    : e(e), op(cast<AttentionOp>(e.anchor)), scoring(scoring),
      batch(std::move(batch)), keys(shapeOf(op.getKey()).end()[-2]),
      totals(totals) {
  SymInt count = shapeOf(op).end()[-2];
  for (int64_t row : llvm::seq<int64_t>(rowCount))
    queries.push_back(
        e.assume(min(firstQuery + scoring.row(row), count - 1), count));
}

Real OnlineSoftmax::real(double value) {
  return {e, e.constant(scalarAttribute(e.f32, value))};
}

Real OnlineSoftmax::stored(Value value) {
  return {e, totals == Totals::InF64 ? toDouble(e, value) : value};
}

Value OnlineSoftmax::overRow(Combiner combiner, Value value) {
  return e.combineInWarp(combiner, e.f32, value, 1, WarpProduct::lanesPerRow);
}

OnlineSoftmax::State
OnlineSoftmax::sweep(const KeySteps &steps, Values zeros,
                     function_ref<void(const SymInt &, bool, State &)> absorb) {
  for (Value &mixed : zeros)
    mixed = stored(mixed);
  zeros.append(rowCount, real(-INFINITY));
  zeros.append(rowCount, stored(real(0)));
  auto run = [&](const Span &span, bool isWhole, ValueRange initial) {
    return e.loop(span.size, initial, [&](const SymInt &i, ValueRange so) {
      State state(so);
      absorb(span.first + i, isWhole, state);
      return state.flatten();
    });
  };
  return State(run({steps.whole, steps.all - steps.whole}, false,
                   run({0, steps.whole}, true, zeros)));
}

OnlineSoftmax::Step OnlineSoftmax::load(const SymInt &firstKey, bool isWhole) {
  Step step{firstKey, isWhole};
  auto loadRow = [&](Value extra, const SymInt &query) {
    Values all;
    Lanes pair = e.makeLanes(2, 2);
    for (int64_t j = 0; j < scoring.sumsPerRow(); j += pair.width) {
      // Beyond the last key, the nearest score's extras will do.
      SymInt key = firstKey + scoring.column(j) + pair.id;
      key = isWhole ? key : e.assume(min(key, keys - 1), keys);
      all.append(e.lanesOf(e.spread(
          e.element(extra, join(batch, query, key), pair), pair.width)));
    }
    return e.vectorOf(all);
  };
  for (const SymInt &query : queries)
    step.extras.push_back(llvm::map_to_vector<4>(
        op.getExtras(), [&](Value extra) { return loadRow(extra, query); }));
  return step;
}

/// A scale and a mask are one instruction.
static Value contracted(Emitter &e, Value value) {
  auto sum = value.getDefiningOp<arith::AddFOp>();
  for (unsigned side = 0; sum && side < 2; ++side)
    if (auto product = sum->getOperand(side).getDefiningOp<arith::MulFOp>())
      return emitMultiplyAdd(e, product.getLhs(), product.getRhs(),
                             sum->getOperand(1 - side));
  return value;
}

/// Scaled and masked, and -infinity for a key that the row does not see.
Value OnlineSoftmax::scoresOf(const Step &step, size_t row, Value products) {
  Values arguments{products};
  arguments.append(step.extras[row]);
  Value scores = e.spread(contracted(e, emitBody(e, *op.getBody(), arguments)),
                          widthOf(products));
  if (step.isWhole)
    return scores;
  std::optional<SymInt> earlier = op.getEarlierKeys();
  SymInt seen = earlier ? min(queries[row] + *earlier + 1, keys) : keys;
  Lanes lanes = e.makeLanes(widthOf(products), widthOf(products));
  Value key = e.integer(step.first + scoring.column(lanes.id));
  Value isSeen = e.create<arith::CmpIOp>(
      arith::CmpIPredicate::slt, key, e.spread(e.integer(seen), lanes.width));
  return emitSelect(e, isSeen, scores, real(-INFINITY));
}

Values OnlineSoftmax::exponentials(ValueRange all, Real largest) {
  if (!isNarrowFloat(elementTypeOf(op.getQuery())))
    return llvm::map_to_vector<4>(
        all, [&](Value x) -> Value { return (Real(e, x) - largest).exp(); });
  // Weights that are rounded to 16 bits need no more than a rough power of two,
  // of one FMA. The shift's rounding is the same in all, and so cancels. It
  // would be too large where scores are whole numbers, as masks make them; but
  // there they are so far apart, or so inexact, that any base will do.
  constexpr double wholeNumbers = 1 << 23;
  Value isModest = e.create<arith::CmpFOp>(arith::CmpFPredicate::OLT,
                                           e.create<math::AbsFOp>(largest),
                                           real(wholeNumbers));
  Real factor(e, emitSelect(e, isModest, real(std::numbers::log2e), real(1)));
  Value shift = e.create<arith::NegFOp>(factor * largest);
  return llvm::map_to_vector<4>(all, [&](Value x) {
    // An earlier largest score is rounded just as its own shift was.
    Values lanes =
        e.lanesOf(widthOf(x) == 1 ? factor * x + shift
                                  : emitMultiplyAdd(e, x, factor, shift));
    for (Value &lane : lanes)
      lane = e.create<RoughExp2Op>(e.f32, lane);
    return e.vectorOf(lanes);
  });
}

Values OnlineSoftmax::weigh(const Step &step, Values products, State &state) {
  for (auto [row, weight, mixed, largest, total] :
       llvm::enumerate(products, state.mixed, state.largest, state.totals)) {
    Value scores = scoresOf(step, row, weight);
    Value highest =
        emitCombine(e, Combiner::Max, e.f32, largest,
                    overRow(Combiner::Max,
                            emitCombineLanes(e, Combiner::Max, e.f32, scores)));
    // While all is masked, there is nothing to subtract.
    Values powers =
        exponentials({largest, scores}, unlessAllMasked({e, highest}));
    Real scale = stored(powers[0]);
    weight = powers[1];
    total = totals == Totals::ByTensorCores
                ? scale * total
                : emitMultiplyAdd(e, scale, total,
                                  stored(emitCombineLanes(e, Combiner::Sum,
                                                          e.f32, weight)));
    mixed = scale * mixed;
    largest = highest;
    if (op.getDropout())
      weight = Real(e, weight) * step.extras[row].back();
  }
  if (totals == Totals::ByTensorCores) {
    Values fragments;
    for (int64_t k = 0; k < scoring.sumsPerRow() * WarpProduct::lanesPerRow;
         k += WarpProduct::granule)
      fragments.append(scoring.asLhs(products, k));
    state.totals = scoring.addRows(fragments, state.totals);
  }
  return products;
}

Values OnlineSoftmax::finish(State state) {
  for (auto [mixed, part] : llvm::zip(state.mixed, state.totals)) {
    if (totals == Totals::InF64) {
      mixed = roundTotal(e, mixed);
      part = roundTotal(e, part);
    }
    mixed = weightedMean(e, mixed,
                         {e, totals == Totals::ByTensorCores
                                 ? part
                                 : overRow(Combiner::Sum, part)});
  }
  return state.mixed;
}

} // namespace kerf::cuda
