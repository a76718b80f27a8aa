// Each warp has 16 queries, and the block streams keys and values past them. A
// row keeps its largest score so far, the sum of its weights and its weighted
// values; when the largest grows, the other two are scaled down to match.

#include "codegen/cuda/WarpProduct.h"
#include "codegen/cuda/generators/Generators.h"
#include "codegen/emit/Anchors.h"
#include "codegen/emit/Sums.h"

#include <numbers>

namespace kerf::cuda {
namespace {

template <typename T> struct AttentionChoices {
  T warps, keys;

  void forEach(auto visit) {
    visit("warps", warps);
    visit("keys", keys);
  }
};

constexpr int64_t warpQueries = WarpProduct::granule;
/// Wider values would not fit a warp's registers.
constexpr int64_t maxHeadSize = 256;
/// Keys and values are copied one step ahead.
constexpr int64_t keyStages = 2;

/// The width of the tile that holds rows of `extent`.
int64_t paddedWidth(const SymInt &extent) {
  return std::max<int64_t>(llvm::PowerOf2Ceil(extent.constantTerm()),
                           WarpProduct::granule);
}

class AttentionEmitter {
public:
  AttentionEmitter(BlockEmitter &e, const AttentionChoices<int64_t> &settings,
                   Core core)
      : e(e), op(cast<AttentionOp>(e.anchor)), core(core),
        blockQueries(settings.warps * warpQueries), blockKeys(settings.keys),
        queries(shapeOf(op.getQuery()).end()[-2]),
        keys(shapeOf(op.getKey()).end()[-2]),
        depth(shapeOf(op.getKey()).back()), width(shapeOf(op).back()),
        batch(e.beginBlocks(
            join(shapeOf(op).drop_back(2), ceilDiv(queries, blockQueries)),
            settings.warps * warpSize)),
        firstQuery(batch.pop_back_val() * blockQueries),
        rows{floorDiv(e.thread, warpSize) * warpQueries, warpQueries},
        scoring(e, core, RhsLayout::ColumnsByDepth, rows, {0, blockKeys}),
        mixing(e, core, RhsLayout::DepthByColumns, rows,
               {0, roundUp(width, WarpProduct::granule)}),
        queryTile(e, core.element, blockQueries, paddedWidth(depth)),
        keyTile(scoring.allocateRhs(paddedWidth(depth), blockKeys, keyStages)),
        valueTile(mixing.allocateRhs(blockKeys, paddedWidth(width), keyStages)),
        isLong(!e.assumes({keys, core.maxPlainDepth() + 1})) {}

  void emit() {
    e.awaitPredecessor();
    copyRows(op.getQuery(), batch, firstQuery, queryTile);
    copyKeys(0);
    Values initial = mixing.zeros();
    for (Value &mixed : initial)
      mixed = stored(mixed);
    initial.append(rowCount, real(-INFINITY));
    initial.append(rowCount, stored(real(0)));
    Values end = e.loop(ceilDiv(keys, blockKeys), initial,
                        [&](const SymInt &step, ValueRange state) {
                          e.awaitCopies(0);
                          e.barrier();
                          copyKeys(step + 1);
                          return absorb(step, State(state)).flatten();
                        });
    e.awaitCopies(0);
    e.barrier();

    e.releaseShared();
    SharedTile result = mixing.allocateSums(blockQueries, paddedWidth(width));
    mixing.store(normalize(State(end)), result);
    e.barrier();
    forEachVector(
        e, result, {firstQuery, 0}, {queries, width},
        [&](const Index &inTile, const Index &whole, const Lanes &lanes) {
          e.finish(loadSums(e, result, inTile, lanes.width), join(batch, whole),
                   lanes);
        });
  }

private:
  using Values = Emitter::Values;
  /// Of one thread.
  static constexpr size_t rowCount = 2;

  /// For each row. A total covers just this thread's columns.
  struct State {
    explicit State(ValueRange all)
        : mixed(all.take_front(rowCount)),
          largest(all.slice(rowCount, rowCount)),
          totals(all.take_back(rowCount)) {}
    Values flatten() const {
      return llvm::to_vector<4>(
          llvm::concat<const Value>(mixed, largest, totals));
    }

    Values mixed, largest, totals;
  };

  Real real(double value) {
    return {e, e.constant(scalarAttribute(e.f32, value))};
  }

  /// `value`, in the type that the state's sums have.
  Real stored(Value value) { return {e, isLong ? toDouble(e, value) : value}; }

  void copyRows(Value tensor, const Index &head, const SymInt &first,
                const SharedTile &tile) {
    copyTile(
        e, tensor,
        [&](const SymInt &row, const SymInt &column) {
          Index point{first + row, column};
          return Product::Element{
              join(head, point), boundsOf(point, shapeOf(tensor).take_back(2))};
        },
        tile);
  }

  void copyKeys(const SymInt &step) {
    copyRows(op.getKey(), op.getKeyBatch(batch), step * blockKeys,
             keyTile.stage(mod(step, keyStages)));
    copyRows(op.getValue(), op.getKeyBatch(batch), step * blockKeys,
             valueTile.stage(mod(step, keyStages)));
    e.commitCopies();
  }

  Values multiplyTiles(const WarpProduct &warp, const SharedTile &lhs,
                       const SharedTile &rhs, const SymInt &extent,
                       ValueRange initial) {
    return e.loop(ceilDiv(extent, core.step()), initial,
                  [&](const SymInt &i, ValueRange sums) {
                    Values fragments = warp.loadLhs(lhs, i * core.step());
                    return warp.multiply(
                        fragments, warp.loadRhs(rhs, i * core.step()), sums);
                  });
  }

  /// Scaled and masked, and -infinity past the last key.
  Values scores(const SymInt &step) {
    Values products =
        multiplyTiles(scoring, queryTile, keyTile.stage(mod(step, keyStages)),
                      depth, scoring.zeros());
    Lanes lanes = e.makeLanes(widthOf(products[0]), widthOf(products[0]));
    SymInt key = step * blockKeys + scoring.column(lanes.id);
    Value isKey = e.holds(Bound{key, keys});
    // Beyond the edges, the nearest score's extras will do.
    key = e.assume(min(key, keys - 1), keys);
    for (auto [i, score] : llvm::enumerate(products)) {
      score = e.spread(emitScore(e, score, join(batch, queryOf(i), key), lanes),
                       lanes.width);
      if (isKey)
        score = emitSelect(e, isKey, score, real(-INFINITY));
    }
    return products;
  }

  void dropOut(const SymInt &step, Values &weights) {
    Lanes lanes = e.makeLanes(widthOf(weights[0]), widthOf(weights[0]));
    SymInt key = e.assume(
        min(step * blockKeys + scoring.column(lanes.id), keys - 1), keys);
    for (auto [i, weight] : llvm::enumerate(weights))
      weight = emitDropout(e, weight, join(batch, queryOf(i), key), lanes);
  }

  /// Of this thread's scores number `i`; or the last, beyond that.
  SymInt queryOf(size_t i) {
    return e.assume(min(firstQuery + scoring.row(i), queries - 1), queries);
  }

  /// Weights that are rounded to 16 bits need no more than a rough one.
  Real exp(Real x) {
    if (!isNarrowFloat(core.element))
      return x.exp();
    Values lanes = e.lanesOf(x * std::numbers::log2e);
    for (Value &lane : lanes)
      lane = e.create<RoughExp2Op>(e.f32, lane);
    return {e, e.vectorOf(lanes)};
  }

  Value overRow(Combiner combiner, Value value) {
    return e.combineInWarp(combiner, e.f32, value, 1, WarpProduct::lanesPerRow);
  }

  State absorb(const SymInt &step, State state) {
    Values weights = scores(step);
    for (auto [weight, mixed, largest, total] :
         llvm::zip(weights, state.mixed, state.largest, state.totals)) {
      Value highest =
          emitCombine(e, Combiner::Max, e.f32, largest,
                      overRow(Combiner::Max, emitCombineLanes(e, Combiner::Max,
                                                              e.f32, weight)));
      // While all is masked, there is nothing to subtract.
      Value shift = unlessAllMasked({e, highest});
      Real scale = stored(exp(Real(e, largest) - shift));
      weight = exp(Real(e, weight) - shift);
      total = scale * total +
              stored(emitCombineLanes(e, Combiner::Sum, e.f32, weight));
      mixed = scale * mixed;
      largest = highest;
    }
    if (op.getDropout())
      dropOut(step, weights);
    Values sums = mix(weights, valueTile.stage(mod(step, keyStages)),
                      isLong ? mixing.zeros() : state.mixed);
    for (auto [mixed, sum] : llvm::zip(state.mixed, sums))
      mixed = isLong ? addToTotal(e, mixed, sum) : sum;
    return state;
  }

  Values mix(ValueRange weights, const SharedTile &values, Values mixed) {
    // Narrow sums have the very layout of a left-hand side.
    if (isNarrowFloat(core.element)) {
      for (int64_t k = 0; k < blockKeys; k += core.step()) {
        Values fragments = mixing.asLhs(weights, k);
        mixed = mixing.multiply(fragments, mixing.loadRhs(values, k), mixed);
      }
      return mixed;
    }
    SharedTile weightTile(e, e.f32, blockQueries, blockKeys);
    scoring.store(weights, weightTile);
    e.barrier();
    return multiplyTiles(mixing, weightTile, values, blockKeys, mixed);
  }

  Values normalize(State state) {
    for (auto [mixed, part] : llvm::zip(state.mixed, state.totals)) {
      if (isLong) {
        mixed = roundTotal(e, mixed);
        part = roundTotal(e, part);
      }
      Real total(e, overRow(Combiner::Sum, part));
      if (op.getMaskable())
        total = atLeastOne(total);
      mixed = total.reciprocal() * mixed;
      // An empty sum is 0. A safe one is too, where the softmax would be NaN.
      Value counts = op.getSafe()
                         ? e.create<arith::CmpFOp>(arith::CmpFPredicate::OGT,
                                                   total, real(0))
                         : e.holds(Bound{0, keys});
      if (counts)
        mixed = emitSelect(e, counts, mixed, real(0));
    }
    return state.mixed;
  }

  BlockEmitter &e;
  AttentionOp op;
  Core core;
  int64_t blockQueries, blockKeys;
  SymInt queries, keys, depth, width; // The last two are of a key and a value.
  Index batch;
  SymInt firstQuery;
  Span rows;
  WarpProduct scoring, mixing;
  SharedTile queryTile, keyTile, valueTile;
  /// Whether the keys are so many that the state's sums are f64.
  bool isLong;
};

int64_t sharedBytesFor(AttentionOp op,
                       const AttentionChoices<int64_t> &settings) {
  int64_t queries = settings.warps * warpQueries, keys = settings.keys;
  int64_t depth = paddedWidth(shapeOf(op.getKey()).back()),
          width = paddedWidth(shapeOf(op).back());
  Type type = elementTypeOf(op);
  int64_t elements = queries * depth + keyStages * keys * (depth + width) +
                     (type.isF32() ? queries * keys : 0);
  return std::max<int64_t>(elements * byteWidthOf(type),
                           queries * width * sizeof(float));
}

class Attention final : public BlockGenerator<AttentionChoices> {
public:
  StringRef name() const override { return "attention"; }

  bool accepts(const Problem &problem) const override {
    auto op = dyn_cast_if_present<AttentionOp>(problem.anchor());
    auto isHeadSize = [](Value tensor) {
      std::optional<int64_t> size = shapeOf(tensor).back().constant();
      return size > 0 && size <= maxHeadSize;
    };
    return op && coreFor(op, problem.target) && isHeadSize(op.getKey()) &&
           isHeadSize(op.getValue());
  }

  Space choices(const Problem &) const override {
    return {Choice::powersOfTwo(1, 8), Choice::powersOfTwo(16, 128)};
  }

  bool allows(const Problem &problem, const Settings &settings) const override {
    return sharedBytesFor(cast<AttentionOp>(problem.anchor()), settings) <=
           problem.target.gpu->sharedBytes;
  }

  SmallVector<Settings> suggest(const Problem &problem) const override {
    auto op = cast<AttentionOp>(problem.anchor());
    ArrayRef<SymInt> shape = shapeOf(op);
    auto blocks = [&](int64_t warps) {
      return (numElements(shape.drop_back(2)) *
              ceilDiv(shape.end()[-2], warps * warpQueries))
          .typical();
    };
    // More warps share the keys and values, as long as the GPU stays full.
    int64_t warps = blocks(4) >= problem.target.gpu->multiprocessors &&
                            blocks(4) < blocks(2)
                        ? 4
                        : 2;
    // The scores share a thread's registers with the values.
    int64_t most =
        paddedWidth(shape.back()) * byteWidthOf(elementTypeOf(op)) > 256 ? 32
                                                                         : 64;
    int64_t keys = choices(problem).keys.atLeast(
        std::min(shapeOf(op.getKey()).end()[-2].typical(), most));
    Settings settings{.warps = warps, .keys = keys};
    while (sharedBytesFor(op, settings) > Gpu::portableSharedBytes)
      (settings.keys > WarpProduct::granule ? settings.keys : settings.warps) /=
          2;
    return {settings};
  }

  void emit(BlockEmitter &e, const Settings &settings,
            const Target &target) const override {
    AttentionEmitter(e, settings, *coreFor(e.anchor, target)).emit();
  }
};

} // namespace

const Generator &attention() { return generatorOf<Attention>(); }

} // namespace kerf::cuda
