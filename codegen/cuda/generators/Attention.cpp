// Each warp has 16 queries, and the block streams keys and values past them, as
// far as any of its queries sees. OnlineSoftmax.h has the arithmetic.

#include "codegen/cuda/OnlineSoftmax.h"
#include "codegen/cuda/generators/Generators.h"
#include "codegen/emit/Sums.h"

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
        // If attention is causal, the last queries take longest.
        firstQuery((ceilDiv(queries, blockQueries) - 1 - batch.pop_back_val()) *
                   blockQueries),
        rows{floorDiv(e.thread, warpSize) * warpQueries, warpQueries},
        scoring(e, core, RhsLayout::ColumnsByDepth, rows, {0, blockKeys}),
        mixing(e, core, RhsLayout::DepthByColumns, rows,
               {0, roundUp(width, WarpProduct::granule)}),
        queryTile(e, core.element, blockQueries, paddedWidth(depth)),
        keyTile(scoring.allocateRhs(paddedWidth(depth), blockKeys, keyStages)),
        valueTile(mixing.allocateRhs(blockKeys, paddedWidth(width), keyStages)),
        isLong(!e.assumes({keys, core.maxPlainDepth() + 1})) {
    if (!isNarrowFloat(core.element))
      weightTile.emplace(e, e.f32, blockQueries, blockKeys);
  }

  void emit() {
    using enum OnlineSoftmax::Totals;
    OnlineSoftmax softmax(e, scoring, batch, firstQuery,
                          isLong                          ? InF64
                          : weightTile || op.getDropout() ? InF32
                                                          : ByTensorCores);
    Values mixed = softmax.finish(sweep(softmax));
    e.awaitCopies(0);
    e.barrier();

    e.releaseShared();
    SharedTile result = mixing.allocateSums(blockQueries, paddedWidth(width));
    mixing.store(mixed, result);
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
  using State = OnlineSoftmax::State;

  static TileSource rowsOf(Value tensor, const Index &head,
                           const SymInt &first) {
    return [=](const SymInt &row, const SymInt &column) {
      Index point{first + row, column};
      return Product::Element{join(head, point),
                              boundsOf(point, shapeOf(tensor).take_back(2))};
    };
  }

  State sweep(OnlineSoftmax &softmax) {
    SymInt anyStep = e.probe(ceilDiv(keys, blockKeys) + 2);
    Index head = op.getKeyBatch(batch);
    TileCopier keyCopier(e, op.getKey(),
                         rowsOf(op.getKey(), head, anyStep * blockKeys),
                         keyTile, anyStep),
        valueCopier(e, op.getValue(),
                    rowsOf(op.getValue(), head, anyStep * blockKeys), valueTile,
                    anyStep);
    auto copyKeys = [&](const SymInt &step) {
      keyCopier.copy(step, mod(step, keyStages));
      valueCopier.copy(step, mod(step, keyStages));
      e.commitCopies();
    };
    e.awaitPredecessor();
    copyTile(e, op.getQuery(), rowsOf(op.getQuery(), batch, firstQuery),
             queryTile);
    copyKeys(0);
    holdQueries();
    return softmax.sweep(
        KeySteps(op, {firstQuery, blockQueries}, blockKeys), mixing.zeros(),
        [&](const SymInt &step, bool isWhole, State &state) {
          OnlineSoftmax::Step loaded = softmax.load(step * blockKeys, isWhole);
          e.awaitCopies(0);
          e.barrier();
          copyKeys(step + 1);
          SymInt stage = mod(step, keyStages);
          Values weights =
              softmax.weigh(loaded, multiplyKeys(keyTile.stage(stage)), state);
          Values sums = mix(weights, valueTile.stage(stage),
                            isLong ? mixing.zeros() : state.mixed);
          for (auto [mixed, sum] : llvm::zip(state.mixed, sums))
            mixed = isLong ? addToTotal(e, mixed, sum) : sum;
        });
  }

  /// Keeps the queries in registers, if those are few enough.
  void holdQueries() {
    constexpr int64_t maxHeldDepth = 128;
    if (!isNarrowFloat(core.element) || depth.constantTerm() > maxHeldDepth)
      return;
    e.awaitCopies(0);
    e.barrier();
    for (int64_t k = 0; k < depth.constantTerm(); k += core.step())
      heldQueries.push_back(scoring.loadLhs(queryTile, k));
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

  Values multiplyKeys(const SharedTile &tile) {
    Values sums = scoring.zeros();
    if (heldQueries.empty())
      return multiplyTiles(scoring, queryTile, tile, depth, sums);
    for (auto [i, fragments] : llvm::enumerate(heldQueries))
      sums = scoring.multiply(
          fragments, scoring.loadRhs(tile, int64_t(i) * core.step()), sums);
    return sums;
  }

  Values mix(ValueRange weights, const SharedTile &values, Values mixed) {
    if (weightTile) {
      scoring.store(weights, *weightTile);
      e.barrier();
      return multiplyTiles(mixing, *weightTile, values, blockKeys, mixed);
    }
    for (int64_t k = 0; k < blockKeys; k += core.step()) {
      Values fragments = mixing.asLhs(weights, k);
      mixed = mixing.multiply(fragments, mixing.loadRhs(values, k), mixed);
    }
    return mixed;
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
  /// Narrow weights need none, as sums have the very layout of a left-hand
  /// side.
  std::optional<SharedTile> weightTile;
  SmallVector<Values> heldQueries; // For each step of the depth.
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
    return {guess(cast<AttentionOp>(problem.anchor()))};
  }

  static Settings guess(AttentionOp op) {
    ArrayRef<SymInt> shape = shapeOf(op);
    // Each of a multiprocessor's schedulers gets a warp, and all share the
    // copies.
    int64_t warps = shape.end()[-2].typical() > 2 * warpQueries ? 4 : 2;
    // The scores share a thread's registers with the values.
    int64_t most =
        paddedWidth(shape.back()) * byteWidthOf(elementTypeOf(op)) > 256 ? 32
                                                                         : 64;
    int64_t keys = Choice::powersOfTwo(WarpProduct::granule, most)
                       .atLeast(shapeOf(op.getKey()).end()[-2].typical());
    Settings settings{.warps = warps, .keys = keys};
    while (sharedBytesFor(op, settings) > Gpu::portableSharedBytes)
      (settings.keys > WarpProduct::granule ? settings.keys : settings.warps) /=
          2;
    return settings;
  }

  void emit(BlockEmitter &e, const Settings &settings,
            const Target &target) const override {
    AttentionEmitter(e, settings, *coreFor(e.anchor, target)).emit();
  }
};

} // namespace

void emitAnyAttention(BlockEmitter &e, const Target &target) {
  Attention().emit(e, Attention::guess(cast<AttentionOp>(e.anchor)), target);
}

const Generator &attention() { return generatorOf<Attention>(); }

} // namespace kerf::cuda
