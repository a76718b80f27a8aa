#include "codegen/emit/KernelEmitter.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

namespace kerf {

std::optional<Access> findAccess(Value tensor, ArrayRef<SymInt> index) {
  if (auto input = dyn_cast<BlockArgument>(tensor))
    return Access{input, linearize(index, shapeOf(input))};
  Operation *op = tensor.getDefiningOp();
  if (!isa<ViewOp, ReshapeOp, StretchOp>(op))
    return std::nullopt;
  // Spares splitting an index that would only be joined again.
  if (auto input = dyn_cast<BlockArgument>(op->getOperand(0));
      input && isa<ReshapeOp>(op))
    return Access{input, linearize(index, shapeOf(tensor))};
  return findAccess(op->getOperand(0), sourceIndex(op, index));
}

Index destinationOf(KernelOp kernel, ArrayRef<SymInt> index) {
  // Fusion made sure that all ways from the anchor agree, so any will do.
  Index destination(index);
  Operation *op = kernel.getAnchor();
  while (op && !isa<YieldOp>(op = *op->user_begin()))
    destination = resultIndex(op, destination).value_or(destination);
  return destination;
}

SmallVector<Value> tensorsOf(KernelOp kernel) {
  SmallVector<Value> tensors(kernel.getInputs());
  tensors.push_back(kernel);
  return tensors;
}

bool KernelEmitter::assumes(const Bound &bound) {
  if (provablyInRange(bound.index, bound.extent))
    return true;
  if (kernel->hasAttr(generalAttribute) ||
      provablyLessEqual(bound.extent, bound.index))
    return false;
  launch.assumptions.push_back(bound);
  return true;
}

void KernelEmitter::assumeNoRepeats() {
  if (kernel->hasAttr(generalAttribute))
    return;
  for (StretchOp stretch : kernel.getOps<StretchOp>())
    for (const SymInt &repeats : repeatsOf(stretch))
      if (repeats != 1)
        launch.assumptions.push_back({repeats - 1, 1});
}

Index KernelEmitter::taskCoordinates(ArrayRef<SymInt> grid, Value task) {
  launch.tasks = numElements(grid);
  Index point = delinearize(bind(task, launch.tasks), grid);
  for (auto [coordinate, extent] : llvm::zip(point, grid))
    coordinate = assume(coordinate, extent);
  return point;
}

Pointer KernelEmitter::pointerTo(const Access &access) {
  return buffers[access.input.getArgNumber()] + access.offset;
}

Pointer KernelEmitter::pointerTo(Value tensor, const Index &index) {
  std::optional<Access> access = findAccess(tensor, index);
  assert(access && "the tensor is computed, not stored");
  return pointerTo(*access);
}

Value KernelEmitter::element(Value tensor, const Index &index,
                             const Lanes &lanes) {
  llvm::SaveAndRestore outer(computed, {});
  return compute(tensor, index, lanes);
}

void KernelEmitter::finish(Value value, const Index &index,
                           const Lanes &lanes) {
  llvm::SaveAndRestore bound(anchorValue, value);
  finishFrom(anchor, index, lanes);
}

void KernelEmitter::finishFrom(Operation *op, const Index &index,
                               const Lanes &lanes) {
  op = op ? *op->user_begin() : nullptr;
  if (!op || isa<YieldOp>(op))
    return storeResult(element(kernel.getYielded(), index, lanes), index,
                       lanes);
  auto stretch = dyn_cast<StretchOp>(op);
  if (!stretch || !kernel->hasAttr(generalAttribute))
    return finishFrom(op, resultIndex(op, index).value_or(index), lanes);
  loops(repeatsOf(stretch), [&](Index repeat) {
    for (auto [coordinate, first] : llvm::zip(repeat, index))
      coordinate += first;
    finishFrom(op, repeat, lanes);
  });
}

void KernelEmitter::prefetchFinish(const Index &index) {
  SymInt count = typeOf(kernel).getNumElements();
  Index destination = destinationOf(kernel, index);
  prefetch(buffers.back() + linearize(destination, shapeOf(kernel)));
  SmallVector<std::pair<Value, Index>> pending{
      {kernel.getYielded(), destination}};
  DenseSet<Value> seen{anchor->getResult(0)};
  while (!pending.empty()) {
    auto [tensor, at] = pending.pop_back_val();
    Operation *op = tensor.getDefiningOp();
    if (!seen.insert(tensor).second)
      continue;
    if (std::optional<Access> access = findAccess(tensor, at)) {
      if (typeOf(access->input).getNumElements() == count) // Not a bias.
        prefetch(pointerTo(*access));
    } else if (isa<MapOp, ViewOp, ReshapeOp, StretchOp>(op)) {
      for (Value operand : op->getOperands())
        pending.emplace_back(operand,
                             isa<MapOp>(op) ? at : sourceIndex(op, at));
    }
  }
}

void KernelEmitter::storeResult(Value value, const Index &index,
                                const Lanes &lanes) {
  store(value, buffers.back() + linearize(index, shapeOf(kernel)), lanes);
}

Value KernelEmitter::loadResult(const Index &index, const Lanes &lanes) {
  return load(buffers.back() + linearize(index, shapeOf(kernel)), lanes);
}

Value KernelEmitter::compute(Value tensor, const Index &index,
                             const Lanes &lanes) {
  if (anchor && tensor.getDefiningOp() == anchor)
    return anchorValue;
  for (const Computed &earlier : computed)
    if (earlier.tensor == tensor && earlier.index == index)
      return earlier.value;
  std::optional<Access> access = findAccess(tensor, index);
  Value value = access ? load(pointerTo(*access), lanes)
                       : computeFresh(tensor.getDefiningOp(), index, lanes);
  computed.push_back({tensor, index, value});
  return value;
}

Value KernelEmitter::computeFresh(Operation *op, const Index &index,
                                  const Lanes &lanes) {
  ArrayRef<SymInt> shape = shapeOf(op->getResult(0));
  Type scalar = scalarTypeOf(elementTypeOf(op->getResult(0)));
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](FillOp fill) { return constant(fill.getValue()); })
      .Case([&](IotaOp iota) { return wideInteger(iota.valueAt(index)); })
      .Case([&](SizesOp sizes) {
        Value position = integer(linearize(index, shape)),
              value = wideInteger(0);
        for (auto [number, size] : llvm::enumerate(sizes.getValues())) {
          Value isThis =
              create<arith::CmpIOp>(arith::CmpIPredicate::eq, position,
                                    constantLike(position, double(number)));
          value = emitSelect(*this, isThis, wideInteger(size), value);
        }
        return resize(value, scalar);
      })
      .Case<ViewOp, ReshapeOp, StretchOp>([&](auto moved) {
        return compute(moved.getSource(), sourceIndex(op, index), lanes);
      })
      .Case([&](MapOp map) {
        Values inputs;
        for (Value input : map.getInputs())
          inputs.push_back(compute(input, index, lanes));
        return emitBody(*this, *map.getBody(), inputs);
      })
      .Case([&](PadOp pad) {
        Index from = index;
        SmallVector<Bound> bounds;
        for (auto [coordinate, extent, before, after] :
             llvm::zip(from, shapeOf(pad.getSource()), pad.getBefore(),
                       pad.getAfter())) {
          coordinate = coordinate - before;
          if (before != 0 || after != 0)
            bounds.push_back({coordinate, extent});
        }
        return guarded(
            bounds, lanes, scalar,
            [&](const Lanes &in) { return element(pad.getSource(), from, in); },
            [&](const Lanes &) { return constant(pad.getValue()); });
      })
      .Case([&](ConcatOp concat) {
        return concatenate(concat.getParts(), int64_t(concat.getAxis()), index,
                           lanes);
      })
      .Case([&](GatherOp pick) { return gather(pick, index, lanes); })
      .DefaultUnreachable("not an operation that a kernel can hold");
}

/// Finds the part by bisection.
Value KernelEmitter::concatenate(ValueRange parts, int64_t axis, Index index,
                                 const Lanes &lanes) {
  if (parts.size() == 1)
    return element(parts[0], index, lanes);
  ValueRange front = parts.take_front(parts.size() / 2);
  SymInt middle;
  for (Value part : front)
    middle += shapeOf(part)[axis];
  return guarded(
      Bound{index[axis], middle}, lanes, scalarTypeOf(elementTypeOf(parts[0])),
      [&](const Lanes &in) { return concatenate(front, axis, index, in); },
      [&](const Lanes &in) {
        Index shifted = index;
        shifted[axis] = shifted[axis] - middle;
        return concatenate(parts.drop_front(front.size()), axis, shifted, in);
      });
}

SymInt KernelEmitter::checkedIndex(Operation *op, Value given,
                                   const SymInt &extent, const Lanes &lanes) {
  Value limit = spread(wideInteger(extent), widthOf(given)),
        zero = constantLike(given, 0);
  Value isNegative =
      create<arith::CmpIOp>(arith::CmpIPredicate::slt, given, zero);
  Value pick =
      emitSelect(*this, isNegative, create<arith::AddIOp>(given, limit), given);
  Value isBad = create<arith::CmpIOp>(arith::CmpIPredicate::uge, pick, limit);
  reportFault(op, isBad, given, extent, lanes);

  return bind(resize(emitSelect(*this, isBad, zero, pick), indexType), extent);
}

Value KernelEmitter::gather(GatherOp op, const Index &index,
                            const Lanes &lanes) {
  auto axis = int64_t(op.getAxis());
  SymInt extent = shapeOf(op.getSource())[axis];
  SymInt pick =
      checkedIndex(op, compute(op.getIndices(), index, lanes), extent, lanes);
  Index from = mergeAxes(applyMap(op.getMap(), index), pick, axis);
  Type scalar = scalarTypeOf(elementTypeOf(op));
  return guarded( // An empty source has no element to fall back on.
      Bound{0, extent}, lanes, scalar,
      [&](const Lanes &in) { return element(op.getSource(), from, in); },
      [&](const Lanes &) { return constant(scalarAttribute(scalar, 0)); });
}

void KernelEmitter::reportFault(Operation *op, Value isBad, Value picks,
                                const SymInt &extent, const Lanes &lanes) {
  when(anyLane(isBad, lanes), [&] {
    Value culprit = picks;
    if (widthOf(picks) > 1) {
      Value lowest = constant(identityOf(Combiner::Max, i64));
      Value candidates = emitSelect(
          *this, combine<arith::AndIOp>(isBad, lanes.mask), picks, lowest);
      culprit = emitCombineLanes(*this, Combiner::Max, i64, candidates);
    }
    noteFault(sourceNodeOf(op), culprit, wideInteger(extent));
  });
}

} // namespace kerf
