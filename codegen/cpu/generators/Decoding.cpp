// Attention for a query or two, as in decoding with a cache. A copy of the keys
// and the values would cost more than all the arithmetic, so a task reads them
// where they are, for one query of one head.

#include "codegen/cpu/Partition.h"
#include "codegen/cpu/Scores.h"
#include "codegen/cpu/generators/Generators.h"
#include "codegen/emit/Anchors.h"
#include "codegen/emit/ParallelLoops.h"
#include "codegen/emit/Sums.h"

namespace kerf::cpu {
namespace {

template <typename T> struct DecodingChoices {
  T lanes; // Of the values' sums.

  void forEach(auto visit) { visit("lanes", lanes); }
};

constexpr int64_t fewQueries = 3;

class Decoding final : public TaskGenerator<DecodingChoices> {
public:
  StringRef name() const override { return "decoding"; }

  static SymInt queriesOf(const Problem &problem) {
    return shapeOf(problem.anchor()->getResult(0)).end()[-2];
  }

  bool accepts(const Problem &problem) const override {
    auto op = dyn_cast_if_present<AttentionOp>(problem.anchor());
    auto liesAlongDepth = [](Value tensor) {
      Index index = coordinatesOf(shapeOf(tensor));
      return !index.back().isConstant() &&
             loadsAreDense(tensor, index, index.back());
    };
    return op && scalarTypeOf(elementTypeOf(op)).isF32() &&
           queriesOf(problem).typical() <= fewQueries &&
           liesAlongDepth(op.getKey()) && liesAlongDepth(op.getValue());
  }

  /// Queries that are only typically few may yet come in numbers.
  bool isPreferred(const Problem &problem) const override {
    return provablyLessEqual(queriesOf(problem), fewQueries);
  }

  Space choices(const Problem &problem) const override {
    int64_t native = problem.target.lanes();
    return {Choice::powersOfTwo(native, 8 * native)};
  }

  SmallVector<Settings> suggest(const Problem &problem) const override {
    SymInt width = shapeOf(problem.anchor()->getResult(0)).back();
    return {{choices(problem).lanes.atLeast(width.typical())}};
  }

  void emit(TaskEmitter &e, const Settings &settings,
            const Target &target) const override {
    auto op = cast<AttentionOp>(e.anchor);
    int64_t native = target.lanes();
    SymInt depth = shapeOf(op.getKey()).back();
    Index query = e.beginTasks(shapeOf(op).drop_back());
    Index head = op.getKeyBatch(ArrayRef(query).drop_back());
    SymInt keys = visibleKeys(e, {query.back(), 1});

    Pointer own = e.allocate(e.f32, depth),
            scores = e.allocate(e.f32, shapeOf(op.getKey()).end()[-2]);
    e.vectors(depth, native, [&](const SymInt &k, const Lanes &lanes) {
      e.store(e.element(op.getQuery(), join(query, k), lanes), own + k, lanes);
    });
    e.loop(keys, [&](const SymInt &key) {
      Value sums = emitRowReduction(
          e, Combiner::Sum, e.f32, depth,
          mod(depth, 4 * native) == 0 ? 4 * native : native,
          [&](const SymInt &k, const Lanes &lanes) -> Value {
            return Real(e, e.load(own + k, lanes)) *
                   e.element(op.getKey(), join(head, key, k), lanes);
          });
      e.store(emitCombineLanes(e, Combiner::Sum, e.f32, sums), scores + key);
    });
    Real scale(e, exponentiateScores(e, scores, query, keys, native));
    e.vectors(
        shapeOf(op).back(), settings.lanes,
        [&](const SymInt &column, const Lanes &lanes) {
          Value mixed = emitSum(
              e, e.f32, keys, lanes.width, [&](const Index &key, Value sum) {
                return emitMultiplyAdd(
                    e, e.load(scores + key[0]),
                    e.element(op.getValue(), join(head, key, column), lanes),
                    sum);
              });
          e.finish(scale * mixed, join(query, column), lanes);
        });
  }
};

} // namespace

const Generator &decoding() { return generatorOf<Decoding>(); }

} // namespace kerf::cpu
