// The gradients of an attention. A task is one head:
//
//     copy its keys and values into panels
//     for each block of queries
//       weights = softmax(queries * keys' + bias), worked out again
//       terms = gradients * values'
//       turn each row of those into the scores' gradient, and drop out weights
//       finish and store the queries' gradient, terms * keys
//       add terms' * queries to the keys', and weights' * gradients to the
//       values'
//     finish and store those two
//
// So only one block's scores ever exist. If the attention is causal, a block
// stops at the last key that any of its rows sees.

#include "codegen/cpu/Blocks.h"
#include "codegen/cpu/DeepSums.h"
#include "codegen/cpu/TileChoices.h"
#include "codegen/cpu/generators/Generators.h"
#include "codegen/emit/Anchors.h"

namespace kerf::cpu {
namespace {

template <typename T> struct AttentionGradientChoices {
  T rows, panel; // Of a tile.
  T rowBlock;    // The tiles of a block of queries.

  void forEach(auto visit) {
    visit("rows", rows);
    visit("panel", panel);
    visit("row_block", rowBlock);
  }
};

class AttentionGradientEmitter {
public:
  AttentionGradientEmitter(TaskEmitter &e,
                           const AttentionGradientChoices<int64_t> &settings,
                           const Target &target)
      : e(e), op(cast<AttentionGradientOp>(e.anchor)),
        arithmetic(e.f32, target), lanes(target.lanes()), height(settings.rows),
        width(settings.panel), block(height * settings.rowBlock),
        queryCount(op.getQueryCount()), keyCount(op.getKeyCount()),
        depth(shapeOf(op).back()), paddedDepth(roundUp(depth, width)),
        // Whole tiles of keys, in an odd number of cache lines.
        rowLength(roundUp(roundUp(keyCount + height, width), 32) + 16),
        keyPanels(keyCount, width, 1), depthPanels(depth, width, 1) {}

  void emit() {
    head = e.beginTasks(shapeOf(op).drop_back(2));
    keysTransposed = stage(op.getKey(), /*transposes=*/true);
    valuesTransposed = stage(op.getValue(), /*transposes=*/true);
    keys = stage(op.getKey(), /*transposes=*/false);
    queries = allocateRows(block, paddedDepth);
    gradients = allocateRows(block, paddedDepth);
    weights = allocateRows(block, rowLength);
    terms = allocateRows(block, rowLength);
    columns = e.allocate(e.pointerType, height);
    SymInt sumsSize = roundUp(keyCount, height) * paddedDepth;
    Pointer ofKeys = allocateZeros(e, sumsSize, lanes),
            ofValues = allocateZeros(e, sumsSize, lanes);

    e.loop(ceilDiv(queryCount, block), [&](const SymInt &number) {
      Span rows{number * block,
                e.assume(min(queryCount - number * block, block), block + 1)};
      SymInt visible =
          op.getCausal()
              ? e.assume(min(rows.first + block, keyCount), keyCount + 1)
              : keyCount;
      copyRows(op.getQuery(), rows, queries);
      copyRows(op.getGradient(), rows, gradients);
      multiplyByTransposed(queries, keysTransposed, weights, rows, visible);
      multiplyByTransposed(gradients, valuesTransposed, terms, rows, visible);
      e.loop(rows.size, [&](const SymInt &i) {
        differentiate(i, e.assume(rows.first + i, queryCount), visible);
      });
      finishQueries(rows, visible);
      addTransposed(terms, queries, ofKeys, rows, visible);
      addTransposed(weights, gradients, ofValues, rows, visible);
    });
    finishKeys(ofKeys, queryCount);
    finishKeys(ofValues, queryCount + keyCount);
  }

private:
  /// Of zeros, as all tiles are whole, and so read beyond what is copied.
  ScratchRows allocateRows(int64_t count, const SymInt &length) {
    return ScratchRows::of(e, allocateZeros(e, count * length, lanes), count,
                           length);
  }

  /// In panels of the keys if it `transposes`, and else of the depth.
  Pointer stage(Value tensor, bool transposes) {
    const PanelBlocks &panels = transposes ? keyPanels : depthPanels;
    SymInt lines = transposes ? depth : keyCount;
    Pointer copy = e.allocate(e.f32, panels.panelCount() * lines * width);
    e.loop(panels.panelCount(), [&](const SymInt &panel) {
      panels.stage(
          e, panel, lanes, lines, copy + panel * lines * width, transposes,
          [&](const SymInt &line, const SymInt &column, const Lanes &these) {
            return e.element(tensor,
                             transposes ? join(head, column, line)
                                        : join(head, line, column),
                             these);
          });
    });
    return copy;
  }

  void copyRows(Value tensor, const Span &rows, const ScratchRows &to) {
    e.loop(rows.size, [&](const SymInt &i) {
      SymInt query = e.assume(rows.first + i, queryCount);
      e.vectors(depth, lanes, [&](const SymInt &k, const Lanes &these) {
        e.store(e.element(tensor, join(head, query, k), these), to[i] + k,
                these);
      });
    });
  }

  void multiply(MicroKernel tile, const MicroKernelOperands &operands) {
    tile.columns = width;
    emitMultiply(e, tile, height, height, operands);
  }

  void multiplyByTransposed(const ScratchRows &lhs, const Pointer &panels,
                            const ScratchRows &out, const Span &rows,
                            const SymInt &visible) {
    e.loops({ceilDiv(visible, width), ceilDiv(rows.size, height)},
            [&](const Index &i) {
              multiply({.arithmetic = arithmetic,
                        .rhsStep = width,
                        .outStep = rowLength},
                       {.table = lhs.table + i[1] * height,
                        .depth = depth,
                        .rhs = panels + i[0] * depth * width,
                        .out = out[i[1] * height] + i[0] * width});
            });
  }

  /// From the products in row `i`, to the weights after dropout and the
  /// gradient of the scores.
  void differentiate(const SymInt &i, const SymInt &query,
                     const SymInt &visible) {
    using OfKey = function_ref<Value(const SymInt &, const Lanes &)>;
    auto rewrite = [&](const ScratchRows &rows, Combiner combiner, OfKey to) {
      Value totals =
          emitRowReduction(e, combiner, e.f32, visible, lanes,
                           [&](const SymInt &key, const Lanes &these) {
                             Value value = to(key, these);
                             e.store(value, rows[i] + key, these);
                             return value;
                           });
      return Real(e, emitCombineLanes(e, combiner, e.f32, totals));
    };
    auto at = [&](const ScratchRows &rows, const SymInt &key,
                  const Lanes &these) {
      return Real(e, e.load(rows[i] + key, these));
    };
    Real largest = unlessAllMasked(rewrite(
        weights, Combiner::Max,
        [&](const SymInt &key, const Lanes &these) -> Value {
          Real score = at(weights, key, these) +
                       e.element(op.getBias(), join(head, query, key), these);
          Value isSeen =
              op.getCausal() ? e.holds(Bound{key, query + 1}, these) : Value();
          return isSeen ? emitSelect(e, isSeen, score,
                                     e.constantLike(score, -INFINITY))
                        : score;
        }));
    Real scale =
        atLeastOne(rewrite(weights, Combiner::Sum,
                           [&](const SymInt &key, const Lanes &these) {
                             return (at(weights, key, these) - largest).exp();
                           }))
            .reciprocal();
    // The mask is computed once, and kept for the last pass.
    Pointer survivors = e.allocate(e.f32, keyCount);
    Real total = rewrite(
        terms, Combiner::Sum, [&](const SymInt &key, const Lanes &these) {
          Real survivor =
              at(weights, key, these) * scale *
              e.element(op.getKept(), join(head, query, key), these);
          e.store(survivor, survivors + key, these);
          return survivor * at(terms, key, these);
        });
    Real share = total * scale;
    e.vectors(visible, lanes, [&](const SymInt &key, const Lanes &these) {
      e.store(at(terms, key, these) - at(weights, key, these) * share,
              terms[i] + key, these);
      e.store(e.load(survivors + key, these), weights[i] + key, these);
    });
  }

  void finishQueries(const Span &rows, const SymInt &visible) {
    // With no keys there is still a pass, which makes the zeros.
    SymInt passes = max(ceilDiv(visible, maxFloatPass), 1);
    DeepSums deep(e, e.f32, height * width, passes, lanes);
    e.loops(
        {depthPanels.panelCount(), ceilDiv(rows.size, height)},
        [&](const Index &i) {
          SymInt firstRow = i[1] * height;
          e.loop(passes, [&](const SymInt &pass) {
            SymInt first = pass * maxFloatPass;
            multiply(
                {.arithmetic = arithmetic, .rhsStep = width, .outStep = width},
                {.table = terms.table + firstRow,
                 .lhsOffset = first,
                 .depth = min(visible - first, maxFloatPass),
                 .rhs = keys + (i[0] * keyCount + first) * width,
                 .out = deep.sums,
                 .pass = deep.passOfTile(pass)});
            deep.endPass(pass, {0, height * width});
          });
          e.loop(min(rows.size - firstRow, height), [&](const SymInt &row) {
            SymInt query = e.assume(rows.first + firstRow + row, queryCount);
            depthPanels.forEachVector(
                e, i[0], lanes,
                [&](const SymInt &k, const SymInt &offset, const Lanes &these) {
                  e.finish(e.load(deep.sums + (row * width + offset), these),
                           join(head, query, k), these);
                });
          });
        });
  }

  /// sums += lhs' * rhs
  void addTransposed(const ScratchRows &lhs, const ScratchRows &rhs,
                     const Pointer &sums, const Span &rows,
                     const SymInt &visible) {
    e.loop(ceilDiv(visible, height), [&](const SymInt &tile) {
      for (int64_t key = 0; key < height; ++key)
        e.store(e.address(lhs.data + (tile * height + key)), columns + key);
      e.loop(depthPanels.panelCount(), [&](const SymInt &panel) {
        multiply({.arithmetic = arithmetic,
                  .lhsStep = rowLength,
                  .rhsStep = paddedDepth,
                  .outStep = paddedDepth},
                 {.table = columns,
                  .depth = rows.size,
                  .rhs = rhs.data + panel * width,
                  .out = sums + (tile * height * paddedDepth + panel * width),
                  .pass = 1});
      });
    });
  }

  void finishKeys(const Pointer &sums, const SymInt &firstRow) {
    e.loop(keyCount, [&](const SymInt &key) {
      e.vectors(depth, lanes, [&](const SymInt &k, const Lanes &these) {
        e.finish(e.load(sums + (key * paddedDepth + k), these),
                 join(head, firstRow + key, k), these);
      });
    });
  }

  TaskEmitter &e;
  AttentionGradientOp op;
  Arithmetic arithmetic;
  int64_t lanes, height, width, block;
  SymInt queryCount, keyCount, depth, paddedDepth, rowLength;
  PanelBlocks keyPanels, depthPanels;

  // Of this task.
  Index head;
  Pointer keysTransposed, valuesTransposed, keys;
  ScratchRows queries, gradients, weights, terms;
  Pointer columns; // The table of a transposed tile.
};

class AttentionGradient final : public TileGenerator<AttentionGradientChoices> {
public:
  StringRef name() const override { return "attention_gradient"; }

  bool accepts(const Problem &problem) const override {
    auto op = dyn_cast_if_present<AttentionGradientOp>(problem.anchor());
    return op && !elementTypeOf(op).isF64();
  }

  Arithmetic arithmeticOf(const Problem &problem,
                          const Settings &) const override {
    return {Builder(problem.anchor()).getF32Type(), problem.target};
  }

  Space choices(const Problem &problem) const override {
    return {tileRowsChoice(), panelChoice(problem), {1, 2, 4, 6, 8, 11, 16}};
  }

  SmallVector<Settings> suggest(const Problem &problem) const override {
    // The depth of the products that add to the keys' and the values'
    // gradients.
    constexpr int64_t blockRows = 66;
    auto op = cast<AttentionGradientOp>(problem.anchor());
    int64_t queries = std::min(op.getQueryCount().typical(), blockRows);
    TileShape tile =
        bestTileShape(problem, arithmeticOf(problem, {}), blockRows,
                      shapeOf(op).back().typical(), /*trimsLastPanel=*/false);
    return {{tile.rows, tile.columns,
             choices(problem).rowBlock.atLeast(
                 llvm::divideCeilSigned(queries, tile.rows))}};
  }

  void emit(TaskEmitter &e, const Settings &settings,
            const Target &target) const override {
    AttentionGradientEmitter(e, settings, target).emit();
  }
};

} // namespace

const Generator &attentionGradient() {
  return generatorOf<AttentionGradient>();
}

} // namespace kerf::cpu
