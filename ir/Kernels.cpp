#include "ir/Kernels.h"

#include "ir/Flow.h"
#include "ir/State.h"

namespace kerf {
namespace {

/// What a kernel computes an element at a time, in order to yield `value`.
Value elementsBehind(Value value) {
  Operation *op = value.getDefiningOp();
  return isa_and_present<PartOp, TallyOp>(op) ? op->getOperand(0) : value;
}

/// Whether each element of an operand of `op` has its own in the result.
bool keepsElements(Operation *op) {
  return isRearrangement(op) || isa<MapOp, StretchOp>(op);
}

/// Appends the operations that lead from `from` to `to`, if some do.
bool findWay(Value from, Value to, SmallVector<Operation *> &way,
             DenseSet<Value> &seen) {
  if (from == to)
    return true;
  Operation *op = to.getDefiningOp();
  if (!op || !seen.insert(to).second || !keepsElements(op) ||
      llvm::none_of(op->getOperands(), [&](Value operand) {
        return findWay(from, operand, way, seen);
      }))
    return false;
  way.push_back(op);
  return true;
}

std::optional<SmallVector<Operation *>> findWay(Value from, Value to) {
  SmallVector<Operation *> way;
  DenseSet<Value> seen;
  return findWay(from, to, way, seen) ? std::optional(way) : std::nullopt;
}

/// Leads from `start` back to `fork`, and from there forwards to `end`.
std::optional<Route> routeThrough(Value start, Value fork, Value end) {
  auto back = findWay(fork, start), forth = back ? findWay(fork, end) : back;
  if (!forth || llvm::any_of(*back, llvm::IsaPred<StretchOp>))
    return std::nullopt;
  Route route;
  for (Operation *op : llvm::reverse(*back))
    route.push_back({op, /*isForward=*/false});
  for (Operation *op : *forth)
    route.push_back({op, /*isForward=*/true});
  return route;
}

} // namespace

Operation *KernelOp::getAnchor() {
  for (Operation &op : llvm::reverse(*getBody()))
    if (isa<AnchorOp>(op))
      return &op;
  return nullptr;
}

ConvOp innerConvOf(KernelOp kernel) {
  auto convs = kernel.getOps<ConvOp>();
  auto pool = dyn_cast_if_present<PoolOp>(kernel.getAnchor());
  return pool && !convs.empty() && findWay(*convs.begin(), pool.getSource())
             ? *convs.begin()
             : nullptr;
}

Value KernelOp::getOutside(Value inside) {
  auto argument = dyn_cast<BlockArgument>(inside);
  return argument ? getOperand(argument.getArgNumber()) : Value();
}

Value domainOf(KernelOp kernel) {
  Operation *anchor = kernel.getAnchor();
  return anchor ? anchor->getResult(0)
                : elementsBehind(kernel.getYielded().front());
}

std::optional<Route> routeTo(KernelOp kernel, unsigned number) {
  Value domain = domainOf(kernel), result = kernel.getYielded()[number],
        elements = elementsBehind(result);
  Operation *anchor = kernel.getAnchor();
  std::optional<Route> route = routeThrough(domain, domain, elements);
  if (!route && (!anchor || hasTrait<Normalizes>(anchor)))
    route = routeThrough(anchor ? anchor->getOperand(0) : domain, elements,
                         elements);
  if (!route && !anchor)
    for (Operation &op : llvm::reverse(*kernel.getBody()))
      for (Value fork : op.getOperands())
        route = route ? route : routeThrough(domain, fork, elements);
  if (route && elements != result)
    route->push_back({result.getDefiningOp(), /*isForward=*/true});
  return route;
}

Index follow(const RouteStep &step, ArrayRef<SymInt> index) {
  if (auto part = dyn_cast<PartOp>(step.op))
    return part.getResultIndex(index);
  if (isa<TallyOp>(step.op))
    return {index.back()};
  if (!step.isForward && isa<MovementOp>(step.op))
    return sourceIndex(step.op, index);
  return resultIndex(step.op, index).value_or(Index(index));
}

Index destinationOf(KernelOp kernel, unsigned number, ArrayRef<SymInt> index) {
  Index destination(index);
  Route route = *routeTo(kernel, number);
  for (const RouteStep &step : route)
    destination = follow(step, destination);
  return destination;
}

SmallVector<Operation *> producersOf(Value value) {
  llvm::SetVector<Operation *, SmallVector<Operation *>> found;
  auto add = [&](Value any) {
    if (Operation *op = any.getDefiningOp())
      found.insert(op);
  };
  add(value);
  for (size_t next = 0; next < found.size(); ++next)
    llvm::for_each(found[next]->getOperands(), add);
  SmallVector<Operation *> ops = found.takeVector();
  llvm::sort(ops,
             [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  return ops;
}

SmallVector<Value> inputsBehind(KernelOp kernel, Value inside) {
  SmallVector<Operation *> producers = producersOf(inside);
  SmallVector<Value> inputs;
  for (BlockArgument argument : kernel.getBody()->getArguments())
    if (argument == inside ||
        llvm::any_of(argument.getUsers(), [&](Operation *user) {
          return llvm::is_contained(producers, user);
        }))
      inputs.push_back(kernel.getOutside(argument));
  return inputs;
}

SmallVector<Value> tensorsOf(KernelOp kernel) {
  SmallVector<Value> tensors(kernel.getInputs());
  llvm::append_range(tensors, kernel.getResults());
  return tensors;
}

SmallVector<TensorType> typesIn(KernelOp kernel) {
  SmallVector<TensorType> types;
  for (Value input : kernel.getInputs())
    types.push_back(typeOf(input));
  for (Operation &op : kernel.getBody()->without_terminator())
    types.push_back(typeOf(op.getResult(0)));
  return types;
}

bool hasLateSize(KernelOp kernel) {
  return llvm::any_of(typesIn(kernel),
                      [](TensorType type) { return isLate(type); });
}

PartOp partOf(Value value) {
  auto kernel = value.getDefiningOp<KernelOp>();
  return kernel ? kernel.getYielded()[cast<OpResult>(value).getResultNumber()]
                      .getDefiningOp<PartOp>()
                : nullptr;
}

bool isTally(Value value) {
  auto kernel = value.getDefiningOp<KernelOp>();
  return kernel && kernel.getYielded()[cast<OpResult>(value).getResultNumber()]
                       .getDefiningOp<TallyOp>();
}

bool hasTallies(KernelOp kernel) { return !kernel.getOps<TallyOp>().empty(); }

TensorType writtenTypeOf(Value value) {
  PartOp part = partOf(value);
  return typeOf(part ? part.getSource() : value);
}

Runs runsOf(Value value) {
  SymInt size = typeOf(value).getByteSize();
  PartOp part = partOf(value);
  if (!part)
    return {0, 1, size, size};
  size_t axis = part.getAxis();
  ArrayRef<SymInt> whole = shapeOf(part);
  SymInt step = numElements(whole.drop_front(axis + 1)) *
                byteWidthOf(elementTypeOf(part));
  return {part.getStart()[0] * step, numElements(whole.take_front(axis)),
          shapeOf(part.getSource())[axis] * step, whole[axis] * step};
}

OpOperand *tiedInputOf(Value value) {
  auto writer = value.getDefiningOp<WritesMemoryOp>();
  if (!writer || !writer.getTiesAttr())
    return nullptr;
  int64_t input = writer.getTiesAttr()[cast<OpResult>(value).getResultNumber()];
  return input < 0 ? nullptr : &writer->getOpOperand(input);
}

Value firstOfTies(Value value) {
  while (OpOperand *input = tiedInputOf(value))
    value = input->get();
  return value;
}

bool updatesInPlace(func::FuncOp body, unsigned state) {
  return firstOfTies(body.front().back().getOperand(state)) ==
         body.getArgument(state);
}

StorageAttr storageOf(Value value) {
  if (auto joined = value.getDefiningOp<JoinOp>())
    return storageOf(joined.getParts().back());
  auto writer = value.getDefiningOp<WritesMemoryOp>();
  if (!writer || !writer.getStorageAttr())
    return {};
  return cast<StorageAttr>(
      writer.getStorageAttr()[cast<OpResult>(value).getResultNumber()]);
}

//===- Verifiers ----------------------------------------------------------===//

LogicalResult KernelOp::verifyRegions() {
  Block &body = *getBody();
  if (!llvm::equal(body.getArgumentTypes(), getInputs().getTypes()))
    return emitOpError("body must take the kernel's inputs");
  if (!isa<YieldOp>(body.back()) || getNumResults() == 0 ||
      !llvm::equal(getYielded().getTypes(), getResultTypes()))
    return emitOpError("body must yield the kernel's results, at least one");
  if (llvm::range_size(getOps<AnchorOp>()) > (innerConvOf(*this) ? 2U : 1U))
    return emitOpError("body has more than one anchor");
  for (Operation &op : body)
    if (isa<PartOp, TallyOp>(op) &&
        (!op.hasOneUse() || *op.user_begin() != &body.back()))
      return op.emitOpError("must be yielded, and have no other use");
  for (unsigned number : llvm::seq(getNumResults()))
    if (!routeTo(*this, number))
      return emitOpError("result ")
             << number << " must have one element for each of the loop nest's";
  return success();
}

LogicalResult JoinOp::verify() {
  SmallVector<PartOp> seen;
  bool appends = getParts().size() > 1 && isState(getParts().front());
  for (Value operand : getParts().drop_front(appends)) {
    PartOp part = partOf(operand);
    if (!part || typeOf(operand).getByteSize() != getType().getByteSize())
      return emitOpError("operands must be parts that kernels yield, of a "
                         "tensor of the result's size");
    // Only a certain overlap counts, as the extents may rely on a requirement.
    auto startsWithin = [](PartOp a, PartOp b) {
      return a.getAxis() != b.getAxis() ||
             provablyInRange(a.getStart()[0] - b.getStart()[0],
                             shapeOf(b.getSource())[b.getAxis()]);
    };
    for (PartOp other : seen)
      if (startsWithin(part, other) || startsWithin(other, part))
        return emitOpError("parts must lie along one axis, and not overlap");
    seen.push_back(part);
  }
  return success();
}

LogicalResult JournalOp::verify() {
  if (!elementTypeOf(getStarts()).isSignlessInteger(64) ||
      elementTypeOf(getBefore()) != elementTypeOf(getState()) ||
      typeOf(getStarts()).getRank() != 2 ||
      typeOf(getBefore()).getRank() != 2 ||
      shapeOf(getStarts())[0] != shapeOf(getBefore())[0])
    return emitOpError("needs an int64 start for each row of elements");
  return success();
}

LogicalResult verifyTies(Operation *op) {
  DenseI64ArrayAttr ties = cast<WritesMemoryOp>(op).getTiesAttr();
  if (!ties)
    return success();
  OperandRange inputs = tensorOperands(op);
  if (ties.size() != std::ssize(tensorResults(op)) ||
      llvm::any_of(ties.asArrayRef(),
                   [&](int64_t n) { return n >= std::ssize(inputs); }))
    return op->emitOpError("ties must name an input, or -1, for each result");
  for (Value result : tensorResults(op)) {
    OpOperand *tied = tiedInputOf(result);
    if (!tied)
      continue;
    if (typeOf(tied->get()).getByteSize() != typeOf(result).getByteSize())
      return op->emitOpError("a tied input must have the size of its result");
    for (OpOperand &use : tied->get().getUses())
      if (&use != tied && !use.getOwner()->isBeforeInBlock(op))
        return op->emitOpError("a tied input must not be read again");
  }
  return success();
}

} // namespace kerf
