// What is known of a value before the model runs.

#pragma once

#include "ir/Literal.h"

namespace kerf {

/// The elements of a constant that is computed while compiling. A mask for
/// 8,192 tokens has half as many.
inline constexpr int64_t maxComputedConstant = 1 << 27;

/// A `kerf.fill` or a `kerf.constant` of `literal`.
Value materialize(OpBuilder &builder, Location location,
                  const Literal &literal);

/// The elements of an integer tensor, if they are known as formulas.
std::optional<Shape> knownIntegers(Value value);
/// The elements of any tensor, if they follow from constants.
std::optional<std::vector<double>> knownReals(Value value);
/// The value of every element, if `value` is a floating-point fill.
std::optional<double> knownReal(Value value);

/// Whether all elements along `axis` are known to be the same.
bool isUniformAlong(Value value, int64_t axis);

/// What the `narrow` pass has made `weight` from, or else `weight`.
Value beforeNarrowing(Value weight);

/// Whether `op`'s attributes are free of symbolic dimensions.
bool hasStaticAttributes(Operation *op);

/// Finds the values that follow from constants alone. Large ones are not folded
/// but stay in the graph, and are computed one at a time as the library is
/// written. So the compiler never holds a second copy of all the weights.
class WeightAnalysis {
public:
  /// Whether the evaluator can compute `value` with no input.
  bool isConstant(Value value) { return factsOf(value).isConstant; }
  /// Whether `value` is a constant whose elements take more bytes than those
  /// that it is made from, as dequantised ones do. Kernels compute it from
  /// those, so that no constant is widened in storage.
  bool isWidened(Value value);
  /// Whether `value` is a constant worth storing. A formula or a broadcast is
  /// cheaper for a kernel to compute than to load.
  bool isWeight(Value value);

private:
  struct Facts {
    bool isConstant = false;
    /// What each element takes, in the narrowest form that the graph has of it.
    /// 0 if it comes from formulas and broadcasts alone.
    int64_t storedBytes = 0;
  };
  Facts factsOf(Value value);
  int64_t storedBytesOf(Operation *op) const;

  DenseMap<Value, Facts> known;
};

} // namespace kerf
