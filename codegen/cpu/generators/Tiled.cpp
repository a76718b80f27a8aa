// Matmuls and convs. A task is a block of row tiles times a block of panels:
//
//     point a table at the block's rows of lhs     (copied first, if need be)
//     for each pass over the depth                 (a part of rhs fits L1)
//       for each panel, for each tile              (or the other way round)
//         multiply; after the last pass, finish and store the tile
//
// An operand is read in place if its address is linear along the depth, as
// packed weights' is. Any other is computed into scratch memory, once a task,
// as is a lhs whose elements must be widened.

#include "codegen/cpu/Cost.h"
#include "codegen/cpu/DeepSums.h"
#include "codegen/cpu/MicroKernel.h"
#include "codegen/cpu/generators/Generators.h"
#include "codegen/emit/ParallelLoops.h"
#include "codegen/emit/Product.h"

namespace kerf::cpu {
namespace {

/// A product's depth in groups, cut into passes of some whole segments or of
/// part of one.
struct Passes {
  Passes(const Product &product, int64_t group, int64_t limit)
      : depth(ceilDiv(product.depth, group)), length(depth) {
    if (!provablyLessEqual(depth, limit)) {
      parts = ceilDiv(depth, limit);
      length = depth.isConstant() ? ceilDiv(depth, parts) : limit;
    }
    for (int64_t count = 2; count <= std::min(product.segments, limit); ++count)
      if (product.segments % count == 0 &&
          provablyLessEqual(depth * count, limit))
        segments = count;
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

  SymInt depth, length, parts = 1, count;
  int64_t segments = 1;
};

class TiledEmitter {
public:
  TiledEmitter(TaskEmitter &e, const Schedule &schedule, const Target &target)
      : e(e), schedule(schedule), target(target),
        tile{{e.anchor, schedule[Schedule::group], target}},
        group(tile.arithmetic.group), product(e.anchor, group),
        lanes(target.lanes()), width(schedule[Schedule::panel]),
        passes(product, group,
               tile.arithmetic.sum.isFloat()
                   ? std::min(schedule["depth"], maxFloatPass)
                   : schedule["depth"]),
        rowBlocks(product.rows, schedule["rows"], schedule["row_block"]),
        panelBlocks(product.columns, width, schedule["panel_block"]) {}

  void emit() {
    beginTask();
    tile.columns = width;
    tile.outStep = width;
    tile.segments = passes.segments;
    tile.tableStep = rowBlocks.maxBlockRows();
    table = e.allocate(e.pointerType, product.segments * tile.tableStep);
    if (!pointAtLhs())
      stageLhs();
    if (!findRhs())
      stageRhs();

    // With one pass, each tile is finished before the next begins.
    bool keepsSums = passes.count != 1;
    int64_t panelSums = keepsSums ? rowBlocks.maxBlockRows() * width : 0;
    DeepSums deep(e, tile.arithmetic.sum,
                  std::max(panelSums * panelBlocks.maxBlockPanels(),
                           schedule["rows"] * width),
                  passes.count, lanes);
    e.loop(passes.count, [&](const SymInt &pass) {
      auto visit = [&](const SymInt &number, const Span &rows,
                       const SymInt &within, const SymInt &panel) {
        SymInt first = keepsSums ? within * panelSums + rows.first * width : 0;
        Pointer out = deep.sums + first;
        e.whenLess(passes.count - 2, pass,
                   [&] { prefetchFinish(rows, panel); });
        multiply(pass, deep.passOfTile(pass), number, rows, within, panel, out);
        deep.endPass(pass, {first, rows.size * width});
        e.whenLess(passes.count - 2, pass, [&] { finish(rows, panel, out); });
      };
      if (schedule["tile_outer"])
        return rowBlocks.forEachTile(
            e, rowBlock, [&](const SymInt &number, const Span &rows) {
              panelBlocks.forEachPanel(
                  e, panels, [&](const SymInt &within, const SymInt &panel) {
                    visit(number, rows, within, panel);
                  });
            });
      panelBlocks.forEachPanel(
          e, panels, [&](const SymInt &within, const SymInt &panel) {
            rowBlocks.forEachTile(e, rowBlock,
                                  [&](const SymInt &number, const Span &rows) {
                                    visit(number, rows, within, panel);
                                  });
          });
    });
  }

private:
  /// A thread gets consecutive tasks, so the outer axis is the one they split.
  void beginTask() {
    Shape grid{rowBlocks.blockCount(), panelBlocks.blockCount()};
    bool swap = schedule["split_columns"];
    batch = e.beginTasks(join(product.batch, grid[swap], grid[!swap]));
    Index blocks = {batch.pop_back_val(), batch.pop_back_val()};
    rowBlock = rowBlocks.block(e, blocks[!swap]);
    panels = panelBlocks.block(e, blocks[swap]);
  }

  SymInt rowAt(const SymInt &inBlock) {
    return e.assume(rowBlock.rows.first + inBlock, product.rows);
  }

  /// The step of `offset` in `symbol`, if that is the same for all tasks.
  static std::optional<SymInt> fixedStride(const SymInt &offset,
                                           const SymInt &symbol) {
    std::optional<SymInt> stride = strideOf(offset, symbol);
    return stride && innermostIndex(*stride) == 0 ? stride : std::nullopt;
  }

  void fillTable(function_ref<Value(const SymInt &inBlock, const SymInt &row,
                                    const SymInt &segment)>
                     entry) {
    e.loop(rowBlock.rows.size, [&](const SymInt &inBlock) {
      SymInt row = rowAt(inBlock);
      e.loop(product.segments, [&](const SymInt &segment) {
        e.store(entry(inBlock, row, segment),
                table + (segment * tile.tableStep + inBlock));
      });
    });
  }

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
    Pointer zeros =
        product.isPadded() ? allocateZeros(e, product.depth, lanes) : Pointer();
    fillTable([&](const SymInt &, const SymInt &row, const SymInt &segment) {
      Product::Element first = product.lhsAt(batch, row, segment, 0);
      return rowOrZeros(e, first.bounds, e.pointerTo(product.lhs, first.index),
                        zeros);
    });
    return true;
  }

  void stageLhs() {
    const Arithmetic &arithmetic = tile.arithmetic;
    int64_t wide = lanes * group;
    SymInt length = roundUp(product.depth, wide);
    Pointer copy =
        e.allocate(arithmetic.lhs, tile.tableStep * product.segments * length);
    Type scalar = scalarTypeOf(arithmetic.lhs);
    Value zero = e.constant(scalarAttribute(scalar, 0));
    tile.lhsStep = group;
    fillTable(
        [&](const SymInt &inBlock, const SymInt &row, const SymInt &segment) {
          Pointer run = copy + (inBlock * product.segments + segment) * length;
          // The padding does not depend on k, so one test decides for the whole
          // run.
          auto fill = [&](bool isInside) {
            e.vectors(
                product.depth, wide, [&](const SymInt &k, const Lanes &these) {
                  Value value = zero;
                  if (isInside)
                    value = emitFactor(
                        e,
                        e.element(product.lhs,
                                  product.lhsAt(batch, row, segment, k).index,
                                  these),
                        elementTypeOf(product.lhs));
                  e.store(scalar.isInteger() ? e.resize(value, scalar) : value,
                          run + k, these);
                });
            return Emitter::Values();
          };
          if (Value isInside =
                  e.holds(product.lhsAt(batch, row, segment, 0).bounds))
            e.branch(
                isInside, {}, [&] { return fill(true); },
                [&] { return fill(false); });
          else
            fill(true);
          e.loop(mod(-product.depth, group), [&](const SymInt &i) {
            e.store(zero, run + (product.depth + i));
          });
          return e.address(run);
        });
  }

  /// A tile reads whole panels, so the last one must not run past the buffer.
  bool findRhs() {
    SymInt k = e.probe(product.segments * passes.depth),
           member = e.probe(group), column = e.probe(width);
    Index tap = delinearize(k, {product.segments, passes.depth});
    std::optional<Access> any = findAccess(
        product.rhs,
        product.rhsAt(batch, tap[0], tap[1] * group + member,
                      e.probe(panelBlocks.panelCount()) * width + column));
    std::optional<SymInt> step =
        any ? fixedStride(any->offset, k) : std::nullopt;
    if (!step || strideOf(any->offset, column) != group ||
        (group > 1 &&
         (strideOf(any->offset, member) != 1 || *step != width * group)) ||
        !provablyInRange(any->offset, typeOf(any->input).getNumElements()))
      return false;
    // Lines that lie far apart evict each other, so many tiles pay for a copy.
    bool isPacked = provablyLessEqual(*step, width * group);
    if (!isPacked && rowBlocks.typicalBlockTiles() >= minTilesToStage)
      return false;
    tile.rhsStep = *step;
    if (isPacked && !schedule["tile_outer"])
      tile.prefetchers = rowBlocks.typicalBlockTiles();
    panelStart = [this](const SymInt &, const SymInt &panel) {
      return e.pointerTo(product.rhs,
                         product.rhsAt(batch, 0, 0, panel * width));
    };
    return true;
  }

  void stageRhs() {
    Arithmetic &arithmetic = tile.arithmetic;
    if (group == 1)
      arithmetic.rhs = arithmetic.sum;
    SymInt depth = product.segments * passes.depth;
    tile.rhsStep = width * group;
    Pointer copy = e.allocate(arithmetic.rhs, panelBlocks.maxBlockPanels() *
                                                  depth * tile.rhsStep);
    panelStart = [=, this](const SymInt &within, const SymInt &) {
      return copy + within * depth * tile.rhsStep;
    };
    Index any = coordinatesOf(shapeOf(product.rhs));
    bool transposes = group == 1 && isa<MatmulOp>(e.anchor) &&
                      !loadsAreDense(product.rhs, any, any.back()) &&
                      loadsAreDense(product.rhs, any, any.end()[-2]);
    panelBlocks.forEachPanel(
        e, panels, [&](const SymInt &within, const SymInt &panel) {
          Pointer words{e.address(panelStart(within, panel)),
                        arithmetic.groupType(), 0};
          panelBlocks.stage(
              e, panel, lanes, depth, words, transposes,
              [&](const SymInt &k, const SymInt &column, const Lanes &these) {
                return rhsGroup(
                    delinearize(k, {product.segments, passes.depth}), column,
                    these);
              });
        });
  }

  /// The group at a segment and a step, as one value in each lane.
  Value rhsGroup(const Index &tap, const SymInt &column, const Lanes &these) {
    Type element = elementTypeOf(product.rhs), scalar = scalarTypeOf(element);
    auto memberAt = [&](const SymInt &k, const Lanes &in) {
      return e.element(product.rhs, product.rhsAt(batch, tap[0], k, column),
                       in);
    };
    if (group == 1)
      return emitFactor(e, memberAt(tap[1], these), element);
    Value word;
    for (int64_t member = 0; member < group; ++member) {
      SymInt k = tap[1] * group + member;
      Value bits = e.guarded(
          Bound{k, product.depth}, these, scalar,
          [&](const Lanes &in) { return memberAt(k, in); },
          [&](const Lanes &) {
            return e.constant(scalarAttribute(scalar, 0));
          });
      word = e.combine<arith::OrIOp>(
          word, tile.arithmetic.shiftIntoGroup(e, bits, member));
    }
    return word;
  }

  Pointer rhsOf(const SymInt &pass, const SymInt &within, const SymInt &panel) {
    SymInt line =
        passes.firstSegment(pass) * passes.depth + passes.span(pass).first;
    return panelStart(within, panel) + line * tile.rhsStep;
  }

  /// What follows a part of rhs: the next panel, the block's first in the next
  /// pass, or the first of the next block.
  Pointer upcoming(const SymInt &pass, const SymInt &within,
                   const SymInt &panel) {
    SymInt stays = min(panels.size - 1 - within, 1); // 0 or 1
    SymInt returns = (1 - stays) * min(passes.count - 1 - pass, 1);
    SymInt nextPass =
        e.assume(stays * pass + returns * (pass + 1), passes.count);
    SymInt nextPanel =
        min(panel + 1 - returns * panels.size, panelBlocks.panelCount() - 1);
    return rhsOf(nextPass, 0, e.assume(nextPanel, panelBlocks.panelCount()));
  }

  void multiply(const SymInt &pass, const SymInt &passOfTile,
                const SymInt &number, const Span &rows, const SymInt &within,
                const SymInt &panel, const Pointer &out) {
    Span part = passes.span(pass);
    MicroKernelOperands operands{
        .table =
            table + (passes.firstSegment(pass) * tile.tableStep + rows.first),
        .lhsOffset = part.first * tile.lhsStep,
        .depth = part.size,
        .rhs = rhsOf(pass, within, panel),
        .out = out,
        .pass = passOfTile,
        .upcoming =
            tile.prefetchers ? upcoming(pass, within, panel) : Pointer(),
        .prefetcher = number};
    panelBlocks.withTileFor(e, panel, tile, [&](const MicroKernel &fitted) {
      rowBlocks.multiply(e, fitted, rows.size, operands);
    });
  }

  /// A tile's rows lie too far apart for the hardware's prefetcher to follow.
  void prefetchFinish(const Span &rows, const SymInt &panel) {
    if (typeOf(e.kernel).getByteSize().typical() < target.l2Bytes / 4)
      return;
    int64_t line = cacheLine / byteWidthOf(elementTypeOf(e.kernel));
    e.loop(rows.size, [&](const SymInt &i) {
      SymInt row = rowAt(rows.first + i);
      for (int64_t column = width - 1; column >= 0; column -= line)
        e.prefetchFinish(product.resultAt(
            batch, row, min(panel * width + column, product.columns - 1)));
    });
  }

  void finish(const Span &rows, const SymInt &panel, const Pointer &sums) {
    e.loop(rows.size, [&](const SymInt &i) {
      SymInt row = rowAt(rows.first + i);
      panelBlocks.forEachVector(
          e, panel, lanes,
          [&](const SymInt &column, const SymInt &offset, const Lanes &these) {
            e.finish(e.load(sums + (i * width + offset), these),
                     product.resultAt(batch, row, column), these);
          });
    });
  }

  static constexpr int64_t minTilesToStage = 4;

  TaskEmitter &e;
  const Schedule &schedule;
  const Target &target;
  MicroKernel tile;
  int64_t group;
  Product product;
  int64_t lanes, width;
  Passes passes;
  RowBlocks rowBlocks;
  PanelBlocks panelBlocks;

  // Of this task.
  Index batch;
  RowBlocks::Block rowBlock;
  Span panels;
  Pointer table;
  std::function<Pointer(const SymInt &within, const SymInt &panel)> panelStart;
};

class Tiled final : public TileGenerator {
  StringRef name() const override { return "tiled"; }

  bool accepts(const Problem &problem) const override {
    return isa_and_present<MatmulOp, ConvOp>(problem.anchor()) &&
           byteWidthOf(
               sumTypeOf(elementTypeOf(problem.anchor()->getOperand(0)))) == 4;
  }

  /// Depthwise convs have one column a group, and vectorise across groups.
  bool isPreferred(const Problem &problem) const override {
    Product product(problem.anchor());
    return !isa<ConvOp>(problem.anchor()) || product.batch[0] == 1 ||
           product.columns * product.depth != 1;
  }

  static Choice depthChoice() {
    return {"depth", {64, 128, 192, 256, 384, 512, 768, 1024, 2048}};
  }

  SmallVector<Choice> choices(const Problem &problem) const override {
    SmallVector<Choice> all{tileRowsChoice(),
                            panelChoice(problem.target),
                            depthChoice(),
                            blockChoice("row_block"),
                            blockChoice("panel_block"),
                            {"tile_outer", {0, 1}},
                            {"split_columns", {0, 1}}};
    if (Choice groups = Arithmetic::groupChoice(problem.anchor());
        groups.values.size() > 1)
      all.push_back(groups);
    return all;
  }

  SmallVector<Schedule> suggest(const Problem &problem) const override {
    constexpr int64_t bytes = sizeof(float);
    const Target &target = problem.target;
    Product product(problem.anchor());
    int64_t rows = product.rows.typical(), columns = product.columns.typical();
    int64_t group = Arithmetic::bestGroup(problem.anchor(), target);
    // A few odd channels would break the window's lines into single pixels.
    if (product.depth.typical() < 64 &&
        Product(problem.anchor(), group).segments > product.segments)
      group = 1;
    int64_t depth = std::max<int64_t>(
        product.segments * product.depth.typical() / group, 1);
    // A tile that suits many rows does nearly as well on few, but not the other
    // way round.
    constexpr int64_t manyRows = 60;
    TileShape tile = bestTileShape(
        problem, std::max(rows, std::min(product.rows.range().max, manyRows)),
        columns);

    // One pass's part of a panel takes most of L1. Its part of the block's
    // rows, and the block's sums, each take a quarter of L2.
    int64_t lineBytes =
        tile.columns * group * byteWidthOf(elementTypeOf(product.rhs));
    // A shorter pass would spend too much on reloading its sums.
    constexpr int64_t minPass = 128;
    int64_t pass = depthChoice().atMost(
        std::max(target.l1Bytes * 2 / 3 / lineBytes, minPass));
    int64_t blockRows = target.l2Bytes / 4 / (std::min(pass, depth) * bytes);
    int64_t blockColumns =
        target.l2Bytes / 4 / (std::clamp<int64_t>(rows, 1, blockRows) * bytes);
    // If all of rhs stays in L2, it is better to write whole rows of the
    // result.
    bool rhsStays =
        depth * columns * lineBytes / tile.columns <= target.l2Bytes / 2;
    Blocking blocking = balanceBlocks(
        target, tile, rows, columns,
        {blockRows / tile.rows,
         rhsStays ? INT32_MAX : blockColumns / tile.columns,
         /*splitColumns=*/!rhsStays && rows < columns},
        tasksPerThread(rows * columns * depth,
                       numElements(product.batch).typical(), target));
    // With fewer rows than typical, the columns alone must feed the threads.
    int64_t fewestRows = whereNonzero(product.rows, product.rows).range().min;
    if (rows > fewestRows && fewestRows < tile.rows * blocking.tiles &&
        tasksPerThread(tile.rows * columns * depth,
                       numElements(product.batch).typical(), target) > 0)
      blocking.panels =
          balanceBlocks(target, tile, tile.rows, columns,
                        {1, blocking.panels, /*splitColumns=*/true}, 1)
              .panels;
    Schedule schedule{"tiled",
                      {{"rows", tile.rows},
                       {Schedule::panel, tile.columns},
                       {"depth", pass},
                       {"row_block", blocking.tiles},
                       {"panel_block", blocking.panels},
                       {"tile_outer", rhsStays},
                       {"split_columns", blocking.splitColumns}}};
    if (Arithmetic::groupChoice(problem.anchor()).values.size() > 1)
      schedule.choices[Schedule::group] = group;
    return {schedule};
  }

  CostModel costModel(const Problem &problem) const override {
    Product product(problem.anchor());
    auto depth = double(product.wholeDepth().typical());
    bool isStaged =
        !findAccess(product.lhs, coordinatesOf(shapeOf(product.lhs))) ||
        byteWidthOf(elementTypeOf(product.lhs)) < 4;
    constexpr double cyclesPerPointer = 4, cyclesPerCopy = 1.5;
    ProductCost cost{.target = problem.target,
                     .batch = double(numElements(product.batch).typical()),
                     .rows = double(product.rows.typical()),
                     .segments = double(product.segments),
                     .columns = product.columns.typical(),
                     .widening = wideningCycles(problem),
                     .rowCycles = cyclesPerPointer * double(product.segments) +
                                  (isStaged ? cyclesPerCopy * depth /
                                                  double(problem.target.lanes())
                                            : 0),
                     .resultCycles = 2};
    return [cost, depth, bytes = byteWidthOf(elementTypeOf(product.rhs)),
            native = Arithmetic::bestGroup(problem.anchor(), problem.target)](
               const Schedule &schedule) mutable {
      auto group = std::max<int64_t>(schedule[Schedule::group], 1);
      cost.depth = std::max(depth / double(group), 1.0);
      cost.rhsBytes = double(bytes * group);
      Estimate estimate = cost(schedule);
      estimate.cycles *=
          group > native ? 2 * double(group) : 1; // It is emulated.
      return estimate;
    };
  }

  /// Several tasks a thread even out the threads' speeds. Tiny products are not
  /// worth splitting, and neither are those of a large batch.
  static int64_t tasksPerThread(int64_t work, int64_t batch,
                                const Target &target) {
    constexpr int64_t wanted = 4, minTaskWork = 1 << 16;
    return std::min(wanted / std::max<int64_t>(batch, 1),
                    work / (minTaskWork * target.threads));
  }

  void emit(TaskEmitter &e, const Schedule &schedule,
            const Target &target) const override {
    TiledEmitter(e, schedule, target).emit();
  }
};

} // namespace

const Generator &tiled() {
  static const Tiled generator;
  return generator;
}

} // namespace kerf::cpu
