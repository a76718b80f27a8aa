// Matmuls and convs. A task is a block of row tiles times a block of panels:
//
//     point a table at the block's rows of lhs     (copied first, if need be)
//     for each pass over the depth                 (a part of rhs fits L1)
//       for each panel                             (its part copied, if needed)
//         for each tile                            (these two may swap)
//           multiply; after the last pass, finish and store the tile
//
// An operand is read in place if its address is linear along the depth, as
// packed weights' is. Any other is computed into scratch memory, as is a lhs
// whose elements must be widened, or rounded to shorts. A transposed lhs is
// copied in each pass, as each of its steps would be in another cache line.

#include "codegen/cpu/generators/Tiled.h"
#include "codegen/cpu/Blocks.h"
#include "codegen/cpu/DeepSums.h"
#include "codegen/cpu/ShortRows.h"
#include "codegen/cpu/Strips.h"
#include "codegen/emit/ParallelLoops.h"
#include "codegen/emit/Product.h"
#include "ir/Chain.h"

namespace kerf::cpu {
namespace {

/// A loop over so few segments costs more than the pointers that it stores,
/// which shows in a conv of few channels.
constexpr int64_t maxUnrolledSegments = 3;

/// A product's depth in groups, cut into passes of some whole segments or of
/// part of one.
struct Passes {
  Passes(const Product &product, int64_t group, int64_t limit)
      : depth(ceilDiv(product.depth, group)), length(depth) {
    if (!provablyLessEqual(depth, limit)) {
      parts = ceilDiv(depth, limit);
      length = depth.isConstant() ? ceilDiv(depth, parts) : limit;
    }
    for (int64_t taken = 2; taken <= std::min(product.segments, limit); ++taken)
      if (product.segments % taken == 0 &&
          provablyLessEqual(depth * taken, limit))
        segments = taken;
    // With no depth there is still a pass, which makes the zeros.
    parts = max(parts, 1);
    count = parts * (product.segments / segments);
  }

  SymInt firstSegment(const SymInt &pass) const {
    return floorDiv(pass, parts) * segments;
  }
  Span span(const SymInt &pass) const {
    SymInt first = mod(pass, parts) * length;
    return {first, min(length, depth - first)};
  }

  SymInt depth;     // Of a segment.
  SymInt length;    // Of a pass within a segment, at most.
  SymInt parts = 1; // The passes that a segment takes.
  SymInt count;
  int64_t segments = 1; // Of a pass.
};

class TiledEmitter {
public:
  TiledEmitter(TaskEmitter &e, const TiledChoices<int64_t> &settings,
               const Target &target)
      : e(e), settings(settings), target(target),
        tile{{e.anchor, settings.group, target}}, group(tile.arithmetic.group),
        product(e.anchor, group), lanes(sumLanes(e.anchor, target)),
        width(settings.panel),
        passes(product, group,
               tile.arithmetic.sum.isFloat()
                   ? std::min(settings.depth, maxFloatPass)
                   : settings.depth),
        covered(e.coveredOf(product.rows)),
        rowBlocks(covered.size, settings.rows, settings.rowBlock),
        panelBlocks(product.columns, width, settings.panelBlock) {
    if (mayMultiplyShorts(e.anchor) && group > 1) {
      product.rhs = shortWeight.emplace(product.rhs).shorts;
    } else if (Operation *op = product.rhs.getDefiningOp(); isWidening(op)) {
      // A tile widens 16-bit floats as it loads them, which saves a copy.
      product.rhs = op->getOperand(0);
      tile.arithmetic.rhs = elementTypeOf(product.rhs);
    }
  }

  void emit() {
    beginTask();
    tile.roundsAlike = e.band.has_value();
    tile.columns = width;
    tile.outStep = width;
    tile.unroll = settings.unroll;
    tile.segments = passes.segments;
    tile.tableStep = rowBlocks.maxBlockRows();
    table = e.allocate(e.pointerType, product.segments * tile.tableStep);
    if (isLhsTransposed())
      allocateStrips();
    else if (shortWeight)
      roundLhs();
    else if (settings.stagesLhs || !pointAtLhs())
      stageLhs();
    if (!findRhs())
      allocateRhsCopy();
    // With one pass, each tile is finished before the next begins.
    panelSums = passes.count == 1 ? 0 : rowBlocks.maxBlockRows() * width;
    deep.emplace(e, tile.arithmetic.sum,
                 std::max(panelSums * panelBlocks.maxBlockPanels(),
                          settings.rows * width),
                 passes.count, lanes);
    e.loop(passes.count, [&](const SymInt &pass) {
      if (strips)
        fillStrips(pass);
      settings.tileOuter ? emitPassByTiles(pass) : emitPassByPanels(pass);
    });
  }

private:
  /// A tile's rows, relative to the block, and its number there.
  struct TileRows {
    SymInt number;
    Span rows;
  };
  /// A panel's number within the block, and overall.
  struct Panel {
    SymInt within, number;
  };

  /// A row's number overall, and its scale if it is of shorts.
  struct Row {
    SymInt number;
    Value scale;
  };

  Row rowOfBlock(const SymInt &inBlock) {
    return {rowAt(inBlock),
            shortWeight ? e.load(rowScales + inBlock) : Value()};
  }

  void forEachTile(function_ref<void(const TileRows &)> body) {
    rowBlocks.forEachTile(
        e, rowBlock,
        [&](const SymInt &number, const Span &rows) { body({number, rows}); });
  }

  void forEachPanel(function_ref<void(const Panel &)> body) {
    panelBlocks.forEachPanel(e, panels,
                             [&](const SymInt &within, const SymInt &number) {
                               body({within, number});
                             });
  }

  void emitPassByPanels(const SymInt &pass) {
    forEachPanel([&](const Panel &panel) {
      stageRhs(pass, panel);
      forEachTile([&](const TileRows &rows) { emitTile(pass, panel, rows); });
    });
  }

  void emitPassByTiles(const SymInt &pass) {
    if (rhsCopy)
      forEachPanel([&](const Panel &panel) { stageRhs(pass, panel); });
    forEachTile([&](const TileRows &rows) {
      forEachPanel([&](const Panel &panel) { emitTile(pass, panel, rows); });
    });
  }

  void emitTile(const SymInt &pass, const Panel &panel,
                const TileRows &tileRows) {
    const Span &rows = tileRows.rows;
    SymInt first =
        panelSums ? panel.within * panelSums + rows.first * width : 0;
    Pointer sums = deep->sums + first;
    onLastPass(pass, [&] { prefetchFinish(rows, panel.number); });
    multiply(pass, panel, tileRows, sums);
    if (finishesInRegisters())
      return;
    deep->endPass(pass, {first, rows.size * width});
    onLastPass(pass, [&] { finish(rows, panel.number, sums); });
  }

  bool finishesInRegisters() const {
    return settings.inRegisters && passes.count == 1;
  }

  void onLastPass(const SymInt &pass, function_ref<void()> body) {
    SymInt passesLeft = passes.count - 1 - pass;
    e.whenLess(passesLeft, 1, body);
  }

  /// A thread gets consecutive tasks, so the outer axis is the one they split.
  void beginTask() {
    Shape grid{rowBlocks.blockCount(), panelBlocks.blockCount()};
    bool swap = settings.splitColumns;
    batch = e.beginTasks(join(product.batch, grid[swap], grid[!swap]));
    SymInt inner = batch.pop_back_val(), outer = batch.pop_back_val();
    rowBlock = rowBlocks.block(e, swap ? inner : outer);
    panels = panelBlocks.block(e, swap ? outer : inner);
  }

  //===- The rows of lhs --------------------------------------------------===//

  SymInt rowAt(const SymInt &inBlock) {
    return e.assume(covered.first + rowBlock.rows.first + inBlock,
                    product.rows);
  }

  /// The step of `offset` in `symbol`, if that is the same for all tasks.
  static std::optional<SymInt> fixedStride(const SymInt &offset,
                                           const SymInt &symbol) {
    std::optional<SymInt> stride = strideOf(offset, symbol);
    return stride && innermostIndex(*stride) == 0 ? stride : std::nullopt;
  }

  /// The table's pointer to one segment of a row of the block.
  Pointer tableEntry(const SymInt &inBlock, const SymInt &segment) const {
    return table + (segment * tile.tableStep + inBlock);
  }

  /// Whether the micro-kernel can read lhs where it is. If so, fills the table.
  bool pointAtLhs() {
    SymInt k = e.probe(product.depth);
    std::optional<Access> any =
        findAccess(product.lhs, product
                                    .lhsAt(batch, e.probe(product.rows),
                                           e.probe(product.segments), k)
                                    .index);
    std::optional<SymInt> step =
        any ? fixedStride(any->offset, k) : std::nullopt;
    if (!step || elementTypeOf(product.lhs) != tile.arithmetic.lhs ||
        (group > 1 && (*step != 1 || mod(product.depth, group) != 0)) ||
        (product.isPadded() && !provablyInRange(*step, 2)))
      return false;
    tile.lhsStep = *step * group;
    // The zeros are f32, of which an f64 takes two.
    SymInt words = product.depth * (target.lanes() / lanes);
    Pointer zeros =
        product.isPadded() ? allocateZeros(e, words, lanes) : Pointer();
    e.loop(rowBlock.rows.size, [&](const SymInt &inBlock) {
      SymInt row = rowAt(inBlock);
      auto pointAt = [&](const SymInt &segment) {
        Product::Element first = product.lhsAt(batch, row, segment, 0);
        Pointer run = e.pointerTo(product.lhs, first.index);
        e.store(rowOrZeros(e, first.bounds, run, zeros),
                tableEntry(inBlock, segment));
      };
      if (product.segments > maxUnrolledSegments)
        return e.loop(product.segments, pointAt);
      for (int64_t segment = 0; segment < product.segments; ++segment)
        pointAt(segment);
    });
    return true;
  }

  void stageLhs() {
    SymInt length = roundUp(product.depth, lanes * group);
    Pointer copy = e.allocate(tile.arithmetic.lhs,
                              tile.tableStep * product.segments * length);
    tile.lhsStep = group;
    e.loop(rowBlock.rows.size, [&](const SymInt &inBlock) {
      SymInt row = rowAt(inBlock);
      e.loop(product.segments, [&](const SymInt &segment) {
        Pointer run = copy + (inBlock * product.segments + segment) * length;
        stageRun(run, row, segment);
        e.store(e.address(run), tableEntry(inBlock, segment));
      });
    });
  }

  /// Rows go through f32 a few at a time, as each one's scale needs all of it.
  void roundLhs() {
    constexpr int64_t elementsAtOnce = 2048;
    int64_t length =
                roundUp(product.depth, shortsAtOnce(target)).constantTerm(),
            whole = product.segments * length,
            atOnce =
                std::clamp<int64_t>(elementsAtOnce / whole, 1, tile.tableStep);
    Pointer reals = length == product.depth
                        ? e.allocate(e.f32, atOnce * whole)
                        : allocateZeros(e, atOnce * whole, lanes),
            copy = e.allocate(tile.arithmetic.lhs, tile.tableStep * whole);
    rowScales = e.allocate(e.f32, tile.tableStep);
    tile.lhsStep = group;
    e.loop(ceilDiv(rowBlock.rows.size, atOnce), [&](const SymInt &turn) {
      SymInt first = turn * atOnce,
             count = min(atOnce, rowBlock.rows.size - first);
      e.loop(count, [&](const SymInt &i) {
        SymInt row = rowAt(first + i);
        e.loop(product.segments, [&](const SymInt &segment) {
          SymInt start = i * whole + segment * length;
          stageRun(reals + start, row, segment);
          e.store(e.address(copy + (first * whole + start)),
                  tableEntry(first + i, segment));
        });
      });
      emitRounding(e, {.rows = count,
                       .length = whole,
                       .from = reals,
                       .to = copy + first * whole,
                       .toStep = whole,
                       .scales = rowScales + first});
    });
  }

  /// Copies one segment of a row, and zeros to the end of its last group.
  void stageRun(const Pointer &run, const SymInt &row, const SymInt &segment) {
    Type scalar = scalarTypeOf(run.element);
    Value zero = e.zero(scalar);
    auto element = [&](const SymInt &k, const Lanes &these) {
      Value value = e.element(
          product.lhs, product.lhsAt(batch, row, segment, k).index, these);
      value = emitFactor(e, value, elementTypeOf(product.lhs));
      return scalar.isInteger() ? e.resize(value, scalar) : value;
    };
    auto fill = [&](bool isInside) {
      e.vectors(product.depth, lanes * group,
                [&](const SymInt &k, const Lanes &these) {
                  e.store(isInside ? element(k, these) : zero, run + k, these);
                });
      return Emitter::Values();
    };
    // The padding does not depend on k, so one test decides for the whole run.
    if (Value isInside = e.holds(product.lhsAt(batch, row, segment, 0).bounds))
      e.branch(
          isInside, {}, [&] { return fill(true); },
          [&] { return fill(false); });
    else
      fill(true);
    e.loop(mod(-product.depth, group),
           [&](const SymInt &i) { e.store(zero, run + (product.depth + i)); });
  }

  bool isLhsTransposed() const {
    // A copy pays once a few panels read it.
    constexpr int64_t minPanels = 3;
    Index any = coordinatesOf(shapeOf(product.lhs));
    return isa<MatmulOp>(e.anchor) && tile.arithmetic.sum.isFloat() &&
           product.rows.typical() >= 2 * lanes &&
           (panelBlocks.panelCount().typical() >= minPanels || group > 1) &&
           !loadsAreDense(product.lhs, any, any.back()) &&
           loadsAreDense(product.lhs, any, any.end()[-2]);
  }

  void allocateStrips() {
    strips.emplace(tile.tableStep,
                   std::min(passes.length.range().max, settings.depth), lanes);
    lhsCopy = e.allocate(group > 1 ? tile.arithmetic.groupType()
                                   : tile.arithmetic.sum,
                         strips->size());
    if (group == 1)
      tile.arithmetic.lhs = tile.arithmetic.sum;
    tile.lhsStep = lanes * group;
    strips->pointAtRows(e, lhsCopy, rowBlock.rows.size, table);
  }

  void fillStrips(const SymInt &pass) {
    Span part = passes.span(pass);
    SymInt firstRow = rowAt(0);
    e.loop(part.size, [&](const SymInt &k) {
      SymInt step = e.assume(part.first + k, max(passes.depth, 1));
      e.vectors(
          rowBlock.rows.size, lanes,
          [&](const SymInt &row, const Lanes &these) {
            Value words = tile.arithmetic.packGroup(
                e, step, product.depth, these,
                [&](const SymInt &member, const Lanes &in) {
                  return e.element(product.lhs,
                                   join(batch, firstRow + row, member), in);
                });
            Lanes all = e.makeLanes(these.width, these.width);
            SymInt first = these.inFirst(row);
            e.store(words,
                    lhsCopy +
                        (strips->offsetOf(floorDiv(first, lanes), k) + all.id),
                    all);
          });
    });
  }

  //===- The panels of rhs ------------------------------------------------===//

  /// Whether the micro-kernel can read rhs where it is. If so, sets its steps.
  bool findRhs() {
    PackingAttr packing = e.kernel.getPackingAttr();
    int64_t stripWidth = packing ? packing.getWidth() : width;
    SymInt k = e.probe(product.segments * passes.depth),
           member = e.probe(group), strip = e.probe(width / stripWidth),
           column = e.probe(stripWidth);
    Index tap = delinearize(k, {product.segments, passes.depth});
    std::optional<Access> any = findAccess(
        product.rhs, product.rhsAt(batch, tap[0], tap[1] * group + member,
                                   e.probe(panelBlocks.panelCount()) * width +
                                       strip * stripWidth + column));
    std::optional<SymInt> step =
        any ? fixedStride(any->offset, k) : std::nullopt;
    if (!step || strideOf(any->offset, column) != group ||
        (group > 1 &&
         (strideOf(any->offset, member) != 1 || *step != stripWidth * group)))
      return false;
    // A tile reads whole panels, and the last must not run past the buffer. One
    // of known width is cut to whole vectors, which its strips hold.
    if (!(packing && product.columns.isConstant()) &&
        !provablyInRange(any->offset, typeOf(any->input).getNumElements()))
      return false;
    bool isPacked = provablyLessEqual(*step, width * group);
    if (!isPacked && settings.stagesRhs)
      return false;
    if (stripWidth != width) {
      std::optional<SymInt> stripStep = fixedStride(any->offset, strip);
      if (!stripStep)
        return false;
      tile.stripWidth = stripWidth;
      tile.stripStep = *stripStep;
    }
    tile.rhsStep = *step;
    if (isPacked && !settings.tileOuter && settings.fetchesRhs)
      tile.prefetchers = rowBlocks.typicalBlockTiles();
    if (isPacked)
      tile.distance = settings.distance;
    return true;
  }

  /// With room for one pass's part of the panels that are in use at once.
  void allocateRhsCopy() {
    if (group == 1)
      tile.arithmetic.rhs = tile.arithmetic.sum;
    tile.rhsStep = width * group;
    rhsCopy = e.allocate(
        tile.arithmetic.rhs,
        (settings.tileOuter ? panelBlocks.maxBlockPanels() : 1) * copySize());
  }

  SymInt copySize() const {
    return passes.segments * passes.length * tile.rhsStep;
  }

  /// Fills the copy of `panel`, if there is to be one.
  void stageRhs(const SymInt &pass, const Panel &panel) {
    if (!rhsCopy)
      return;
    Index any = coordinatesOf(shapeOf(product.rhs));
    bool transposes =
        group == 1 && passes.segments == 1 && product.segments == 1 &&
        !loadsAreDense(product.rhs, any, any.back()) &&
        loadsAreDense(product.rhs, any,
                      any[cast<ProductOp>(e.anchor).getWeightDepthAxis()]);
    Span part = passes.span(pass);
    SymInt segment = e.assume(passes.firstSegment(pass),
                              product.segments - passes.segments + 1),
           first = e.assume(part.first, max(passes.depth, 1)),
           size = passes.parts == 1 ? part.size
                                    : e.assume(part.size, passes.length + 1);
    Pointer words{e.address(rhsOf(pass, panel)), tile.arithmetic.groupType(),
                  0};
    panelBlocks.stage(
        e, panel.number, lanes, passes.segments * size, words, transposes,
        [&](const SymInt &k, const SymInt &column, const Lanes &these) {
          Index tap = delinearize(k, {passes.segments, size});
          return rhsGroup({segment + tap[0], first + tap[1]}, column, these);
        });
  }

  /// The group at a segment and a step, as one value in each lane.
  Value rhsGroup(const Index &tap, const SymInt &column, const Lanes &these) {
    return tile.arithmetic.packGroup(
        e, tap[1], product.depth, these, [&](const SymInt &k, const Lanes &in) {
          Value value = e.element(product.rhs,
                                  product.rhsAt(batch, tap[0], k, column), in);
          return group > 1 ? value
                           : emitFactor(e, value, elementTypeOf(product.rhs));
        });
  }

  Pointer rhsOf(const SymInt &pass, const Panel &panel) {
    if (rhsCopy)
      return *rhsCopy + (settings.tileOuter ? panel.within * copySize() : 0);
    SymInt line =
        passes.firstSegment(pass) * passes.depth + passes.span(pass).first;
    return e.pointerTo(product.rhs,
                       product.rhsAt(batch, 0, 0, panel.number * width)) +
           line * tile.rhsStep;
  }

  /// What follows a part of rhs: the next panel, the block's first in the next
  /// pass, or the first of the next block.
  Pointer upcoming(const SymInt &pass, const Panel &panel) {
    SymInt stays = min(panels.size - 1 - panel.within, 1); // 0 or 1
    SymInt returns = (1 - stays) * min(passes.count - 1 - pass, 1);
    SymInt nextPass =
        e.assume(stays * pass + returns * (pass + 1), passes.count);
    SymInt nextPanel = min(panel.number + 1 - returns * panels.size,
                           panelBlocks.panelCount() - 1);
    return rhsOf(nextPass, {0, e.assume(nextPanel, panelBlocks.panelCount())});
  }

  //===- A tile -----------------------------------------------------------===//

  void multiply(const SymInt &pass, const Panel &panel,
                const TileRows &tileRows, const Pointer &sums) {
    Span part = passes.span(pass);
    MicroKernelOperands operands{
        .table = tableEntry(tileRows.rows.first, passes.firstSegment(pass)),
        .lhsOffset = strips ? 0 : part.first * tile.lhsStep,
        .depth = part.size,
        .rhs = rhsOf(pass, panel),
        .out = sums,
        .pass = deep->passOfTile(pass),
        .upcoming = tile.prefetchers ? upcoming(pass, panel) : Pointer(),
        .prefetcher = tileRows.number};
    Row row;
    auto finishHeld = [&](int64_t i, int64_t offset, Value held) {
      if (offset == 0)
        row = rowOfBlock(tileRows.rows.first + i);
      Lanes all = e.makeLanes(lanes, lanes);
      finishVector(
          held, row,
          e.assume(panel.number * width + offset, product.columns - lanes + 1) +
              all.id,
          all);
    };
    if (finishesInRegisters())
      operands.finish = finishHeld;
    panelBlocks.withTileFor(
        e, panel.number, tile, [&](const MicroKernel &fitted) {
          rowBlocks.multiply(e, fitted, tileRows.rows.size, operands);
        });
  }

  /// A tile's rows lie too far apart for the hardware's prefetcher to follow.
  void prefetchFinish(const Span &rows, const SymInt &panel) {
    if (!settings.fetchesResults || staysInBand(e.kernel))
      return;
    Value first = e.kernel.getResult(0);
    TensorType result =
        isTally(first) ? typeOf(e.anchor->getResult(0)) : writtenTypeOf(first);
    int64_t line = cacheLine / byteWidthOf(result.getElementType());
    e.loop(rows.size, [&](const SymInt &i) {
      SymInt row = rowAt(rows.first + i);
      for (int64_t column = width - 1; column >= 0; column -= line)
        e.prefetchFinish(product.resultAt(
            batch, row, min(panel * width + column, product.columns - 1)));
    });
  }

  void finish(const Span &rows, const SymInt &panel, const Pointer &sums) {
    e.loop(rows.size, [&](const SymInt &i) {
      Row row = rowOfBlock(rows.first + i);
      panelBlocks.forEachVector(
          e, panel, lanes,
          [&](const SymInt &column, const SymInt &offset, const Lanes &these) {
            finishVector(e.load(sums + (i * width + offset), these), row,
                         column, these);
          });
    });
  }

  void finishVector(Value sums, const Row &row, const SymInt &column,
                    const Lanes &these) {
    if (shortWeight)
      sums = emitScaling(e, sums,
                         e.element(shortWeight->scales,
                                   product.rhsAt(batch, 0, 0, column), these),
                         row.scale);
    e.finish(sums, product.resultAt(batch, row.number, column), these);
  }

  TaskEmitter &e;
  const TiledChoices<int64_t> &settings;
  const Target &target;
  MicroKernel tile;
  int64_t group;
  Product product;
  std::optional<ShortWeight> shortWeight;
  int64_t lanes, width;
  Passes passes;
  Span covered; // Of the rows.
  RowBlocks rowBlocks;
  PanelBlocks panelBlocks;

  // Of this task.
  Index batch;
  RowBlocks::Block rowBlock;
  Span panels;
  Pointer table, lhsCopy, rowScales;
  std::optional<RowStrips> strips;
  std::optional<Pointer> rhsCopy;
  std::optional<DeepSums> deep;
  int64_t panelSums = 0; // The room for those of one panel, if they are kept.
};

} // namespace

void emitTiled(TaskEmitter &e, const TiledChoices<int64_t> &settings,
               const Target &target) {
  TiledEmitter(e, settings, target).emit();
}

} // namespace kerf::cpu
