#include "ir/State.h"

namespace kerf {

SmallVector<StatePart> stateOf(func::FuncOp model) {
  SmallVector<StatePart> parts;
  for (unsigned input : llvm::seq(model.getNumArguments())) {
    auto output = model.getArgAttrOfType<IntegerAttr>(input, stateAttribute);
    if (!output)
      continue;
    StatePart &part = parts.emplace_back(input, unsigned(output.getInt()));
    if (auto axis =
            model.getArgAttrOfType<IntegerAttr>(input, heldAxisAttribute))
      part.heldAxis = axis.getInt();
    part.isReplaced = bool(model.getArgAttr(input, replacedAttribute));
    if (auto start = model.getArgAttrOfType<SymIntsAttr>(input, startAttribute))
      part.start = Shape(start.getValues());
    part.initial =
        model.getArgAttrOfType<ElementsAttr>(input, initialAttribute);
  }
  return parts;
}

bool isState(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  auto function =
      argument ? dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp())
               : nullptr;
  return function &&
         function.getArgAttr(argument.getArgNumber(), stateAttribute);
}

/// What `value` is a reshape of, or else `value`.
static Value beforeReshape(Value value) {
  auto reshape = value.getDefiningOp<ReshapeOp>();
  return reshape ? reshape.getSource() : value;
}

/// What `value` is a transpose of, or else `value`; and the source axis of each
/// of its own.
static std::pair<Value, Axes> beforeTranspose(Value value) {
  auto view = value.getDefiningOp<ViewOp>();
  if (std::optional<Axes> order = view ? view.getPermutation() : std::nullopt)
    return {view.getSource(), *order};
  return {value, axisRange(0, typeOf(value).getRank())};
}

std::optional<SmallChange> asSmallChange(Value value) {
  if (auto scatter = beforeReshape(value).getDefiningOp<ScatterOp>()) {
    Value source = scatter.getResult() == value
                       ? scatter.getSource()
                       : beforeReshape(scatter.getSource());
    if (source.getType() == value.getType())
      return SmallChange{scatter, source};
  }
  auto [joined, back] = beforeTranspose(value);
  auto concat = joined.getDefiningOp<ConcatOp>();
  if (!concat)
    return std::nullopt;
  if (joined == value)
    return SmallChange{concat, concat.getParts().front()};
  auto [source, forth] = beforeTranspose(concat.getParts().front());
  for (auto [axis, inConcat] : llvm::enumerate(back))
    if (forth[inConcat] != int64_t(axis))
      return std::nullopt;
  return SmallChange{concat, source};
}

Value beforeSmallChanges(Value value) {
  while (std::optional<SmallChange> change = asSmallChange(value))
    value = change->source;
  return value;
}

BlockArgument BranchSide::argumentFor(Value value) const {
  for (auto [number, input] : llvm::enumerate(OperandRange(inputs)))
    if (input == value)
      return func::FuncOp(function).getArgument(number);
  return {};
}

OpOperand &BranchSide::result(unsigned number) const {
  return func::FuncOp(function).front().back().getOpOperand(number);
}

std::array<BranchSide, 2> sidesOf(BranchOp branch) {
  func::FuncOp first = functionNamed(branch, branch.getThen()),
               second = functionNamed(branch, branch.getOtherwise());
  unsigned count = first.getNumArguments();
  return {{{first, branch.getInputsMutable().slice(0, count)},
           {second,
            branch.getInputsMutable().slice(count, second.getNumArguments())}}};
}

} // namespace kerf
