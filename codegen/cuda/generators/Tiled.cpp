// Matmuls, and convs as implicit matmuls. Each block computes a tile:
//
// 1. Tiles of both operands stream through a ring of stages in shared memory,
//    several copies ahead of the arithmetic. Each warp loads the fragments of
//    its next step before it multiplies those of this one.
// 2. The sums pass through shared memory, so that the epilogue sees whole rows,
//    and its loads and stores are coalesced.
// 3. If the tiles are too few for the GPU, several blocks split the depth of
//    each. The last one to arrive adds up the parts, always in the same order.

#include "codegen/cuda/generators/Tiled.h"
#include "codegen/cuda/Epilogue.h"
#include "codegen/emit/Anchors.h"
#include "codegen/emit/Sums.h"

namespace kerf::cuda {
namespace {

/// The vectors that a thread loads for at once, in the epilogue. Each such
/// batch waits for memory once.
constexpr int64_t maxBatchVectors = 8;

class TileEmitter {
public:
  TileEmitter(BlockEmitter &e, const TiledSettings &tiling, Core core)
      : e(e), product(e.anchor), tiling(tiling), core(core),
        storedColumns(product.columns) {
    if (PackingAttr packing = e.kernel.getPackingAttr();
        packing && !product.rhs.getDefiningOp<MapOp>())
      storedColumns = roundUp(product.columns, packing.getWidth());
    // Larger sizes than the typical bring tiles enough, and need fewer parts.
    tiles = tiling.tilesOf(product);
    parts = max(min(floorDiv(tiling.split * tiles.typical(), max(tiles, 1)),
                    tiling.split),
                1);
    steps = ceilDiv(ceilDiv(product.wholeDepth(), tiling.depth), parts);

    // Blocks that run together cover a patch, and share rows and columns in L2.
    constexpr int64_t maxPatchRows = 8;
    SymInt rowTiles = ceilDiv(product.rows, tiling.rows);
    int64_t patch = alignmentOf(rowTiles, maxPatchRows);
    Shape grid = join(product.batch, floorDiv(rowTiles, patch),
                      ceilDiv(product.columns, tiling.columns), patch);
    Index point = e.beginBlocks(join(parts, grid), tiling.warps() * warpSize);
    part = point.front();
    tile = linearize(ArrayRef(point).drop_front(), grid);
    batch.assign(ArrayRef(point).drop_front().drop_back(3));
    ArrayRef<SymInt> at = ArrayRef(point).take_back(3);
    corner = {(at[0] * patch + at[2]) * tiling.rows, at[1] * tiling.columns};
  }

  void emit() {
    Index seat = delinearize(
        floorDiv(e.thread, warpSize),
        {tiling.rows / tiling.warpRows, tiling.columns / tiling.warpColumns});
    layout = chooseLayout();
    WarpProduct warp(e, core, layout,
                     {seat[0] * tiling.warpRows, tiling.warpRows},
                     {seat[1] * tiling.warpColumns, tiling.warpColumns});
    Values sums = accumulate(warp);

    e.releaseShared();
    SharedTile result = warp.allocateSums(tiling.rows, tiling.columns);
    warp.store(sums, result);
    e.barrier();
    if (parts == 1)
      return finish([&](ArrayRef<Index> cells, int64_t width) {
        return sumsIn(result, cells, width);
      });
    finishParts(result);
  }

private:
  using Values = Emitter::Values;

  //===- Operands ---------------------------------------------------------===//

  /// Any step of the depth, of any part. If none straddles two taps of a conv,
  /// it has a probe for its segment too, and `first` is within that.
  struct Slab {
    SymInt step, segment, first, depth;
  };

  Slab anySlab() {
    SymInt step = e.probe(parts * steps + tiling.stages);
    if (product.segments == 1 || !product.depth.isConstant() ||
        mod(product.depth, tiling.depth) != 0)
      return {step, 0, step * tiling.depth, product.wholeDepth()};
    SymInt perSegment = floorDiv(product.depth, tiling.depth);
    return {step, e.probe(product.segments + 1),
            mod(step, perSegment) * tiling.depth, product.depth};
  }

  TileSource lhsSource(const Slab &slab) const {
    return [this, slab](const SymInt &inTile, const SymInt &k) {
      SymInt row = corner[0] + inTile, at = slab.first + k;
      Product::Element element =
          slab.segment == 0 ? product.lhsAt(batch, row, at)
                            : product.lhsAt(batch, row, slab.segment, at);
      element.bounds.append({{row, product.rows},
                             {at, slab.depth},
                             {slab.segment, product.segments}});
      return element;
    };
  }

  TileSource rhsSource(const Slab &slab, RhsLayout as) const {
    return [this, slab, as](SymInt k, SymInt column) {
      if (as == RhsLayout::ColumnsByDepth)
        std::swap(k, column);
      k += slab.step * tiling.depth;
      column += corner[1];
      // One test serves all threads, if no step straddles the end.
      SymInt depth = product.wholeDepth();
      Bound isInDepth = mod(depth, tiling.depth) == 0
                            ? Bound{slab.step, floorDiv(depth, tiling.depth)}
                            : Bound{k, depth};
      return Product::Element{product.rhsAt(batch, k, column),
                              {{column, storedColumns}, isInDepth}};
    };
  }

  /// The one that follows memory.
  RhsLayout chooseLayout() {
    using enum RhsLayout;
    int64_t across = directLanes(e, product.rhs, tiling.depth, tiling.columns,
                                 rhsSource(anySlab(), DepthByColumns));
    int64_t down = directLanes(e, product.rhs, tiling.columns, tiling.depth,
                               rhsSource(anySlab(), ColumnsByDepth));
    return down > across || core.hasBytes() ? ColumnsByDepth : DepthByColumns;
  }

  //===- The main loop ----------------------------------------------------===//

  Values accumulate(const WarpProduct &warp) {
    SharedTile lhs(e, core.element, tiling.rows, tiling.depth, tiling.stages);
    SharedTile rhs =
        warp.allocateRhs(tiling.depth, tiling.columns, tiling.stages);
    Slab slab = anySlab();
    TileCopier lhsCopier(e, product.lhs, lhsSource(slab), lhs, slab.step,
                         slab.segment),
        rhsCopier(e, product.rhs, rhsSource(slab, layout), rhs, slab.step);
    // Past its last step it copies what no one reads, which keeps the loop free
    // of branches.
    auto wholeStep = [&](const SymInt &step) {
      return e.assume(part * steps + step, parts * steps + tiling.stages);
    };
    auto copy = [&](const SymInt &step, const SymInt &stage, bool needsRhs) {
      SymInt whole = wholeStep(step);
      lhsCopier.copy(
          whole, stage,
          min(floorDiv(whole * tiling.depth, slab.depth), product.segments));
      if (needsRhs)
        rhsCopier.copy(whole, stage);
      e.commitCopies();
    };
    auto awaitNext = [&] {
      e.awaitCopies(tiling.stages - 2);
      e.barrier();
    };
    size_t lhsCount = 0;
    auto loadFragments = [&](const SymInt &stage, int64_t k) {
      Values fragments = warp.loadLhs(lhs.stage(stage), k);
      lhsCount = fragments.size();
      fragments.append(warp.loadRhs(rhs.stage(stage), k));
      return fragments;
    };

    // The first weights come while the kernel before is still running.
    std::optional<Access> weight =
        findAccess(product.rhs, coordinatesOf(shapeOf(product.rhs)));
    bool isEarly = weight && e.isConstant(weight->input);
    if (isEarly)
      e.loop(tiling.stages - 1, [&](const SymInt &step) {
        rhsCopier.copy(wholeStep(step), step);
      });
    e.awaitPredecessor();
    e.loop(tiling.stages - 1,
           [&](const SymInt &step) { copy(step, step, !isEarly); });
    awaitNext();
    Values carried = warp.zeros();
    size_t sumCount = carried.size();
    carried.append(loadFragments(0, 0));
    // The last two are the stages of the step before, and of this one.
    carried.append({e.integer(tiling.stages - 1), e.integer(0)});
    auto advance = [&](const SymInt &step, ValueRange before) {
      Values sums(before.take_front(sumCount)),
          fragments(before.drop_front(sumCount).drop_back(2));
      SymInt stage = e.bind(before.back(), tiling.stages);
      Value following = emitSelect(e, e.holds(Bound{stage + 1, tiling.stages}),
                                   e.integer(stage + 1), e.integer(0));
      // All warps had read the previous stage by the last barrier.
      copy(step + tiling.stages - 1,
           e.bind(before.drop_back().back(), tiling.stages), /*needsRhs=*/true);
      for (int64_t k = core.step(); k <= tiling.depth; k += core.step()) {
        bool isLast = k == tiling.depth;
        if (isLast)
          awaitNext();
        Values next =
            loadFragments(isLast ? e.bind(following, tiling.stages) : stage,
                          k % tiling.depth);
        sums = warp.multiply(ArrayRef(fragments).take_front(lhsCount),
                             ArrayRef(fragments).drop_front(lhsCount), sums);
        fragments = next;
      }
      sums.append(fragments);
      sums.append({before.back(), following});
      return sums;
    };
    bool isPlain = !getElementTypeOrSelf(carried[0]).isF32() ||
                   e.assumes({steps * tiling.depth * tiling.split,
                              core.maxPlainDepth() + 1});
    carried = isPlain ? e.loop(steps, carried, advance)
                      : loopInRuns(carried, sumCount, advance);
    e.awaitCopies(0);
    e.barrier();
    carried.truncate(sumCount);
    return carried;
  }

  /// The loop over the steps, with its first `sumCount` values, which start as
  /// zeros, moved to f64 totals after each run of steps. Returns just those.
  Values loopInRuns(ArrayRef<Value> initial, size_t sumCount,
                    function_ref<Values(SymInt, ValueRange)> advance) {
    int64_t runSteps = llvm::divideCeilSigned(maxSerialTerms, tiling.depth);
    Values start(initial);
    for (Value &sum : MutableArrayRef(start).take_front(sumCount))
      sum = emptyTotal(e, sum);
    Values end =
        e.loop(ceilDiv(steps, runSteps), start,
               [&](const SymInt &run, ValueRange before) {
                 Values carried(initial.take_front(sumCount));
                 llvm::append_range(carried, before.drop_front(sumCount));
                 carried = e.loop(
                     min(steps - run * runSteps, runSteps), carried,
                     [&](const SymInt &i, ValueRange so) {
                       return advance(e.assume(run * runSteps + i, steps), so);
                     });
                 for (size_t i = 0; i < sumCount; ++i)
                   carried[i] = addToTotal(e, before[i], carried[i]);
                 return carried;
               });
    return llvm::map_to_vector<4>(
        ArrayRef(end).take_front(sumCount),
        [&](Value total) { return roundTotal(e, total); });
  }

  //===- The epilogue -----------------------------------------------------===//

  /// Gives the sums of the vectors of `width` that start at `cells` of the
  /// tile.
  using SumsAt = function_ref<Values(ArrayRef<Index> cells, int64_t width)>;

  Values sumsIn(const SharedTile &result, ArrayRef<Index> cells,
                int64_t width) {
    return llvm::map_to_vector<4>(cells, [&](const Index &cell) {
      return loadSums(e, result, cell, width);
    });
  }

  void finish(SumsAt sumsAt) {
    Epilogue epilogue(e, {product.rows, product.columns},
                      [this](const SymInt &row, const SymInt &column) {
                        return product.resultAt(batch, row, column);
                      });
    // All of these are powers of two, and a warp has a vector for each lane.
    int64_t across = tiling.columns / epilogue.width,
            own = tiling.rows * across / e.block.threads,
            together = std::min(own, maxBatchVectors);
    e.loop(own / together, [&](const SymInt &round) {
      SmallVector<Index> cells;
      for (int64_t i = 0; i < together; ++i) {
        Index cell =
            delinearize((round * together + i) * e.block.threads + e.thread,
                        {tiling.rows, across});
        cell[1] *= epilogue.width;
        epilogue.plan(corner[0] + cell[0], corner[1] + cell[1]);
        cells.push_back(cell);
      }
      epilogue.preload(together);
      for (Value sums : sumsAt(cells, epilogue.width))
        epilogue.finishNext(sums);
    });
  }

  void finishParts(const SharedTile &result) {
    int64_t area = tiling.rows * tiling.columns;
    Pointer partials =
        e.allocateGlobal(core.sumType(), tiling.split * tiles.typical() * area);
    auto partial = [&](const SymInt &of, const Index &i) {
      return partials + (tile * parts + of) * area + i[0] * tiling.columns +
             i[1];
    };
    Pointer earlier = e.allocateShared(e.i32, 1); // The parts that came before.
    Value isSplit = e.holds(Bound{1, parts}),
          last = e.resize(e.integer(parts - 1), e.i32);
    auto ifSplit = [&](TypeRange types, function_ref<Values()> then,
                       function_ref<Values()> otherwise) {
      return isSplit ? e.branch(isSplit, types, then, otherwise) : then();
    };

    auto handIn = [&] {
      int64_t width = chunkOf(core.sumType());
      e.distribute({tiling.rows, tiling.columns / width}, [&](const Index &i) {
        Index cell{i[0], i[1] * width};
        Lanes lanes = e.makeLanes(width, width);
        e.store(loadSums(e, result, cell, width),
                partial(part, cell) + lanes.id, lanes);
      });
      e.create<FenceOp>();
      e.barrier();
      e.whenLess(e.thread, 1, [&] {
        Value counter = e.address(e.counters() + tile);
        e.store(e.create<ArriveOp>(e.i32, counter,
                                   e.resize(e.integer(parts), e.i32)),
                earlier);
        e.create<FenceOp>();
      });
      e.barrier();
      return Values{e.load(earlier)};
    };
    auto addParts = [&](ArrayRef<Index> cells, int64_t width) {
      Value zero =
          e.spread(e.constant(scalarAttribute(core.sumType(), 0)), width);
      return e.loop(parts, Values(cells.size(), zero),
                    [&](const SymInt &of, ValueRange before) {
                      Values totals(before);
                      for (auto [total, cell] : llvm::zip(totals, cells)) {
                        Lanes lanes = e.makeLanes(width, width);
                        total = emitCombine(
                            e, Combiner::Sum, core.sumType(), total,
                            e.load(partial(of, cell) + lanes.id, lanes));
                      }
                      return totals;
                    });
    };
    Value isLast = e.create<arith::CmpIOp>(
        arith::CmpIPredicate::eq,
        ifSplit(e.i32, handIn, [&] { return Values{last}; })[0], last);
    auto totals = [&](ArrayRef<Index> cells, int64_t width) {
      return ifSplit(
          SmallVector<Type>(cells.size(), widen(core.sumType(), width)),
          [&] { return addParts(cells, width); },
          [&] { return sumsIn(result, cells, width); });
    };
    e.when(isLast, [&] { finish(totals); });
  }

  BlockEmitter &e;
  Product product;
  TiledSettings tiling;
  Core core;
  SymInt storedColumns; // A packed weight has zeros to the end of its strip.
  RhsLayout layout = RhsLayout::DepthByColumns;
  SymInt tiles, parts, steps; // The last is of one part.
  SymInt tile, part;
  Index batch, corner;
};

} // namespace

void emitTiled(BlockEmitter &e, const TiledSettings &settings, Core core) {
  TileEmitter(e, settings, core).emit();
}

} // namespace kerf::cuda
