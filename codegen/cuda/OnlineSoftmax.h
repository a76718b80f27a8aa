// Attention's softmax, for a warp's 16 queries, as keys stream past them. A row
// keeps its largest score so far, the sum of its weights and its weighted
// values; when the largest grows, the other two are scaled down to match.

#pragma once

#include "codegen/cuda/WarpProduct.h"

namespace kerf::cuda {

/// The attention's result, given a row's weighted values and its total weight.
Value weightedMean(KernelEmitter &e, Value mixed, Real total);

/// The steps over the keys that some queries take.
struct KeySteps {
  /// `queries` may overhang the last one.
  KeySteps(AttentionOp op, const Span &queries, int64_t stepKeys);
  /// All of them see all keys of the first `whole` steps, and none of them sees
  /// any after `all`.
  SymInt whole, all;
};

class OnlineSoftmax {
public:
  using Values = Emitter::Values;
  /// Of one thread.
  static constexpr size_t rowCount = 2;

  /// How a row's weights are added up. With the first two, each thread has the
  /// total of its own columns.
  enum class Totals : uint8_t { InF32, InF64, ByTensorCores };

  /// For each row.
  struct State {
    explicit State(ValueRange all);
    Values flatten() const;
    Values mixed, largest, totals;
  };
  /// Some keys, and what the scores need beside the products.
  struct Step {
    SymInt first;
    bool isWhole;
    /// For each row, each of the attention's extras.
    SmallVector<Values, rowCount> extras;
  };

  /// `scoring` says where a thread's scores are, from `firstQuery` on. The
  /// weighted values are f64 if the totals are.
  OnlineSoftmax(BlockEmitter &e, const WarpProduct &scoring, Index batch,
                const SymInt &firstQuery, Totals totals);

  /// Calls `absorb` for each step. The whole ones have a loop of their own,
  /// which has no edges to see to.
  State
  sweep(const KeySteps &steps, Values zeros,
        function_ref<void(const SymInt &step, bool isWhole, State &)> absorb);
  /// Its loads can go on while the products are computed.
  Step load(const SymInt &firstKey, bool isWhole);
  /// Turns `products` into weights, and leaves `state` ready for their values
  /// to be added.
  Values weigh(const Step &step, Values products, State &state);
  Values finish(State state);

private:
  Real real(double value);
  /// `value`, in the type that the state's sums have.
  Real stored(Value value);
  Value overRow(Combiner combiner, Value value);
  Value scoresOf(const Step &step, size_t row, Value products);
  /// exp(x - largest), for each of `all`.
  Values exponentials(ValueRange all, Real largest);

  BlockEmitter &e;
  AttentionOp op;
  const WarpProduct &scoring;
  Index batch;
  SymInt keys;
  /// Of each row; or the last, beyond that.
  Index queries;
  Totals totals;
};

} // namespace kerf::cuda
