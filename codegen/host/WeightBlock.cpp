#include "codegen/host/WeightBlock.h"

#include "codegen/emit/Emitter.h"
#include "ir/Constants.h"

#include <map>

namespace kerf {

static bool haveSameRegions(Operation *a, Operation *b) {
  return llvm::all_of_zip(a->getRegions(), b->getRegions(),
                          [](Region &x, Region &y) {
                            return OperationEquivalence::isRegionEquivalentTo(
                                &x, &y, OperationEquivalence::IgnoreLocations);
                          });
}

WeightBlock::WeightBlock(ArrayRef<func::FuncOp> models) {
  // By all that tells operations apart, but for their regions.
  std::map<SmallVector<const void *>, SmallVector<Operation *, 1>> distinct;
  auto noteConstant = [&](Operation *op) {
    SmallVector<const void *> key{
        op->getName().getAsOpaquePointer(),
        op->getAttrDictionary().getAsOpaquePointer(),
        op->getResult(0).getType().getAsOpaquePointer()};
    for (Value operand : op->getOperands())
      key.push_back(firstAlike[operand].getAsOpaquePointer());
    SmallVector<Operation *, 1> &alike = distinct[key];
    auto *found = llvm::find_if(
        alike, [&](Operation *other) { return haveSameRegions(op, other); });
    firstAlike[op->getResult(0)] =
        (found == alike.end() ? alike.emplace_back(op) : *found)->getResult(0);
  };
  auto noteReader = [&](Operation *op) {
    for (Value input : op->getOperands())
      if (Value weight = firstAlike.lookup(input);
          weight && stored.insert({weight, bytes}).second)
        bytes +=
            roundUp(typeOf(weight).getByteSize(), cacheLine).constantTerm();
  };

  WeightAnalysis analysis;
  for (func::FuncOp model : models)
    for (func::FuncOp function : functionsOf(model))
      for (Operation &op : function.front())
        if (!isa<GraphOp>(op))
          noteReader(&op);
        else if (analysis.isConstant(op.getResult(0)))
          noteConstant(&op);
}

std::optional<int64_t> WeightBlock::offsetOf(Value value) const {
  const auto *found = stored.find(firstAlike.lookup(value));
  return found == stored.end() ? std::nullopt : std::optional(found->second);
}

} // namespace kerf
