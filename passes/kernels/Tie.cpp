#include "ir/State.h"
#include "passes/kernels/Editing.h"

namespace kerf {

#define GEN_PASS_DEF_TIEPASS
#include "passes/Passes.h.inc"

namespace {

/// The part of the model's state whose buffer has `value`; null if none does.
Value stateUnder(Value value) {
  value = firstOfTies(value);
  if (auto joined = value.getDefiningOp<JoinOp>())
    value = joined.getParts().front();
  return isState(value) ? value : Value();
}

/// Whether the owner of `use` may overwrite what it reads there, with `result`.
bool mayOverwrite(OpOperand &use, Value result, bool hasJournal = false) {
  Value value = use.get(), state = stateUnder(value);
  auto function = cast<func::FuncOp>(use.getOwner()->getParentOp());
  auto argument = dyn_cast<BlockArgument>(value);
  bool isOurs = state ? hasJournal
                : argument
                    ? argument.getArgNumber() < carriedBy(function).value_or(0)
                    : value.getDefiningOp<WritesMemoryOp>() && !partOf(value);
  auto isReadLastHere = [&](Value any) {
    return llvm::all_of(any.getUses(), [&](OpOperand &other) {
      return &other == &use ||
             other.getOwner()->isBeforeInBlock(use.getOwner());
    });
  };
  return isOurs && !partOf(result) &&
         typeOf(value).getByteSize() == typeOf(result).getByteSize() &&
         isLate(typeOf(value)) == isLate(typeOf(result)) &&
         isReadLastHere(value) && (!state || isReadLastHere(state));
}

void setTie(Value result, int64_t input) {
  auto writer = result.getDefiningOp<WritesMemoryOp>();
  SmallVector<int64_t> ties(tensorResults(writer).size(), -1);
  if (writer.getTiesAttr())
    llvm::copy(writer.getTiesAttr().asArrayRef(), ties.begin());
  ties[cast<OpResult>(result).getResultNumber()] = input;
  writer.setTiesAttr(*llvm::max_element(ties) < 0
                         ? nullptr
                         : DenseI64ArrayAttr::get(writer.getContext(), ties));
}

/// The input that `value` is, but for reshapes; null if it is computed.
BlockArgument inputUnder(Value value) {
  auto reshape = value.getDefiningOp<ReshapeOp>();
  return reshape ? inputUnder(reshape.getSource())
                 : dyn_cast<BlockArgument>(value);
}

void tieUpdate(KernelOp kernel) {
  Operation *anchor = kernel.getAnchor();
  BlockArgument source = hasTrait<UpdatesSource>(anchor)
                             ? inputUnder(anchor->getOperand(0))
                             : nullptr;
  if (!source ||
      !mayOverwrite(kernel->getOpOperand(source.getArgNumber()),
                    kernel.getResult(0), anchor->hasAttr(inPlaceAttribute)))
    return;
  // Updates that read the source, as in `x[i] += x[j]`, must see it unchanged.
  Value outside = kernel.getOutside(source);
  for (OpOperand &operand : anchor->getOpOperands().drop_front())
    if (llvm::is_contained(inputsBehind(kernel, operand.get()), outside))
      splitOff(operand);
  prune(kernel);
  setTie(kernel.getResult(0), source.getArgNumber());
}

void tieState(LoopOp loop) {
  for (unsigned state = 0; state < loop.getCarried(); ++state)
    if (mayOverwrite(loop->getOpOperand(state), loop.getResult(state)))
      setTie(loop.getResult(state), state);
}

/// Each part of a loop's state has its own buffers, so what was done in one
/// cannot become another.
void untieCrossings(func::FuncOp body) {
  for (unsigned state = 0; state < carriedBy(body).value_or(0); ++state) {
    Value value = body.front().back().getOperand(state);
    if (!isa<BlockArgument>(firstOfTies(value)) || updatesInPlace(body, state))
      continue;
    while (!isa<BlockArgument>(tiedInputOf(value)->get()))
      value = tiedInputOf(value)->get();
    setTie(value, -1);
  }
}

struct TiePass : impl::TiePassBase<TiePass> {
  void runOnOperation() override {
    llvm::for_each(snapshot<KernelOp>(getOperation()), tieUpdate);
    llvm::for_each(getOperation().getOps<LoopOp>(), tieState);
    untieCrossings(getOperation());
  }
};

} // namespace
} // namespace kerf
