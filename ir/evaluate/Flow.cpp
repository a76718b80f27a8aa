// Runs functions in order, as late sizes and requirements need.

#include "ir/Flow.h"
#include "ir/Kernels.h"
#include "ir/evaluate/Evaluator.h"
#include "runtime/Random.h"

#include "llvm/ADT/TypeSwitch.h"

namespace kerf {

using Literals = std::vector<Literal>;

/// Sets those of `defines` that are extents of `types`.
static void learnSizes(DimensionSizes &sizes, ArrayRef<SymInt> defines,
                       TypeRange types, ArrayRef<Literal> values) {
  for (auto [type, value] : llvm::zip(types, values))
    for (auto [extent, size] :
         llvm::zip(cast<TensorType>(type).getShape(), value.shape()))
      if (llvm::is_contained(defines, extent))
        sizes[extent.asAtom()->name] = size;
}

Expected<Literals> Evaluator::runBranch(BranchOp op,
                                        ArrayRef<Literal> operands) {
  bool holds = resolve(op.getCondition())[0] != 0;
  func::FuncOp taken =
      functionNamed(op, holds ? op.getThen() : op.getOtherwise());
  size_t count = taken.getNumArguments();
  KERF_TRY(Literals results, call(taken, holds ? operands.take_front(count)
                                               : operands.take_back(count)));
  learnSizes(sizes, op.getDefines(), tensorResults(op).getTypes(), results);
  return results;
}

Expected<Literals> Evaluator::runLoop(LoopOp op, Literals operands) {
  func::FuncOp body = functionNamed(op, op.getBody());
  size_t carried = op.getCarried();
  std::vector<std::string> stacks(tensorResults(op).size() - carried);
  auto learn = [&] {
    learnSizes(sizes, op.getDefines().drop_front(),
               tensorResults(op).getTypes(),
               ArrayRef(operands).take_front(carried));
  };
  learn();
  int64_t count = resolve(op.getCount())[0],
          &step = sizes[op.getStep().asAtom()->name] = 0;
  for (bool proceeds = true; proceeds && step < count; ++step) {
    KERF_TRY(Literals results, call(body, operands));
    proceeds = resolve(op.getProceeds())[0] != 0;
    std::copy_n(results.begin(), carried, operands.begin());
    learn();
    for (auto [stack, slice] :
         llvm::zip(stacks, llvm::drop_begin(results, carried)))
      stack.append(slice.data(), slice.byteSize());
  }
  operands.resize(carried);
  for (auto [stack, result] :
       llvm::zip(stacks, tensorResults(op).drop_front(carried)))
    operands.push_back(Literal::borrow(elementTypeOf(result),
                                       resolve(shapeOf(result)), stack.data())
                           .copy());
  return operands;
}

Expected<Literals> Evaluator::runKernel(KernelOp op,
                                        ArrayRef<Literal> operands) const {
  Evaluator inner(sizes);
  for (auto [argument, operand] :
       llvm::zip(op.getBody()->getArguments(), operands))
    inner.bound[argument] = operand;
  return inner.evaluate(op.getYielded());
}

/// Outside its window, a part is all zero bits.
static Literal joinParts(ArrayRef<Literal> parts) {
  Literal whole(parts.back().elementType(), parts.back().shape());
  for (const Literal &part : parts)
    std::transform(part.data(), part.data() + part.byteSize(), whole.data(),
                   whole.data(), std::bit_or());
  return whole;
}

Expected<Literals> Evaluator::run(Operation *op, Literals operands) {
  return TypeSwitch<Operation *, Expected<Literals>>(op)
      .Case([&](RequireOp require) -> Expected<Literals> {
        auto sides = resolve(require.getSizes());
        if (provablyFails(require.getRelation(), sides[0], sides[1]))
          return makeError("{}", require.getMessage());
        return Literals();
      })
      .Case([&](SizeOp size) -> Expected<Literals> {
        const Atom &symbol = *size.getDefines()[0].asAtom();
        int64_t value = sizes[symbol.name] = operands[0].values<int64_t>()[0];
        if (value < symbol.sizes.min || value > symbol.sizes.max)
          return makeError("a size is {}, but must be from {} to {}", value,
                           symbol.sizes.min, symbol.sizes.max);
        return Literals();
      })
      .Case([&](DrawOp draw) {
        for (const SymInt &size : draw.getDefines())
          sizes[size.asAtom()->name] = kerfRandomBits(0, 0, draws++);
        return Literals();
      })
      .Case([](JournalOp) { return Literals(); })
      .Case([&](KernelOp kernel) { return runKernel(kernel, operands); })
      .Case([&](JoinOp) { return Literals{joinParts(operands)}; })
      .Case([&](BranchOp branch) { return runBranch(branch, operands); })
      .Case([&](LoopOp loop) { return runLoop(loop, operands); })
      .Default([&](Operation *) -> Expected<Literals> {
        KERF_TRY(Literal result, apply(cast<GraphOp>(op), std::move(operands)));
        return Literals{result};
      });
}

Expected<Literals> Evaluator::call(func::FuncOp function,
                                   ArrayRef<Literal> arguments) {
  DenseMap<Value, unsigned> usesLeft;
  SmallVector<Operation *> needed;
  for (Operation &op : llvm::reverse(function.front())) {
    if (isa<GraphOp, KernelOp, JoinOp>(op) &&
        llvm::none_of(op.getResults(),
                      [&](Value result) { return usesLeft.contains(result); }))
      continue;
    needed.push_back(&op);
    for (Value operand : tensorOperands(&op))
      ++usesLeft[operand];
  }

  DenseMap<Value, Literal> live;
  for (auto [argument, value] :
       llvm::zip_equal(function.getArguments(), arguments))
    live[argument] = value;
  for (Operation *op : llvm::reverse(needed)) {
    Literals operands;
    for (Value operand : tensorOperands(op)) {
      operands.push_back(isa<GraphOp>(op)
                             ? live[operand]
                             : live[operand].converted(elementTypeOf(operand)));
      if (--usesLeft[operand] == 0)
        live.erase(operand);
    }
    if (isa<func::ReturnOp>(op))
      return operands;
    KERF_TRY(Literals results, run(op, std::move(operands)));
    for (auto [result, value] : llvm::zip_equal(tensorResults(op), results))
      live[result] = std::move(value);
  }
  llvm_unreachable("a function returns");
}

Expected<Literals> evaluateModel(func::FuncOp model, ArrayRef<Literal> inputs) {
  Evaluator evaluator;
  for (auto [argument, input] : llvm::zip_equal(model.getArguments(), inputs))
    KERF_CHECK(within(
        formatText("input '{}'", inputName(model, argument.getArgNumber())),
        evaluator.bind(argument, input)));
  return evaluator.call(model, inputs);
}

} // namespace kerf
