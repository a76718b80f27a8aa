// A distinct kernel of a model, set up to run by itself.

#pragma once

#include "codegen/schedule/Generator.h"
#include "ir/Literal.h"

#include <random>

namespace kerf {

/// Uniform in [-1, 1) for floats. Integers, which may be indices, are 0 or 1.
Literal randomLiteral(Type elementType, ArrayRef<int64_t> shape,
                      std::mt19937 &random);
/// The same, at typical sizes.
Literal randomLiteral(TensorType type, std::mt19937 &random);

/// The `relativeError` that rounding explains in any one kernel of `model`.
double toleranceFor(func::FuncOp model, const Target &target);

/// A model of just one kernel, with its real weights, made-up inputs at its
/// `trialSizesFor`, and the evaluator's result for them.
class IsolatedKernel {
public:
  static Expected<IsolatedKernel> of(const Problem &problem);

  /// A copy of the model, whose kernel has `schedule`.
  OwningOpRef<ModuleOp> scheduled(const Schedule &schedule) const;
  /// The elements of all inputs, one after another.
  StringRef inputs() const { return inputBytes; }
  /// An error unless `elements` are the right results, one after another.
  Error check(StringRef elements) const;

private:
  /// Also works out the result for them.
  Error makeUpInputs(const Target &target);

  OwningOpRef<ModuleOp> module;
  std::vector<Literal> weights; // The module points into these.
  std::string inputBytes;
  std::vector<Literal> expected;
  Problem problem;
  double tolerance = 0;
};

} // namespace kerf
