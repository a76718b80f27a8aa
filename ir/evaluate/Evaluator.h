// The naive evaluator, which gives each operation its meaning. It folds
// constants, prepares weights, and is the oracle for passes and generated code.

#pragma once

#include "ir/Literal.h"

#include "llvm/ADT/DenseMap.h"

#include <map>

namespace kerf {

/// The size of each symbolic dimension, by name.
using DimensionSizes = std::map<std::string, int64_t>;

/// `value` with the dimensions that `sizes` names made constant.
SymInt bindDimensions(const SymInt &value, const DimensionSizes &sizes);

/// Evaluates values on demand. Sums are taken in double precision, and
/// narrow floats stay in f32 until they are the result.
class Evaluator {
public:
  explicit Evaluator(DimensionSizes sizes = {}) : sizes(std::move(sizes)) {}

  /// Gives `value` its elements, and learns dimensions from their shape.
  Error bind(Value value, Literal literal);
  /// Computes `values`. Only what was bound stays in memory afterwards.
  Expected<std::vector<Literal>> evaluate(ValueRange values);
  Expected<Literal> evaluate(Value value);

  /// Runs all of a function, and checks its requirements.
  Expected<std::vector<Literal>> call(func::FuncOp function,
                                      ArrayRef<Literal> arguments);

  /// The extents of `shape`, all of whose dimensions must be known.
  SmallVector<int64_t, 4> resolve(ArrayRef<SymInt> shape) const;
  /// Visits the `runsOf` a kernel's result, with their offsets in its buffer,
  /// and in a dense copy of what is written.
  void
  forEachRun(Value value,
             function_ref<void(int64_t inBuffer, int64_t inCopy, int64_t bytes)>
                 body) const;
  /// That copy, given the whole `buffer`.
  Literal writtenPartOf(Value value, const char *buffer) const;
  const DimensionSizes &dimensions() const { return sizes; }

private:
  Expected<Literal> apply(GraphOp op, std::vector<Literal> operands) const;
  Expected<std::vector<Literal>> runKernel(KernelOp op,
                                           ArrayRef<Literal> operands) const;
  Expected<std::vector<Literal>> run(Operation *op,
                                     std::vector<Literal> operands);
  Expected<std::vector<Literal>> runBranch(BranchOp op,
                                           ArrayRef<Literal> operands);
  Expected<std::vector<Literal>> runLoop(LoopOp op,
                                         std::vector<Literal> operands);

  DimensionSizes sizes;
  DenseMap<Value, Literal> bound;
  /// Its random numbers are those of a library's first run with the seed 0.
  uint64_t draws = 0;
};

/// Runs a whole model, and checks its requirements.
Expected<std::vector<Literal>> evaluateModel(func::FuncOp model,
                                             ArrayRef<Literal> inputs);

/// Applies the scalar `body` to corresponding elements of `operands`.
Expected<Literal> evaluateBody(Block &body, ArrayRef<Literal> operands,
                               Type resultType, ArrayRef<int64_t> shape);

/// Evaluates an anchor, whose window has the padding `before`.
Expected<Literal> evaluateAnchor(Operation *op, ArrayRef<Literal> operands,
                                 ArrayRef<int64_t> shape,
                                 ArrayRef<int64_t> before);

Literal withAxisFirst(const Literal &source, int64_t axis);

/// Counts a negative `index` from the end, unless all count from the front.
/// Refuses one that is out of range.
Error resolveIndex(int64_t &index, int64_t extent, bool isFromFront = false);

/// Calls `body` with each index of `shape`, in row-major order.
void forEachIndex(ArrayRef<int64_t> shape,
                  function_ref<void(ArrayRef<int64_t>)> body);

} // namespace kerf
