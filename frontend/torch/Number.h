// Python's numbers, as a traced program computes them from sizes and data.

#pragma once

#include "ir/build/Builder.h"

namespace kerf::torch {

/// A real stays a ratio of sizes for as long as floating point would hold it
/// exactly. So `int(2.0 * width)` is a formula, and not a late dimension.
struct Number {
  enum class Kind : uint8_t { Truth, Integer, Real };
  struct Comparison {
    Relation relation;
    SymInt a, b;
  };

  static Number truth(SymInt holds) { return {Kind::Truth, std::move(holds)}; }
  static Number integer(SymInt value) {
    return {Kind::Integer, std::move(value)};
  }
  static Number real(GraphBuilder &graph, double value);
  static Number real(Tensor scalar);

  bool isReal() const { return kind == Kind::Real; }
  std::optional<double> constant() const;
  /// As a tensor of no axes.
  Tensor as(GraphBuilder &graph, Type type) const;

  Kind kind = Kind::Integer;
  /// The number is their ratio, unless it is `inexact`. The divisor is
  /// positive.
  SymInt value, divisor = 1;
  /// A scalar of f64.
  Tensor inexact;
  /// What a truth says, if a requirement can say that more plainly.
  std::optional<Comparison> comparison;
};

/// Applies what SymPy or Python calls `function`, such as "FloorDiv" or "//".
/// None if there is no such function of that many arguments.
std::optional<Number> apply(GraphBuilder &graph, StringRef function,
                            ArrayRef<Number> arguments);

/// Makes the library check that `truth` holds.
void require(GraphBuilder &graph, const Number &truth, StringRef purpose);

} // namespace kerf::torch
