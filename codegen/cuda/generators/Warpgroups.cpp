// Matmuls and convs on sm_90a. A block stays on its multiprocessor and takes
// tile after tile, and its warps have two roles:
//
// 1. One thread of the producer has the copy engine fill a ring of stages. It
//    starts on the weights while the kernel before this one is still running.
// 2. A crew of one or two warpgroups multiplies each stage where it lies, and
//    frees it. With two crews, one finishes its tile while the other
//    multiplies.
// 3. Each warp passes its sums through shared memory a strip at a time, so that
//    the epilogue's loads and stores are coalesced.
//
// If the tiles are too few for the GPU, the blocks of a cluster split the depth
// of one. Each is sent all parts of some of its rows, and adds them in order.

#include "codegen/cuda/generators/Warpgroups.h"
#include "codegen/cuda/Epilogue.h"

#include "llvm/Support/SaveAndRestore.h"

namespace kerf::cuda {
namespace {

/// The rows of a warp's sums, and the depth of one instruction.
constexpr int64_t granule = WarpProduct::granule;
/// A tile's swizzle repeats after 8 rows, and must start where it does.
constexpr int64_t tileAlignment = 1024;
/// Three warpgroups start with 168 registers a thread.
constexpr int64_t producerRegisters = 40, consumerRegisters = 232;
/// Enough loads in flight to keep memory busy, and few enough for registers.
constexpr size_t vectorsAhead = 8;

class WarpgroupEmitter {
public:
  WarpgroupEmitter(BlockEmitter &e, const WarpgroupSettings &tiling)
      : e(e), tiling(tiling), boxed(*BoxedProduct::of(e.anchor)),
        product(boxed.product), element(elementTypeOf(product.lhs)),
        strips(tiling.columns / tiling.stripWidth()),
        bands(tiling.rows / tiling.groups / groupRows),
        steps(ceilDiv(boxed.steps(), tiling.split)) {
    describeOperands();
    beginBlocks();
    allocate();
  }

  void emit() {
    e.whenLess(e.thread, 1, [&] { initBarriers(); });
    synchronize();
    e.branch(
        e.holds(Bound{warp, tiling.consumerWarps()}), {},
        [&] {
          consume();
          return Values();
        },
        [&] {
          produce();
          return Values();
        });
  }

private:
  using Values = Emitter::Values;
  struct Tile {
    Index batch;
    SymInt row, column;
  };

  //===- Setting up -------------------------------------------------------===//

  void describeOperands() {
    lhs = boxed.lhs;
    std::tie(rhs, layout) = *boxed.findRhs();
    lhs.axes[0].box = rhs.axes[0].box = boxWidth;
    (boxed.isWindowed ? lhs.pixels : lhs.axes[1].box) = tiling.rows;
    rhs.axes[1].box =
        layout == RhsLayout::ColumnsByDepth ? tiling.columns : boxWidth;
    lhsMap = e.addView(lhs);
    rhsMap = e.addView(rhs);
  }

  void beginBlocks() {
    // Tiles that run together cover a patch, and share rows and columns in L2.
    constexpr int64_t maxPatchRows = 16;
    SymInt rowTiles = ceilDiv(product.rows, tiling.rows);
    patch = alignmentOf(rowTiles, maxPatchRows);
    grid = join(product.batch, floorDiv(rowTiles, patch),
                ceilDiv(product.columns, tiling.columns), patch);
    int64_t threads = tiling.warps() * warpSize;
    if (tiling.split == 1) {
      tiles = e.beginPersistentBlocks(numElements(grid), threads);
    } else {
      Index point = e.beginBlocks({numElements(grid), tiling.split}, threads);
      tiles.first = point[0];
      part = point[1];
    }
    e.block.clusterBlocks = tiling.split;
    e.block.residentBlocks = tiling.residentBlocks();
    warp = e.bind(e.resize(e.create<WarpNumberOp>(e.i32), e.indexType),
                  tiling.warps());
    lane = mod(e.thread, warpSize);
  }

  Tile tileAt(const SymInt &turn) {
    Index point = e.pointOfTask(tiles.at(turn), grid);
    ArrayRef<SymInt> at = ArrayRef(point).take_back(3);
    return {Index(ArrayRef(point).drop_back(3)),
            (at[0] * patch + at[2]) * tiling.rows, at[1] * tiling.columns};
  }

  void allocate() {
    static_assert(granule * boxWidth * 2 % tileAlignment == 0);
    int64_t stageSize = (tiling.rows + tiling.columns) * boxWidth;
    Pointer stages = e.allocateShared(element, tiling.stages * stageSize);
    // A strip for each warp; or, from all parts, the rows that are this
    // block's.
    bool isSplit = tiling.split > 1;
    staging.emplace(e, e.f32, isSplit ? tiling.rows : granule,
                    tiling.stripWidth(),
                    isSplit ? strips : tiling.consumerWarps(),
                    WarpProduct::lanesPerRow * 2 * int64_t(sizeof(float)));
    ring.emplace(e, stages, tiling.stages, stageSize);
    batons = e.allocateShared(e.i64, tiling.crews);
  }

  Pointer rhsStage(const SymInt &slot) const {
    return ring->stage(slot) + tiling.rows * boxWidth;
  }
  /// Ends a phase each time that `crew` may start to multiply.
  PhaseBarrier baton(const SymInt &crew) { return {e, batons + crew}; }

  void initBarriers() {
    ring->initialize(tiling.groups * groupWarps);
    for (int64_t crew = 0; crew < tiling.crews; ++crew)
      baton(crew).initialize(tiling.groups * groupWarps);
    e.create<PrefetchMapOp>(lhsMap);
    e.create<PrefetchMapOp>(rhsMap);
  }

  void synchronize() {
    if (tiling.split > 1)
      e.create<ClusterBarrierOp>();
    else
      e.barrier();
  }

  //===- The producer -----------------------------------------------------===//

  /// The tap and the first channel of this block's `step`. A step past the last
  /// has channels outside both operands, and so multiplies zeros.
  std::pair<Index, SymInt> depthAt(const SymInt &step) {
    SymInt perTap = ceilDiv(boxed.channels, boxWidth),
           taps = numElements(boxed.taps);
    SymInt whole = e.assume(part * steps + step, tiling.split * steps);
    SymInt tap = e.assume(min(floorDiv(whole, perTap), taps - 1), taps);
    return {delinearize(tap, boxed.taps), (whole - tap * perTap) * boxWidth};
  }

  void copyLhs(const Tile &tile, const SymInt &step, const SymInt &slot) {
    auto [tap, channel] = depthAt(step);
    Value to = e.address(ring->stage(slot));
    if (!boxed.isWindowed) {
      Index corner = lhs.coordinatesOf(join(tile.batch, tile.row, channel));
      e.create<CopyBoxOp>(to, lhsMap, ring->filled(slot), wordsOf(e, corner));
      return;
    }
    Window window = boxed.conv.getWindow();
    Index pixel = product.resultAt(tile.batch, tile.row, 0);
    Index first = window.inputIndex(spatialPart(pixel), Index(tap.size()));
    Index corner{channel, 0, 0, pixel[0]}, offsets{0, 0};
    for (int64_t axis = 0; axis < window.rank(); ++axis) {
      corner[window.rank() - axis] = first[axis];
      offsets[window.rank() - axis - 1] = tap[axis] * window.dilations[axis];
    }
    e.create<CopyPixelsOp>(to, lhsMap, ring->filled(slot), wordsOf(e, corner),
                           wordsOf(e, offsets));
  }

  /// Visits the corner of each box of a step, and where it is in the stage.
  void forEachRhsBox(const Tile &tile, const SymInt &step,
                     function_ref<void(Value, int64_t)> visit) {
    auto [tap, channel] = depthAt(step);
    int64_t columns =
        layout == RhsLayout::ColumnsByDepth ? tiling.columns : boxWidth;
    for (int64_t first = 0; first < tiling.columns; first += columns) {
      SymInt column = tile.column + first;
      Index point = boxed.conv ? join(tap, channel, 0, column)
                               : join(tile.batch, channel, column);
      visit(wordsOf(e, rhs.coordinatesOf(point)), first * boxWidth);
    }
  }

  /// Also tells the stage's barrier of all its bytes.
  void copyRhs(const Tile &tile, const SymInt &step, const SymInt &slot) {
    ring->expectCopies(slot);
    forEachRhsBox(tile, step, [&](Value corner, int64_t offset) {
      e.create<CopyBoxOp>(e.address(rhsStage(slot) + offset), rhsMap,
                          ring->filled(slot), corner);
    });
  }

  /// Fills the ring with weights, and fetches the first tile's others into L2.
  /// Returns how many slots have theirs.
  SymInt copyWeightsEarly() {
    if (!e.isConstant(rhs.input))
      return 0;
    SymInt early = min(steps, tiling.stages);
    Tile tile = tileAt(0);
    e.loop(early, [&](const SymInt &step) { copyRhs(tile, step, step); });
    // The tiles below the first row of them have the same weights.
    e.whenLess(tile.row, 1, [&] {
      e.loop(steps - early, [&](const SymInt &step) {
        forEachRhsBox(tile, early + step, [&](Value corner, int64_t) {
          e.create<PrefetchBoxOp>(rhsMap, corner);
        });
      });
    });
    return early;
  }

  void fillRing() {
    SymInt early = copyWeightsEarly();
    e.awaitPredecessor();
    e.loop(tiles.turns, [&](const SymInt &turn) {
      Tile tile = tileAt(turn);
      if (boxed.isWindowed)
        for (const SymInt &at : product.resultAt(tile.batch, tile.row, 0))
          e.precompute(at);
      e.loop(steps, [&](const SymInt &step) {
        SymInt slot = e.assume(turn * steps + step, tiles.turns * steps);
        e.whenLess(early - 1, slot, [&] {
          ring->awaitRoom(slot);
          copyRhs(tile, step, slot);
        });
        copyLhs(tile, step, slot);
      });
    });
  }

  void produce() {
    if (tiling.movesRegisters())
      e.create<YieldRegistersOp>(producerRegisters);
    e.whenLess(warp, tiling.consumerWarps() + 1, [&] {
      e.when(e.create<IsElectedOp>(e.builder.getI1Type()), [&] { fillRing(); });
    });
    if (tiling.split > 1)
      synchronize();
  }

  //===- The consumers ----------------------------------------------------===//

  /// Of the tile, for this warp's sums of `band`.
  SymInt firstRowOf(int64_t band) const {
    SymInt group = mod(floorDiv(warp, groupWarps), tiling.groups);
    return (group * bands + band) * groupRows + mod(warp, groupWarps) * granule;
  }

  Values multiplyStage(const SymInt &slot, Values sums) {
    SymInt group = mod(floorDiv(warp, groupWarps), tiling.groups);
    DescribedTile left(e, ring->stage(slot) +
                              group * bands * groupRows * boxWidth),
        right(e, rhsStage(slot));
    bool isDepthByColumns = layout == RhsLayout::DepthByColumns;
    e.create<BeginProductsOp>();
    for (int64_t k = 0; k < boxWidth; k += granule)
      for (auto [band, sum] : llvm::enumerate(sums))
        sum = e.create<GroupMmaOp>(
            sum.getType(), left.from(int64_t(band) * groupRows * boxWidth + k),
            right.from(isDepthByColumns ? k * boxWidth : k), sum,
            typeName(element), isDepthByColumns);
    e.create<CommitProductsOp>();
    return sums;
  }

  Values settled(Values sums) {
    for (Value &sum : sums)
      sum = cuda::settled(e, sum);
    return sums;
  }

  /// The sums of each band of the block's tile number `turn`.
  Values accumulate(const SymInt &turn, const SymInt &crew) {
    Value zeros =
        e.constant(e.builder.getZeroAttr(widen(e.f32, tiling.columns / 2)));
    Values sums = settled(Values(bands, zeros));
    // A crew that ran ahead would take an earlier phase of a stage for its own.
    if (tiling.crews > 1)
      baton(crew).awaitPhases(floorDiv(turn + 1, 2));
    SymInt first = e.assume(turn * steps, tiles.turns * steps);
    sums = e.loop(steps, sums, [&](const SymInt &step, ValueRange before) {
      SymInt slot = e.assume(first + step, tiles.turns * steps);
      ring->awaitFilled(slot);
      Values after = multiplyStage(slot, before);
      e.create<AwaitProductsOp>(1);
      e.whenLess(0, step, [&] { ring->free(slot + tiling.stages - 1); });
      return after;
    });
    if (tiling.crews > 1)
      baton(1 - crew).arriveAsWarp();
    e.create<AwaitProductsOp>(0);
    sums = settled(sums);
    ring->free(first + steps - 1);
    return sums;
  }

  /// Visits each two neighbouring sums that this thread has in `strip`, with
  /// their row among the warp's, and their column in the strip.
  void
  forEachPair(Value sums, int64_t strip,
              function_ref<void(Value, const SymInt &, const SymInt &)> visit) {
    constexpr int64_t side = 8, lanesPerRow = WarpProduct::lanesPerRow;
    Values all = e.lanesOf(sums);
    int64_t count = tiling.stripWidth() / 4;
    for (int64_t pair = 0; pair < count; ++pair)
      visit(e.vectorOf(ArrayRef(all).slice(2 * (strip * count + pair), 2)),
            pair % 2 * side + floorDiv(lane, lanesPerRow),
            pair / 2 * side + mod(lane, lanesPerRow) * 2);
  }

  void storePair(Value pair, const Pointer &to) {
    Lanes two = e.makeLanes(2, 2);
    e.store(pair, to + two.id, two);
  }

  Epilogue epilogueOf(const Tile &tile) {
    return {e,
            {product.rows, product.columns},
            [this, batch = tile.batch](const SymInt &row, const SymInt &at) {
              return product.resultAt(batch, row, at);
            }};
  }

  void computeTile(const SymInt &turn, const SymInt &crew) {
    Tile tile = tileAt(turn);
    Epilogue epilogue = epilogueOf(tile);
    // This thread's vectors in a strip.
    SmallVector<Index> cells;
    int64_t across = tiling.stripWidth() / epilogue.width;
    for (int64_t first = 0; first < granule * across; first += warpSize)
      cells.push_back({floorDiv(first + lane, across),
                       mod(first + lane, across) * epilogue.width});
    for (int64_t strip = 0; strip < strips; ++strip)
      for (int64_t band = 0; band < bands; ++band)
        for (const Index &cell : cells)
          epilogue.plan(tile.row + firstRowOf(band) + cell[0],
                        tile.column + strip * tiling.stripWidth() + cell[1]);
    epilogue.preloadConstants();
    e.awaitPredecessor();
    epilogue.preload(vectorsAhead);

    Values sums = accumulate(turn, crew);

    SharedTile own = staging->stage(warp);
    for (int64_t strip = 0; strip < strips; ++strip) {
      for (int64_t band = 0; band < bands; ++band) {
        forEachPair(sums[band], strip,
                    [&](Value pair, const SymInt &row, const SymInt &column) {
                      storePair(pair, own.at(e, row, column));
                    });
        e.create<WarpBarrierOp>();
        for (const Index &cell : cells)
          epilogue.finishNext(loadSums(e, own, cell, epilogue.width));
        e.create<WarpBarrierOp>();
      }
    }
  }

  void computePart() {
    Tile tile = tileAt(0);
    Epilogue epilogue = epilogueOf(tile);
    int64_t ownRows = tiling.rows / tiling.split,
            across = tiling.stripWidth() / epilogue.width,
            threads = tiling.consumerWarps() * warpSize;
    // This thread's vectors, by strip, row and column. The last round may have
    // none for it, and then gets a row that is outside the result.
    SmallVector<Index> cells;
    int64_t count = strips * ownRows * across;
    SymInt thread = warp * warpSize + lane;
    for (int64_t first = 0; first < count; first += threads) {
      SymInt number = e.assume(thread, threads) + first;
      Index cell = delinearize(mod(number, count), {strips, ownRows, across});
      cell[2] *= epilogue.width;
      cells.push_back(cell);
      epilogue.plan(tile.row + part * ownRows + cell[1] +
                        min(floorDiv(number, count), 1) * product.rows,
                    tile.column + cell[0] * tiling.stripWidth() + cell[2]);
    }
    epilogue.preloadConstants();
    e.awaitPredecessor();
    epilogue.preload(vectorsAhead);

    Values sums = accumulate(0, 0);

    for (int64_t band = 0; band < bands; ++band)
      for (int64_t strip = 0; strip < strips; ++strip)
        forEachPair(sums[band], strip,
                    [&](Value pair, SymInt row, const SymInt &column) {
                      row += firstRowOf(band);
                      Pointer to = staging->stage(strip).at(
                          e, part * ownRows + mod(row, ownRows), column);
                      to.base = e.create<InBlockOp>(
                          to.base.getType(), to.base,
                          wordsOf(e, floorDiv(row, ownRows)));
                      storePair(pair, to);
                    });
    synchronize();
    for (const Index &cell : cells) {
      Value total;
      for (int64_t from = 0; from < tiling.split; ++from)
        total = e.combine<arith::AddFOp>(
            total,
            loadSums(e, staging->stage(cell[0]),
                     {from * ownRows + cell[1], cell[2]}, epilogue.width));
      epilogue.finishNext(total);
    }
  }

  void consume() {
    if (tiling.movesRegisters())
      e.create<TakeRegistersOp>(consumerRegisters);
    llvm::SaveAndRestore consumer(warp, e.assume(warp, tiling.consumerWarps()));
    if (tiling.split > 1)
      return computePart();
    SymInt crew = floorDiv(warp, tiling.groups * groupWarps);
    e.loop(ceilDiv(tiles.turns - crew, tiling.crews), [&](const SymInt &round) {
      computeTile(e.assume(round * tiling.crews + crew, tiles.turns), crew);
    });
  }

  BlockEmitter &e;
  WarpgroupSettings tiling;
  BoxedProduct boxed;
  const Product &product;
  Type element;
  /// Of a tile's columns; and the runs of 64 rows that a warpgroup has.
  int64_t strips, bands;
  SymInt steps; // Of one tile, in this block.

  View lhs, rhs;
  RhsLayout layout = RhsLayout::ColumnsByDepth;
  Value lhsMap, rhsMap;

  Shape grid;
  int64_t patch = 1;
  BlockEmitter::Tasks tiles;
  SymInt part, warp, lane;

  std::optional<Ring> ring;
  Pointer batons;
  std::optional<SharedTile> staging;
};

} // namespace

std::optional<BoxedProduct> BoxedProduct::of(Operation *anchor) {
  BoxedProduct boxed{Product(anchor), dyn_cast<ConvOp>(anchor)};
  const Product &product = boxed.product;
  boxed.channels = product.depth;
  if (boxed.conv) {
    if (product.batch[0] != 1)
      return std::nullopt;
    boxed.taps = boxed.conv.getWindow().tapShape();
    boxed.channels = shapeOf(product.lhs).back();
  }
  std::optional<View> lhs;
  if (numElements(boxed.taps) == 1 && !product.isPadded()) {
    size_t rank = product.batch.size();
    lhs = findView(
        product.lhs, join(product.batch, product.rows, product.depth),
        {rank + 1, rank}, [&](const Index &point) {
          Index batch(ArrayRef(point).take_front(rank));
          return product.lhsAt(batch, point[rank], 0, point.back()).index;
        });
  }
  boxed.isWindowed = !lhs && boxed.conv;
  if (boxed.isWindowed)
    lhs = findWindows(boxed.conv);
  if (!lhs)
    return std::nullopt;
  boxed.lhs = *lhs;
  return boxed;
}

std::optional<std::pair<View, RhsLayout>> BoxedProduct::findRhs() const {
  ArrayRef<SymInt> shape = shapeOf(product.rhs);
  size_t column = shape.size() - 1, depth = column - (conv ? 2 : 1);
  if (std::optional<View> view = findView(product.rhs, shape, {depth, column}))
    return {{*view, RhsLayout::ColumnsByDepth}};
  if (std::optional<View> view = findView(product.rhs, shape, {column, depth}))
    return {{*view, RhsLayout::DepthByColumns}};
  return std::nullopt;
}

void emitWarpgroups(BlockEmitter &e, const WarpgroupSettings &settings) {
  WarpgroupEmitter(e, settings).emit();
}

} // namespace kerf::cuda
