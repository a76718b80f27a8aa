// A sum over a batch, for each channel, is how training gets a batch norm's
// statistics and the gradients of biases and scales. As a reduction it would be
// a pass of its own, down the columns of a large tensor. As a `kerf.tally` it
// can join the kernel that computes that tensor.

#include "passes/Rewriting.h"

namespace kerf {

#define GEN_PASS_DEF_TALLYPASS
#include "passes/Passes.h.inc"

namespace {

/// For each thread. With fewer, to add up the threads' own totals would cost as
/// much as the sum.
constexpr int64_t minRows = 32;

/// A tally is in f64 in any case.
Value beforeDoubling(Value value) {
  ValueRange operands = operandsOfMap<arith::ExtFOp>(value);
  return operands.empty() ? value : operands.front();
}

void makeTally(ReduceOp op) {
  Value source = op.getSource();
  ValueRange factors = operandsOfMap<arith::MulFOp>(source);
  bool squares = !factors.empty() && llvm::all_equal(factors);
  GraphBuilder graph(op);
  Tensor totals = graph.infer<TallyOp>(
      beforeDoubling(squares ? factors.front() : source), squares);
  replace(op, reshape(convert(totals, elementTypeOf(op)), shapeOf(op)));
}

struct TallyPass : impl::TallyPassBase<TallyPass> {
  using Base::Base;

  bool sumsManyRows(ReduceOp op) const {
    ArrayRef<SymInt> shape = shapeOf(op.getSource());
    return op.getCombiner() == Combiner::Sum && elementTypeOf(op).isFloat() &&
           shape.size() > 1 && shape.back().isConstant() && shape.back() != 1 &&
           llvm::equal(op.getAxes(), axisRange(0, std::ssize(shape) - 1)) &&
           numElements(shape.drop_back()).typical() >= minRows * threads;
  }

  void runOnOperation() override {
    WeightAnalysis weights;
    SmallVector<ReduceOp> sums = snapshot<ReduceOp>(getOperation());
    llvm::erase_if(sums, [&](ReduceOp op) {
      return !sumsManyRows(op) || weights.isConstant(op);
    });
    llvm::for_each(sums, makeTally);
    eraseDeadOperations(getOperation());
  }
};

} // namespace
} // namespace kerf
