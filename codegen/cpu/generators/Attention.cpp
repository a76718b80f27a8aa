// Attention. A task is a block of one head's queries:
//
//     copy the head's keys, transposed, and its values into panels
//     for each tile of queries
//       scores = queries * keys; scale, mask and exponentiate each row in place
//       outputs = scores * values; divide by each row's sum, finish and store
//
// So only one tile's scores ever exist, and they stay in the cache. If the
// attention is causal, a tile stops at the last key that any of its rows sees.
// To multiply in bf16, it rounds the exponentials to that.

#include "codegen/cpu/Blocks.h"
#include "codegen/cpu/Cost.h"
#include "codegen/cpu/DeepSums.h"
#include "codegen/cpu/Scores.h"
#include "codegen/cpu/TileChoices.h"
#include "codegen/cpu/generators/Generators.h"
#include "codegen/emit/Anchors.h"
#include "codegen/emit/ParallelLoops.h"

#include <numeric>

namespace kerf::cpu {
namespace {

template <typename T> struct AttentionChoices {
  T rows, panel, rowBlock;
  T group{1}; // If 2, it multiplies pairs of bf16.

  void forEach(auto visit) {
    visit("rows", rows);
    visit("panel", panel);
    visit("row_block", rowBlock);
    visit("group", group);
  }
};

Arithmetic attentionArithmetic(Operation *anchor, int64_t group,
                               const Target &target) {
  Builder types(anchor);
  return {group == 2 ? types.getBF16Type() : types.getF32Type(), target};
}

class AttentionEmitter {
public:
  AttentionEmitter(TaskEmitter &e, const AttentionChoices<int64_t> &settings,
                   const Target &target)
      : e(e), op(cast<AttentionOp>(e.anchor)),
        arithmetic(attentionArithmetic(op, settings.group, target)),
        group(settings.group), lanes(target.lanes()), height(settings.rows),
        width(settings.panel), queryCount(shapeOf(op).take_back(2)[0]),
        keyCount(shapeOf(op.getKey()).take_back(2)[0]),
        depth(shapeOf(op.getKey()).back()), rowLength(roundUp(keyCount, width)),
        rowBlocks(queryCount, height, settings.rowBlock),
        keyPanels(keyCount, width, 1),
        valuePanels(shapeOf(op).back(), width, 1) {}

  void emit() {
    head = e.beginTasks(join(shapeOf(op).drop_back(2), rowBlocks.blockCount()));
    RowBlocks::Block block = rowBlocks.block(e, head.pop_back_val());
    Index keyHead = op.getKeyBatch(head),
          any = coordinatesOf(shapeOf(op.getKey()));
    bool keysAreRuns = loadsAreDense(op.getKey(), any, any.end()[-2]);
    keys = stage(keyPanels, depth, !keysAreRuns,
                 [&](const SymInt &k, const SymInt &key, const Lanes &these) {
                   return e.element(op.getKey(), join(keyHead, key, k), these);
                 });
    values =
        stage(valuePanels, keyCount, false,
              [&](const SymInt &key, const SymInt &i, const Lanes &these) {
                return e.element(op.getValue(), join(keyHead, key, i), these);
              });
    queries = allocateRows(arithmetic.lhs, roundUp(depth, lanes));
    scores = allocateRows(e.f32, rowLength);
    weights = group == 1 ? scores : allocateRows(arithmetic.lhs, rowLength);
    scales = e.allocate(e.f32, height);

    rowBlocks.forEachTile(e, block, [&](const SymInt &, const Span &inBlock) {
      Span rows{block.rows.first + inBlock.first, inBlock.size};
      SymInt visible = visibleKeys(e, rows);
      computeScores(rows, visible);
      forEachRow(rows, [&](const SymInt &i, const Index &query) {
        e.store(exponentiateScores(e, scores[i], query, visible, lanes),
                scales + i);
        if (group > 1)
          fillRow(weights[i], visible,
                  [&](const SymInt &key, const Lanes &these) {
                    return e.load(scores[i] + key, these);
                  });
      });
      computeOutputs(rows, visible);
    });
  }

private:
  ScratchRows allocateRows(Type element, const SymInt &length) {
    return ScratchRows::of(e, e.allocate(element, height * length), height,
                           length);
  }

  Pointer
  stage(const PanelBlocks &panels, const SymInt &lines, bool transposes,
        function_ref<Value(const SymInt &, const SymInt &, const Lanes &)>
            element) {
    SymInt steps = ceilDiv(lines, group);
    Pointer copy =
        e.allocate(arithmetic.groupType(), panels.panelCount() * steps * width);
    e.loop(panels.panelCount(), [&](const SymInt &panel) {
      panels.stage(
          e, panel, lanes, steps, copy + panel * steps * width, transposes,
          [&](const SymInt &step, const SymInt &column, const Lanes &these) {
            return arithmetic.packGroup(e, step, lines, these,
                                        [&](const SymInt &k, const Lanes &in) {
                                          return element(k, column, in);
                                        });
          });
    });
    return copy;
  }

  /// With zeros to the end of its last group.
  void fillRow(const Pointer &row, const SymInt &length,
               function_ref<Value(const SymInt &, const Lanes &)> element) {
    e.vectors(length, lanes, [&](const SymInt &k, const Lanes &these) {
      e.store(element(k, these), row + k, these);
    });
    e.loop(mod(-length, group), [&](const SymInt &i) {
      e.store(e.zero(e.f32), row + (length + i));
    });
  }

  MicroKernel tileInto(const SymInt &outStep) const {
    return {.arithmetic = arithmetic,
            .columns = width,
            .lhsStep = group,
            .rhsStep = width * group,
            .outStep = outStep};
  }

  void forEachRow(const Span &rows,
                  function_ref<void(const SymInt &, const Index &)> body) {
    e.loop(rows.size, [&](const SymInt &i) {
      body(i, join(head, e.assume(rows.first + i, queryCount)));
    });
  }

  void computeScores(const Span &rows, const SymInt &visible) {
    forEachRow(rows, [&](const SymInt &i, const Index &query) {
      fillRow(queries[i], depth, [&](const SymInt &k, const Lanes &these) {
        return e.element(op.getQuery(), join(query, k), these);
      });
    });
    MicroKernel tile = tileInto(rowLength);
    SymInt steps = ceilDiv(depth, group);
    e.loop(ceilDiv(visible, width), [&](const SymInt &panel) {
      rowBlocks.multiply(e, tile, rows.size,
                         {.table = queries.table,
                          .depth = steps,
                          .rhs = keys + panel * steps * width,
                          .out = scores.data + panel * width});
    });
  }

  void computeOutputs(const Span &rows, const SymInt &visible) {
    MicroKernel tile = tileInto(width);
    SymInt steps = ceilDiv(visible, group), allSteps = ceilDiv(keyCount, group);
    // With no keys there is still a pass, which makes the zeros.
    SymInt passes = max(ceilDiv(steps, maxFloatPass), 1);
    DeepSums deep(e, e.f32, height * width, passes, lanes);
    const Pointer &sums = deep.sums;
    e.loop(valuePanels.panelCount(), [&](const SymInt &panel) {
      e.loop(passes, [&](const SymInt &pass) {
        SymInt first = pass * maxFloatPass;
        valuePanels.withTileFor(e, panel, tile, [&](const MicroKernel &fitted) {
          rowBlocks.multiply(
              e, fitted, rows.size,
              {.table = weights.table,
               .lhsOffset = first * group,
               .depth = min(steps - first, maxFloatPass),
               .rhs = values + (panel * allSteps + first) * width,
               .out = sums,
               .pass = deep.passOfTile(pass)});
        });
        deep.endPass(pass, {0, rows.size * width});
      });
      forEachRow(rows, [&](const SymInt &i, const Index &query) {
        Real scale(e, e.load(scales + i));
        valuePanels.forEachVector(
            e, panel, lanes,
            [&](const SymInt &column, const SymInt &offset,
                const Lanes &these) {
              e.finish(scale * e.load(sums + (i * width + offset), these),
                       join(query, column), these);
            });
      });
    });
  }

  TaskEmitter &e;
  AttentionOp op;
  Arithmetic arithmetic;
  int64_t group, lanes, height, width;
  SymInt queryCount, keyCount, depth, rowLength;
  RowBlocks rowBlocks;
  PanelBlocks keyPanels, valuePanels;

  // Of this task.
  Index head;
  Pointer keys, values, scales;
  ScratchRows queries, scores;
  ScratchRows weights; // The exponentials as tiles read them.
};

class Attention final : public TileGenerator<AttentionChoices> {
public:
  StringRef name() const override { return "attention"; }

  bool accepts(const Problem &problem) const override {
    auto op = dyn_cast_if_present<AttentionOp>(problem.anchor());
    return op && scalarTypeOf(elementTypeOf(op)).isF32();
  }

  Arithmetic arithmeticOf(const Problem &problem,
                          const Settings &settings) const override {
    return attentionArithmetic(problem.anchor(), settings.group,
                               problem.target);
  }

  static bool multipliesBFloats(const Problem &problem) {
    return llvm::all_of(factorsOf(problem.anchor()), [](Value factor) {
      return elementTypeOf(factor).isBF16();
    });
  }

  Space choices(const Problem &problem) const override {
    return {tileRowsChoice(), panelChoice(problem), blockChoice(),
            multipliesBFloats(problem) ? Choice{1, 2} : Choice()};
  }

  SmallVector<Settings> suggest(const Problem &problem) const override {
    ArrayRef<SymInt> shape = shapeOf(problem.anchor()->getResult(0));
    int64_t queries = shape.take_back(2)[0].typical();
    bool takesPairs = multipliesBFloats(problem) &&
                      findInstruction(Factors::BFloats, 2, problem.target);
    int64_t group = takesPairs ? 2 : 1;
    // The number of keys may be symbolic, and then the last panel is no
    // narrower.
    TileShape tile =
        bestTileShape(problem, arithmeticOf(problem, {.group = group}), queries,
                      shape.back().typical(),
                      /*trimsLastPanel=*/false);
    // Each task copies the keys and values, so a head is split only to feed
    // threads.
    int64_t heads =
        std::max<int64_t>(numElements(shape.drop_back(2)).typical(), 1);
    int64_t tiles = llvm::divideCeilSigned(queries, tile.rows);
    constexpr int64_t plenty = 6; // Tasks a thread, for one more not to matter.
    int64_t threads = problem.target.threads;
    int64_t splits = std::min(threads / std::gcd(threads, heads),
                              llvm::divideCeilSigned(plenty * threads, heads));
    int64_t block =
        blockChoice().atLeast(llvm::divideCeilSigned(tiles, splits));
    return {{.rows = tile.rows,
             .panel = tile.columns,
             .rowBlock = block,
             .group = group}};
  }

  /// As the product with the values, which has as many steps as both.
  Model costModel(const Problem &problem) const override {
    auto op = cast<AttentionOp>(problem.anchor());
    ArrayRef<SymInt> shape = shapeOf(op);
    ProductCost cost{
        .target = problem.target,
        .batch = double(numElements(shape.drop_back(2)).typical()),
        .rows = double(shape.take_back(2)[0].typical()),
        .depth = 2 * double(shapeOf(op.getKey()).take_back(2)[0].typical()),
        .columns = shape.back().typical()};
    return [=, this](const Settings &settings) mutable {
      cost.stepCost =
          arithmeticOf(problem, settings).stepCost() / double(settings.group);
      Estimate estimate = cost({.rows = settings.rows,
                                .panel = settings.panel,
                                .rowBlock = settings.rowBlock});
      estimate.algorithm = settings.group;
      estimate.form.push_back(double(settings.group));
      return estimate;
    };
  }

  void emit(TaskEmitter &e, const Settings &settings,
            const Target &target) const override {
    AttentionEmitter(e, settings, target).emit();
  }
};

} // namespace

const Generator &attention() { return generatorOf<Attention>(); }

} // namespace kerf::cpu
