// Attention of a query or a few, which would leave most of a tile and of the
// GPU idle. It is split over the keys instead:
//
// 1. A team of threads, side by side along the head, takes a part of the keys.
//    It leaves that part's largest score, its total weight and its weighted
//    values. Neighbouring teams have neighbouring heads, which may share keys.
// 2. A warp brings the parts of a few columns to one scale, and adds them up.

#include "codegen/cuda/OnlineSoftmax.h"
#include "codegen/cuda/Team.h"
#include "codegen/cuda/generators/Generators.h"
#include "codegen/emit/Anchors.h"

namespace kerf::cuda {
namespace {

template <typename T> struct DecodingChoices {
  T keys; // The fewest of a part.
  T step; // Those that are loaded at once.

  void forEach(auto visit) {
    visit("keys", keys);
    visit("step", step);
  }
};

constexpr int64_t decodingThreads = 128;

class SplitEmitter {
public:
  SplitEmitter(BlockEmitter &e, const DecodingChoices<int64_t> &settings,
               const Gpu &gpu)
      : e(e), op(cast<AttentionOp>(e.anchor)), stepKeys(settings.step),
        keys(shapeOf(op.getKey()).end()[-2]),
        depth(shapeOf(op.getKey()).back().constantTerm()),
        width(shapeOf(op).back().constantTerm()),
        points(shapeOf(op).drop_back()), rows(numElements(points)),
        lanes(alignmentOf(std::gcd(depth, width),
                          chunkOf(elementTypeOf(op.getKey())))),
        teamSize(std::min<int64_t>(
            llvm::PowerOf2Ceil(std::max(depth, width) / lanes), warpSize)) {
    // A longer part would lose accuracy in its sums of f32.
    constexpr int64_t maxPartKeys = 1 << 13;
    parts = max(
        partsFor(rows, keys, 4 * busyThreads(gpu) / teamSize, settings.keys),
        ceilDiv(keys, maxPartKeys));
    statistics = e.allocateGlobal(e.f32, rows * parts * 2);
    partials = e.allocateGlobal(e.f32, rows * parts * width);
    e.runPhases({{{parts, ceilDiv(rows, decodingThreads / teamSize)},
                  [&](const Index &task) { absorbPart(task[0], task[1]); }},
                 {{rows, ceilDiv(width / lanes, decodingThreads / warpSize)},
                  [&](const Index &task) { mergeParts(task[0], task[1]); }}},
                decodingThreads, gpu);
  }

private:
  using Values = Emitter::Values;

  Real real(double value) {
    return {e, e.constant(scalarAttribute(e.f32, value))};
  }

  /// This member's vectors of a row of `tensor`, with zeros beyond its end.
  Values loadRow(const Team &team, Value tensor, const Index &row) {
    int64_t vectors = shapeOf(tensor).back().constantTerm() / lanes;
    Values all;
    for (int64_t first = 0; first < vectors; first += teamSize) {
      Lanes these = e.makeLanes(lanes, lanes);
      SymInt vector = first + team.member,
             column = e.assume(min(vector, vectors - 1), vectors) * lanes;
      Value value = e.spread(
          e.element(tensor, join(row, column + these.id), these), lanes);
      Value isInside = e.holds(Bound{vector, vectors});
      all.push_back(isInside ? emitSelect(e, isInside, value, real(0)) : value);
    }
    return all;
  }

  /// `state` is the largest score, the total weight, and the weighted values.
  Values absorbKeys(const Team &team, const Index &point, ValueRange query,
                    const SymInt &first, ValueRange state) {
    Index head = op.getKeyBatch(ArrayRef(point).drop_back());
    Index positions;
    Values scores;
    SmallVector<Values> values;
    Value highest = state[0];
    for (int64_t i = 0; i < stepKeys; ++i) {
      SymInt key = e.assume(min(first + i, keys - 1), keys);
      Value sum = e.spread(real(0), lanes);
      for (auto [q, k] :
           llvm::zip(query, loadRow(team, op.getKey(), join(head, key))))
        sum = emitMultiplyAdd(e, q, k, sum);
      values.push_back(loadRow(team, op.getValue(), join(head, key)));
      sum = team.combine(Combiner::Sum, e.f32,
                         emitCombineLanes(e, Combiner::Sum, e.f32, sum));
      Value score = emitScore(e, sum, join(point, key), {});
      if (Value isKey = e.holds(Bound{first + i, keys}))
        score = emitSelect(e, isKey, score, real(-INFINITY));
      highest = emitCombine(e, Combiner::Max, e.f32, highest, score);
      positions.push_back(key);
      scores.push_back(score);
    }
    Real shift = unlessAllMasked({e, highest}),
         scale = (Real(e, state[0]) - shift).exp();
    Values next{highest};
    for (Value sum : state.drop_front())
      next.push_back(scale * sum);
    for (auto [key, score, value] : llvm::zip(positions, scores, values)) {
      Real weight = (Real(e, score) - shift).exp();
      next[1] = weight + next[1];
      Value kept = emitDropout(e, weight, join(point, key), {});
      for (auto [mixed, vector] : llvm::zip(llvm::drop_begin(next, 2), value))
        mixed = emitMultiplyAdd(e, kept, vector, mixed);
    }
    return next;
  }

  void absorbPart(const SymInt &part, const SymInt &block) {
    Team team(e, teamSize);
    // A team with no row does the last one again, and stores nothing.
    Bound hasRow{block * team.perBlock() + team.number, rows};
    SymInt row = e.assume(min(hasRow.index, rows - 1), rows);
    Index point = delinearize(row, points);
    Values query = loadRow(team, op.getQuery(), point);
    Values state{real(-INFINITY), real(0)};
    state.append(llvm::divideCeil(width / lanes, teamSize),
                 e.spread(real(0), lanes));
    Span own = evenPart(ceilDiv(keys, stepKeys), parts, part);
    state = e.loop(own.size, state, [&](const SymInt &step, ValueRange so) {
      return absorbKeys(team, point, query, (own.first + step) * stepKeys, so);
    });

    SymInt entry = row * parts + part;
    e.when(e.holds({hasRow, {team.member, 1}}), [&] {
      e.store(state[0], statistics + 2 * entry);
      e.store(state[1], statistics + 2 * entry + 1);
    });
    for (auto [turn, mixed] : llvm::enumerate(llvm::drop_begin(state, 2))) {
      SymInt vector = int64_t(turn) * teamSize + team.member;
      e.when(e.holds({hasRow, {vector, width / lanes}}), [&] {
        Lanes these = e.makeLanes(lanes, lanes);
        e.store(mixed, partials + entry * width + vector * lanes + these.id,
                these);
      });
    }
  }

  void mergeParts(const SymInt &row, const SymInt &block) {
    Team warp(e, warpSize);
    SymInt vector = block * warp.perBlock() + warp.number;
    auto overParts = [&](Combiner how, const Lanes &these,
                         function_ref<Value(const SymInt &)> term) {
      return Real(
          e, warp.combine(how, e.f32,
                          emitReduction(e, how, e.f32,
                                        ceilDiv(parts - warp.member, warpSize),
                                        these, [&](const Index &turn) {
                                          return term(row * parts +
                                                      turn[0] * warpSize +
                                                      warp.member);
                                        })));
    };
    e.whenLess(vector, width / lanes, [&] {
      Lanes these = e.makeLanes(lanes, lanes);
      SymInt column = e.assume(vector, width / lanes) * lanes + these.id;
      auto largestOf = [&](const SymInt &entry) {
        return Real(e, e.load(statistics + 2 * entry));
      };
      Real shift = unlessAllMasked(overParts(Combiner::Max, {}, largestOf));
      Real total = overParts(Combiner::Sum, {}, [&](const SymInt &entry) {
        return (largestOf(entry) - shift).exp() *
               e.load(statistics + 2 * entry + 1);
      });
      Real mixed = overParts(Combiner::Sum, these, [&](const SymInt &entry) {
        return (largestOf(entry) - shift).exp() *
               e.load(partials + entry * width + column, these);
      });
      e.whenLess(warp.member, 1, [&] {
        e.finish(weightedMean(e, mixed, total),
                 join(delinearize(row, points), column), these);
      });
    });
  }

  BlockEmitter &e;
  AttentionOp op;
  int64_t stepKeys;
  SymInt keys;
  int64_t depth, width; // Of a key, and of a value.
  Shape points;
  SymInt rows;
  int64_t lanes, teamSize;
  SymInt parts;
  Pointer statistics, partials;
};

class GpuDecoding final : public BlockGenerator<DecodingChoices> {
public:
  static constexpr int64_t fewQueries = 4;

  StringRef name() const override { return "decoding"; }
  bool accepts(const Problem &problem) const override {
    return attention().accepts(problem) &&
           queriesOf(problem.anchor()).typical() <= fewQueries;
  }
  Space choices(const Problem &) const override {
    return {Choice::powersOfTwo(4, 256), Choice::powersOfTwo(1, 8)};
  }
  SmallVector<Settings> suggest(const Problem &) const override {
    return {{.keys = 16, .step = 4}};
  }

  /// The general form is for a whole prompt.
  void emit(BlockEmitter &e, const Settings &settings,
            const Target &target) const override {
    if (!e.assumes({queriesOf(e.anchor), 4 * fewQueries + 1}))
      return emitAnyAttention(e, target);
    SplitEmitter(e, settings, *target.gpu);
  }

private:
  static SymInt queriesOf(Operation *anchor) {
    return shapeOf(anchor->getResult(0)).end()[-2];
  }
};

} // namespace

const Generator &decoding() { return generatorOf<GpuDecoding>(); }

} // namespace kerf::cuda
