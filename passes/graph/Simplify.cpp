#include "passes/Rewriting.h"

#include "mlir/IR/IRMapping.h"

#include <unordered_map>

namespace kerf {

#define GEN_PASS_DEF_SIMPLIFYPASS
#include "passes/Passes.h.inc"

namespace {

/// `x`, if `map` is `x op neutral`, or also `neutral op x` if it commutes.
template <typename Op> Value withoutNeutral(MapOp map, double neutral) {
  ValueRange operands = operandsOfMap<Op>(map);
  if (operands.empty())
    return {};
  if (knownReal(operands[1]) == neutral)
    return operands[0];
  bool commutes = Op::template hasTrait<OpTrait::IsCommutative>();
  return commutes && knownReal(operands[0]) == neutral ? operands[1] : Value();
}

Value dropNeutral(MapOp map) {
  for (Value kept : {withoutNeutral<arith::AddFOp>(map, 0),
                     withoutNeutral<arith::SubFOp>(map, 0),
                     withoutNeutral<arith::MulFOp>(map, 1),
                     withoutNeutral<arith::DivFOp>(map, 1)})
    if (kept)
      return kept;
  return {};
}

/// Whether `uniform` could be read even if it were empty along `axis` alone.
bool hasElementsWithout(Value uniform, size_t axis) {
  auto view = uniform.getDefiningOp<ViewOp>();
  if (!view)
    return true;
  Shape shape(shapeOf(view));
  shape[axis] = 1;
  return llvm::all_of_zip(sourceIndex(view, coordinatesOf(shape)),
                          shapeOf(view.getSource()), provablyInRange);
}

/// Computes `map` once along the axes that none of its operands varies on.
Value broadcastAfterwards(MapOp map) {
  Shape shape(shapeOf(map));
  for (auto [axis, extent] : llvm::enumerate(shape))
    if (extent != 0 && llvm::all_of(map.getInputs(), [&](Value input) {
          return isUniformAlong(input, int64_t(axis)) &&
                 (provablyLess(0, extent) || hasElementsWithout(input, axis));
        }))
      extent = 1;
  if (ArrayRef(shape) == shapeOf(map))
    return {};

  GraphBuilder graph(map);
  IRMapping operands;
  for (Value input : map.getInputs())
    operands.map(input, view(graph(input), shape, llvm::identity()).value());
  Operation *smaller = graph.ops.clone(*map, operands);
  smaller->getResult(0).setType(map.getType().withShape(shape));
  return broadcastTo(graph.finish(smaller), shapeOf(map)).value();
}

Value simplify(Operation *op) {
  OpBuilder builder(op);
  if (Value folded = fold(builder, op))
    return folded;
  auto map = dyn_cast<MapOp>(op);
  if (!map)
    return {};
  Value kept = dropNeutral(map);
  return kept ? kept : broadcastAfterwards(map);
}

/// Of those that differ only in the node that they name, the first will fail.
void dropRepeatedRequirements(func::FuncOp model) {
  DenseSet<std::pair<Attribute, Attribute>> seen;
  for (RequireOp op : snapshot<RequireOp>(model))
    if (!seen.insert({op.getRelationAttr(), op.getSizesAttr()}).second)
      op.erase();
}

/// Replaces each operation by an equal earlier one.
void shareEqualOperations(func::FuncOp model) {
  using Equivalence = OperationEquivalence;
  std::unordered_multimap<size_t, Operation *> seen;
  for (Operation &op : llvm::make_early_inc_range(model.front())) {
    size_t hash = Equivalence::computeHash(&op, Equivalence::directHashValue,
                                           Equivalence::ignoreHashValue,
                                           Equivalence::IgnoreLocations);
    auto candidates =
        llvm::make_second_range(llvm::make_range(seen.equal_range(hash)));
    auto equal = llvm::find_if(candidates, [&](Operation *earlier) {
      return Equivalence::isEquivalentTo(earlier, &op,
                                         Equivalence::IgnoreLocations);
    });
    if (equal == candidates.end()) {
      seen.emplace(hash, &op);
      continue;
    }
    op.replaceAllUsesWith(*equal);
    op.erase();
  }
}

struct SimplifyPass : impl::SimplifyPassBase<SimplifyPass> {
  void runOnOperation() override {
    // Operands come first, so one sweep sees them all in their final form.
    for (GraphOp op : snapshot(getOperation())) {
      Value value = op->getResult(0);
      while (Operation *producer = value.getDefiningOp()) {
        Value simpler = simplify(producer);
        if (!simpler)
          break;
        value = simpler;
      }
      if (value != op->getResult(0))
        op->getResult(0).replaceAllUsesWith(value);
    }
    eraseDeadOperations(getOperation());
    dropRepeatedRequirements(getOperation());
    shareEqualOperations(getOperation());
  }
};

} // namespace
} // namespace kerf
