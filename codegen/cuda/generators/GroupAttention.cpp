// Attention on sm_90a. A block stays on its multiprocessor and takes tile after
// tile of queries, and its warps have two roles:
//
// 1. One thread of the producer has the copy engine bring each tile's queries,
//    and stream its keys and values through a ring.
// 2. Each warpgroup has 64 of the queries. It multiplies them by the keys where
//    both lie, and its weights by the values straight from its registers. While
//    one warpgroup takes the softmax, another has the tensor cores.

#include "codegen/cuda/OnlineSoftmax.h"
#include "codegen/cuda/Ring.h"
#include "codegen/cuda/generators/Generators.h"
#include "runtime/cuda/Program.h"

#include "llvm/Support/SaveAndRestore.h"

namespace kerf::cuda {
namespace {

template <typename T> struct GroupAttentionChoices {
  T groups, keys, stages; // The second are of a stage.

  void forEach(auto visit) {
    visit("groups", groups);
    visit("keys", keys);
    visit("stages", stages);
  }
};
using GroupAttentionSettings = GroupAttentionChoices<int64_t>;

/// The query, the key and the value, as the copy engine reads them.
struct BoxedHeads {
  static std::optional<BoxedHeads> of(AttentionOp op) {
    // Wider values would not fit a thread's registers.
    constexpr int64_t maxWidth = 2 * boxWidth;
    BoxedHeads heads;
    for (auto [view, tensor] : llvm::zip(heads.views, op.getOperands())) {
      ArrayRef<SymInt> shape = shapeOf(tensor);
      std::optional<View> found =
          findView(tensor, shape, {shape.size() - 1, shape.size() - 2});
      if (!found || !isNarrowFloat(elementTypeOf(tensor)) ||
          shape.back().constantTerm() > maxWidth ||
          numElements(shape).typical() >= maxInt32Index)
        return std::nullopt;
      view = *found;
    }
    heads.depth =
        llvm::alignTo(shapeOf(op.getKey()).back().constantTerm(), boxWidth);
    heads.width = llvm::alignTo(shapeOf(op).back().constantTerm(), boxWidth);
    return heads;
  }

  int64_t sharedBytes(const GroupAttentionSettings &settings) const {
    constexpr int64_t barrierBytes = 256;
    int64_t queries = settings.groups * groupRows;
    return 2 * (queries * depth +
                settings.stages * settings.keys * (depth + width)) +
           4 * queries * width + barrierBytes;
  }

  std::array<View, 3> views;
  int64_t depth = 0, width = 0; // Of a key and a value, in whole boxes.
};

class GroupAttentionEmitter {
public:
  GroupAttentionEmitter(BlockEmitter &e, const GroupAttentionSettings &settings,
                        Core core)
      : e(e), op(cast<AttentionOp>(e.anchor)), core(core),
        heads(*BoxedHeads::of(op)), stages(settings.stages),
        stepKeys(settings.keys), tileQueries(settings.groups * groupRows),
        consumers(settings.groups * groupWarps), queries(shapeOf(op).end()[-2]),
        grid(join(ceilDiv(queries, tileQueries), shapeOf(op).drop_back(2))) {
    for (auto [view, map, rows] :
         llvm::zip(heads.views, maps,
                   std::array<int64_t, 3>{tileQueries, stepKeys, boxWidth})) {
      view.axes[0].box = boxWidth;
      view.axes[1].box = rows;
      map = e.addView(view);
    }
    tiles =
        e.beginPersistentBlocks(numElements(grid), (consumers + 1) * warpSize);
    e.block.residentBlocks = 1;
    warp = e.bind(e.resize(e.create<WarpNumberOp>(e.i32), e.indexType),
                  consumers + 1);
    int64_t querySize = tileQueries * heads.depth,
            stageSize = stepKeys * (heads.depth + heads.width);
    // Tiles come first, as they must start where their swizzle does.
    Pointer all =
        e.allocateShared(core.element, querySize + stages * stageSize);
    staging.emplace(e, e.f32, granule, heads.width, consumers,
                    WarpProduct::lanesPerRow * 2 * int64_t(sizeof(float)));
    queryRing.emplace(e, all, 1, querySize);
    keyRing.emplace(e, all + querySize, stages, stageSize);
  }

  void emit() {
    e.whenLess(e.thread, 1, [&] {
      queryRing->initialize(consumers);
      keyRing->initialize(consumers);
      for (Value map : maps)
        e.create<PrefetchMapOp>(map);
    });
    e.barrier();
    e.awaitPredecessor();
    e.branch(
        e.holds(Bound{warp, consumers}), {},
        [&] {
          llvm::SaveAndRestore consumer(warp, e.assume(warp, consumers));
          forEachTile([&](const Tile &tile) { consume(tile); });
          return Values();
        },
        [&] {
          e.when(e.create<IsElectedOp>(e.builder.getI1Type()), [&] {
            forEachTile([&](const Tile &tile) { produce(tile); });
          });
          return Values();
        });
  }

private:
  using Values = Emitter::Values;
  enum Factor : uint8_t { OfQuery, OfKey, OfValue };
  static constexpr int64_t granule = WarpProduct::granule;

  struct Tile {
    SymInt turn;
    Index batch;
    SymInt firstQuery;
    KeySteps steps;
    SymInt firstSlot; // Of the keys' ring.
  };

  void forEachTile(function_ref<void(const Tile &)> body) {
    // Slots that are two rounds apart are the same to the ring.
    int64_t period = 2 * stages;
    e.loop(tiles.turns, e.integer(0), [&](const SymInt &turn, ValueRange slot) {
      Index point = e.pointOfTask(tiles.at(turn), grid);
      // If attention is causal, the last queries take longest.
      SymInt first = (grid[0] - 1 - point[0]) * tileQueries;
      Tile tile{turn, Index(ArrayRef(point).drop_front()), first,
                KeySteps(op, {first, tileQueries}, stepKeys),
                e.bind(slot[0], period)};
      body(tile);
      return Values{e.integer(mod(tile.firstSlot + tile.steps.all, period))};
    });
  }

  /// A stage has a box of keys for each 64 of their depth. Then for each 64
  /// keys it has a square box of values for each 64 of their width.
  int64_t offsetOfValues(int64_t key, int64_t column) const {
    return stepKeys * heads.depth + key / boxWidth * boxWidth * heads.width +
           key % boxWidth * boxWidth + column * boxWidth;
  }

  void produce(const Tile &tile) {
    auto copy = [&](Factor factor, const Ring &ring, const SymInt &slot,
                    int64_t offset, const Index &point) {
      e.create<CopyBoxOp>(e.address(ring.stage(slot) + offset), maps[factor],
                          ring.filled(slot),
                          wordsOf(e, heads.views[factor].coordinatesOf(point)));
    };
    queryRing->awaitRoom(tile.turn);
    queryRing->expectCopies(tile.turn);
    for (int64_t k = 0; k < heads.depth; k += boxWidth)
      copy(OfQuery, *queryRing, tile.turn, k * tileQueries,
           join(tile.batch, tile.firstQuery, k));
    Index head = op.getKeyBatch(tile.batch);
    for (const SymInt &coordinate : head)
      e.precompute(coordinate);
    e.loop(tile.steps.all, [&](const SymInt &step) {
      SymInt slot = tile.firstSlot + step, first = step * stepKeys;
      keyRing->awaitRoom(slot);
      keyRing->expectCopies(slot);
      for (int64_t k = 0; k < heads.depth; k += boxWidth)
        copy(OfKey, *keyRing, slot, k * stepKeys, join(head, first, k));
      for (int64_t key = 0; key < stepKeys; key += boxWidth)
        for (int64_t column = 0; column < heads.width; column += boxWidth)
          copy(OfValue, *keyRing, slot, offsetOfValues(key, column),
               join(head, first + key, column));
    });
  }

  //===- The consumers ----------------------------------------------------===//

  /// A product's sums have the two rows of a thread in alternate pairs.
  Values rowsOf(Value sums) {
    Values rows[2];
    for (auto [i, lane] : llvm::enumerate(e.lanesOf(sums)))
      rows[i / 2 % 2].push_back(lane);
    return {e.vectorOf(rows[0]), e.vectorOf(rows[1])};
  }
  Value sumsOf(ValueRange rows) {
    Values lanes[] = {e.lanesOf(rows[0]), e.lanesOf(rows[1])}, all;
    for (size_t i = 0; i < 2 * lanes[0].size(); ++i)
      all.push_back(lanes[i / 2 % 2][i / 4 * 2 + i % 2]);
    return e.vectorOf(all);
  }

  Value beginScores(const SymInt &slot, const WarpProduct &scoring) {
    DescribedTile left(e, queryRing->stage(0) + floorDiv(warp, groupWarps) *
                                                    groupRows * boxWidth),
        right(e, keyRing->stage(slot));
    Value sums = settled(e, sumsOf(scoring.zeros()));
    e.create<BeginProductsOp>();
    for (int64_t k = 0; k < shapeOf(op.getKey()).back().constantTerm();
         k += granule) {
      int64_t box = k / boxWidth * boxWidth, within = k % boxWidth;
      sums = e.create<GroupMmaOp>(sums.getType(),
                                  left.from(box * tileQueries + within),
                                  right.from(box * stepKeys + within), sums,
                                  core.tensorType, /*depthByColumns=*/false);
    }
    e.create<CommitProductsOp>();
    return sums;
  }

  Values awaitRows(Value sums) {
    e.create<AwaitProductsOp>(0);
    return rowsOf(settled(e, sums));
  }

  Values mix(const SymInt &slot, const WarpProduct &mixing, ValueRange weights,
             ValueRange mixed) {
    DescribedTile right(e, keyRing->stage(slot));
    Values fragments;
    for (int64_t key = 0; key < stepKeys; key += granule)
      fragments.push_back(settled(e, mixing.asLhs(weights, key)[0]));
    Value sums = settled(e, sumsOf(mixed));
    e.create<BeginProductsOp>();
    for (auto [i, fragment] : llvm::enumerate(fragments))
      sums = e.create<GroupMmaHeldOp>(
          sums.getType(), fragment,
          right.from(offsetOfValues(int64_t(i) * granule, 0)), sums,
          core.tensorType);
    e.create<CommitProductsOp>();
    return awaitRows(sums);
  }

  void consume(const Tile &tile) {
    using State = OnlineSoftmax::State;
    WarpProduct scoring(e, core, RhsLayout::ColumnsByDepth, {0, granule},
                        {0, stepKeys}),
        mixing(e, core, RhsLayout::DepthByColumns, {0, granule},
               {0, heads.width});
    SymInt firstQuery = tile.firstQuery + warp * granule;
    OnlineSoftmax softmax(e, scoring, tile.batch, firstQuery,
                          OnlineSoftmax::Totals::InF32);
    queryRing->awaitFilled(tile.turn);
    State end = softmax.sweep(
        tile.steps, mixing.zeros(),
        [&](const SymInt &step, bool isWhole, State &state) {
          SymInt slot = tile.firstSlot + step;
          keyRing->awaitFilled(slot);
          Value products = beginScores(slot, scoring);
          OnlineSoftmax::Step keys = softmax.load(step * stepKeys, isWhole);
          Values weights = softmax.weigh(keys, awaitRows(products), state);
          state.mixed = mix(slot, mixing, weights, state.mixed);
          keyRing->free(slot);
        });
    // All its lanes have seen the queries come, even if there were no keys.
    e.create<WarpBarrierOp>();
    queryRing->free(tile.turn);

    SharedTile own = staging->stage(warp);
    mixing.store(softmax.finish(end), own);
    e.create<WarpBarrierOp>();
    finishRows(own, tile.batch, firstQuery);
    e.create<WarpBarrierOp>();
  }

  void finishRows(const SharedTile &rows, const Index &batch,
                  const SymInt &first) {
    int64_t columns = shapeOf(op).back().constantTerm(),
            width = alignmentOf(columns, fullLanes(e.kernel));
    Shape cells{granule, columns / width};
    e.loop(ceilDiv(numElements(cells), warpSize), [&](const SymInt &turn) {
      Index cell =
          delinearize(turn * warpSize + mod(e.thread, warpSize), cells);
      e.when(e.holds({{cell[0], granule}, {first + cell[0], queries}}), [&] {
        Lanes lanes = e.makeLanes(width, width);
        e.finish(loadSums(e, rows, {cell[0], cell[1] * width}, width),
                 join(batch, e.assume(first + cell[0], queries),
                      cell[1] * width + lanes.id),
                 lanes);
      });
    });
  }

  BlockEmitter &e;
  AttentionOp op;
  Core core;
  BoxedHeads heads;
  int64_t stages, stepKeys, tileQueries, consumers; // The last are warps.
  SymInt queries;
  Shape grid;
  std::array<Value, 3> maps;
  BlockEmitter::Tasks tiles;
  SymInt warp;
  std::optional<SharedTile> staging;
  std::optional<Ring> queryRing, keyRing;
};

class GroupAttention final : public BlockGenerator<GroupAttentionChoices> {
public:
  StringRef name() const override { return "warpgroup_attention"; }

  bool accepts(const Problem &problem) const override {
    return problem.target.gpu->hasWarpgroups && attention().accepts(problem) &&
           BoxedHeads::of(cast<AttentionOp>(problem.anchor()));
  }

  /// Fewer would leave most of a warpgroup's rows empty.
  bool isPreferred(const Problem &problem) const override {
    return 2 * shapeOf(problem.anchor()->getResult(0)).end()[-2].typical() >=
           groupRows;
  }

  Space choices(const Problem &) const override {
    return {{1, 2}, {64, 128}, {2, 3, 4}};
  }

  bool allows(const Problem &problem, const Settings &settings) const override {
    return BoxedHeads::of(cast<AttentionOp>(problem.anchor()))
               ->sharedBytes(settings) <= problem.target.gpu->sharedBytes;
  }

  SmallVector<Settings> suggest(const Problem &problem) const override {
    auto op = cast<AttentionOp>(problem.anchor());
    ArrayRef<SymInt> shape = shapeOf(op);
    int64_t keys = shapeOf(op.getKey()).end()[-2].typical(),
            tiles = (numElements(shape.drop_back(2)) *
                     ceilDiv(shape.end()[-2], groupRows))
                        .typical();
    // With few tiles, what counts is the latency of each step. With many, small
    // blocks hide each other's, as several share a multiprocessor.
    Settings longSteps{.groups = 1, .keys = 128, .stages = 3},
        shortSteps{.groups = 1, .keys = 64, .stages = 3},
        sharing{.groups = 2, .keys = 64, .stages = 3};
    bool isSparse =
        tiles < busyBlocks(*problem.target.gpu) && keys > shortSteps.keys &&
        shape.back().typical() <= boxWidth && allows(problem, longSteps);
    if (isSparse)
      return {longSteps, shortSteps};
    // Many keys are worth sharing between two warpgroups.
    if (tiles >= busyBlocks(*problem.target.gpu) && keys > longSteps.keys &&
        shape.end()[-2].typical() > groupRows)
      return {sharing, shortSteps};
    return {shortSteps, sharing};
  }

  /// The general form is for stretched operands, no keys, and long sums.
  void emit(BlockEmitter &e, const Settings &settings,
            const Target &target) const override {
    Core core = *coreFor(e.anchor, target);
    SymInt keys = shapeOf(cast<AttentionOp>(e.anchor).getKey()).end()[-2];
    if (e.kernel->hasAttr(generalAttribute) || e.indexType == e.i64 ||
        !e.assumes({keys - 1, core.maxPlainDepth()}))
      return emitAnyAttention(e, target);
    GroupAttentionEmitter(e, settings, core).emit();
  }
};

} // namespace

const Generator &groupAttention() { return generatorOf<GroupAttention>(); }

} // namespace kerf::cuda
