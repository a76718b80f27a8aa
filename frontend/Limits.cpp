#include "frontend/Limits.h"

#include "ir/Constants.h"
#include "ir/Flow.h"

namespace kerf::limits {
namespace {

/// A constant that is made from a weight may be this many times that weight.
constexpr int64_t maxGrowth = 4;
/// The multiply-adds for a constant; some seconds' worth.
constexpr double maxFoldingWork = 0x1p32;
/// The symbols and functions in the formula of an extent or an index.
constexpr int64_t maxFormulaSize = 2000;

/// Takes the size of `formula` from `room`, and stops when none is left.
bool fitsIn(const SymInt &formula, int64_t &room) {
  for (const SymInt::Term &term : formula.terms()) {
    room -= std::ssize(term.factors);
    for (const AtomRef &atom : term.factors)
      if (room < 0 || !(atom->isSymbol() ||
                        (fitsIn(atom->lhs, room) && fitsIn(atom->rhs, room))))
        return false;
  }
  return true;
}

Error checkFormulas(Operation *op) {
  Shape formulas(shapeOf(op->getResult(0)));
  for (Value operand : tensorOperands(op)) // Folding made these.
    if (auto sizes = operand.getDefiningOp<SizesOp>())
      llvm::append_range(formulas, sizes.getValues());
  for (NamedAttribute attribute : op->getAttrDictionary())
    if (auto list = dyn_cast<SymIntsAttr>(attribute.getValue()))
      llvm::append_range(formulas, list.getValues());
  for (const SymInt &formula : formulas)
    if (int64_t room = maxFormulaSize; !fitsIn(formula, room))
      return makeError("the formula of a size has more than {} parts; fix its "
                       "dimensions with --dim",
                       maxFormulaSize);
  return Error::success();
}

} // namespace

Error Budget::admit(Operation *op) {
  if (--operationsLeft < 0)
    return makeError("the model comes to more than {} operations",
                     maxOperations);
  KERF_CHECK(checkFormulas(op));
  return checkFolding(op);
}

Error Budget::checkFolding(Operation *op) const {
  Value result = op->getResult(0), largest = result;
  auto elementsOf = [](Value value) {
    return typeOf(value).getNumElements().typical();
  };
  for (Value operand : tensorOperands(op))
    largest = elementsOf(operand) > elementsOf(largest) ? operand : largest;
  int64_t limit = std::max(maxComputedConstant, maxGrowth * largestWeight);
  double work = isa<AnchorOp>(op) ? double(elementsOf(result)) *
                                        double(workPerElement(op).typical())
                                  : 0;
  // What is no weight, such as a fill or a broadcast, is never held in memory.
  bool foldsToFill = isa<ViewOp, ReshapeOp, MapOp>(op) &&
                     llvm::all_of(tensorOperands(op), [](Value operand) {
                       return operand.getDefiningOp<FillOp>();
                     });
  if ((elementsOf(largest) <= limit && work <= maxFoldingWork) || foldsToFill ||
      !WeightAnalysis().isWeight(result))
    return Error::success();
  if (elementsOf(largest) > limit)
    return makeError("a constant of {} would be computed while compiling; the "
                     "limit is {} elements",
                     toString(typeOf(largest)), limit);
  return makeError("a constant would take {0:.1e} steps to compute while "
                   "compiling; the limit is {1:.1e}",
                   work, maxFoldingWork);
}

} // namespace kerf::limits
