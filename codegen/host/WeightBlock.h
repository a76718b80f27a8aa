// The one block that holds all weights of a library.

#pragma once

#include "ir/Model.h"

#include "llvm/ADT/MapVector.h"

namespace kerf {

class WeightBlock {
public:
  /// `models` have been planned. Weights that are computed alike are stored
  /// once, whichever function or model has them.
  explicit WeightBlock(ArrayRef<func::FuncOp> models);

  static constexpr StringLiteral symbol = "kerfWeights";

  /// None unless `value` is a weight that a kernel or the host reads.
  std::optional<int64_t> offsetOf(Value value) const;

  /// The distinct weights, with their offsets in ascending order.
  llvm::MapVector<Value, int64_t> stored;
  int64_t bytes = 0;

private:
  /// For each constant, the first that is computed as it is.
  DenseMap<Value, Value> firstAlike;
};

} // namespace kerf
