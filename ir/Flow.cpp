#include "ir/Flow.h"

namespace kerf {

bool isLate(const SymInt &value) {
  return value.anySymbol(
      [](const Atom &symbol) { return symbol.name.starts_with(lateMark); });
}

bool isLate(TensorType type) {
  return llvm::any_of(type.getShape(),
                      [](const SymInt &extent) { return isLate(extent); });
}

std::optional<int64_t> carriedBy(func::FuncOp function) {
  auto count = function->getAttrOfType<IntegerAttr>(carriedAttribute);
  return count ? std::optional(count.getInt()) : std::nullopt;
}

//===- Late sizes as values -----------------------------------------------===//

/// The late dimensions that `op` names, and that no operand's type has.
static Shape introducedSizes(Operation *op) {
  Shape named;
  auto add = [&](ArrayRef<SymInt> formulas) {
    for (const SymInt &formula : formulas)
      if (isLate(formula))
        for (const SymInt &dimension : dimensionsIn(formula))
          if (isLate(dimension) && !llvm::is_contained(named, dimension))
            named.push_back(dimension);
  };
  auto addNamedBy = [&](Operation *any) {
    for (Type type : any->getResultTypes())
      if (auto tensor = dyn_cast<TensorType>(type))
        add(tensor.getShape());
    for (NamedAttribute attribute : any->getAttrDictionary())
      if (auto formulas = dyn_cast<SymIntsAttr>(attribute.getValue()))
        add(formulas.getValues());
  };
  for (Value operand : tensorOperands(op))
    add(shapeOf(operand));
  if (auto definer = dyn_cast<DefinesSizesOp>(op))
    add(definer.getDefines());
  size_t known = named.size();
  addNamedBy(op);
  for (Region &region : op->getRegions())
    for (Operation &inner : region.getOps())
      addNamedBy(&inner);
  return Shape(ArrayRef(named).drop_front(known));
}

/// Null unless `op` defines `dimension`.
static Value valueOf(const SymInt &dimension, Operation *op) {
  if (!op || op->getNumResults() == 0 ||
      !isa<SizeType>(op->getResults().back().getType()))
    return {};
  ArrayRef<SymInt> defines = cast<DefinesSizesOp>(op).getDefines();
  const SymInt *found = llvm::find(defines, dimension);
  return found == defines.end() ? Value()
                                : op->getResults().end()[found - defines.end()];
}

void bindLateSizes(Operation *op) {
  auto user = dyn_cast<TakesSizesOp>(op);
  if (!user)
    return;
  SmallVector<Value> values;
  // One that no operation here defines is fixed throughout the function's call.
  for (const SymInt &dimension : introducedSizes(op))
    for (Operation *earlier = op; (earlier = earlier->getPrevNode());)
      if (Value value = valueOf(dimension, earlier)) {
        values.push_back(value);
        break;
      }
  user.getLateMutable().assign(values);
}

LogicalResult verifyLateSizes(Operation *op) {
  for (const SymInt &dimension : introducedSizes(op)) {
    auto isGiven = [&](Value operand) {
      return operand == valueOf(dimension, operand.getDefiningOp());
    };
    auto defines = [&](Operation &other) { return valueOf(dimension, &other); };
    if (llvm::none_of(op->getOperands(), isGiven) &&
        llvm::any_of(*op->getBlock(), defines))
      return op->emitOpError(
          formatText("must take the value of late size {}", dimension));
  }
  return success();
}

LogicalResult verifyDefinedSizes(Operation *op) {
  ArrayRef<SymInt> defines = cast<DefinesSizesOp>(op).getDefines();
  for (const SymInt &size : defines)
    if (!size.asAtom() || !size.asAtom()->isSymbol() || !isLate(size))
      return op->emitOpError("may define only late dimensions");
  if (tensorResults(op).size() + defines.size() != op->getNumResults())
    return op->emitOpError(
        "must end its results with a size for each dimension that it defines");
  return success();
}

//===- The operations -----------------------------------------------------===//

LogicalResult SizeOp::verify() {
  if (typeOf(getSource()).getRank() != 0 ||
      !elementTypeOf(getSource()).isSignlessInteger(64))
    return emitOpError("must read an int64 scalar");
  return success();
}

LogicalResult BranchOp::verify() {
  return getCondition().size() == 1 ? success()
                                    : emitOpError("needs one condition");
}

LogicalResult LoopOp::verify() {
  if (getCount().size() == 1 && getProceeds().size() == 1 &&
      !getDefines().empty() && getCarried() <= tensorResults(*this).size())
    return success();
  return emitOpError(
      "needs one count, one condition, and a late dimension for its step");
}

} // namespace kerf
