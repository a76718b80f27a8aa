#include "codegen/emit/KernelEmitter.h"

#include "codegen/emit/Anchors.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

namespace kerf {

std::optional<Access> findAccess(Value tensor, ArrayRef<SymInt> index) {
  if (auto input = dyn_cast<BlockArgument>(tensor))
    return Access{input, linearize(index, shapeOf(input))};
  Operation *op = tensor.getDefiningOp();
  if (!isa<MovementOp>(op))
    return std::nullopt;
  // Spares splitting an index that would only be joined again.
  if (auto input = dyn_cast<BlockArgument>(op->getOperand(0));
      input && isa<ReshapeOp>(op))
    return Access{input, linearize(index, shapeOf(tensor))};
  return findAccess(op->getOperand(0), sourceIndex(op, index));
}

bool isLastPadded(PadOp pad, size_t axis) {
  auto isZero = [](const SymInt &size) { return size == 0; };
  return llvm::all_of(pad.getBefore().drop_front(axis + 1), isZero) &&
         llvm::all_of(pad.getAfter().drop_front(axis + 1), isZero);
}

Bound KernelEmitter::boundAlong(ArrayRef<SymInt> index,
                                ArrayRef<SymInt> shape) const {
  if (!isVarying(index.front()))
    return {index.front(), shape.front()};
  return {linearize(index, shape), numElements(shape)};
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
    for (const SymInt &repeats : stretch.getRepeats())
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

void KernelEmitter::finish(Value value, const Index &index, const Lanes &lanes,
                           Value source) {
  llvm::SaveAndRestore bound(anchorValue, value);
  llvm::SaveAndRestore outer(computed, {});
  if (source)
    computed.push_back({anchor->getOperand(0), index, source});
  // All loads come first, as a result may be written over an input.
  llvm::SaveAndRestore outerStores(stores, {});
  for (auto [number, route] : llvm::enumerate(routes))
    finishAlong(route, number, index, lanes);
  flushStores(lanes);
}

void KernelEmitter::flushStores(const Lanes &lanes) {
  for (const auto &[value, to] : std::exchange(stores, {}))
    when(storeCondition, [&] { store(value, to, lanes); });
}

void KernelEmitter::finishOverlapping(ArrayRef<Bound> isNew, Value value,
                                      const Index &index, const Lanes &lanes) {
  llvm::SaveAndRestore guard(newElements, isNew);
  finish(value, index, lanes);
}

void KernelEmitter::finishIf(Value condition, Value value, const Index &index,
                             const Lanes &lanes) {
  llvm::SaveAndRestore guard(storeCondition, condition);
  finish(value, index, lanes);
}

void KernelEmitter::finishAlong(ArrayRef<RouteStep> route, unsigned number,
                                const Index &index, const Lanes &lanes) {
  Value result = kernel.getYielded()[number];
  if (auto tally = result.getDefiningOp<TallyOp>();
      tally && route.size() == 1) {
    Value term = compute(tally.getSource(), index, lanes);
    if (Value isNew = holds(newElements, lanes))
      term = emitSelect(*this, isNew, term, constantLike(term, 0));
    return addToTally(number, term, index.back(), lanes);
  }
  auto part = result.getDefiningOp<PartOp>();
  if (route.size() == (part ? 1 : 0)) {
    Value value = compute(part ? part.getSource() : result, index, lanes);
    Pointer to =
        buffers[kernel.getInputs().size() + number] +
        linearize(part ? part.getResultIndex(index) : index, shapeOf(result));
    return stores.push_back({value, to});
  }
  auto stretch = dyn_cast<StretchOp>(route.front().op);
  if (!stretch || !kernel->hasAttr(generalAttribute))
    return finishAlong(route.drop_front(), number, follow(route.front(), index),
                       lanes);
  loops(stretch.getRepeats(), [&](Index repeat) {
    llvm::SaveAndRestore beforeLoop(computed);
    llvm::SaveAndRestore outerStores(stores, {});
    for (auto [coordinate, first] : llvm::zip(repeat, index))
      coordinate += first;
    finishAlong(route.drop_front(), number, repeat, lanes);
    flushStores(lanes);
  });
}

Pointer KernelEmitter::destination(unsigned number, const Index &index) {
  return buffers[kernel.getInputs().size() + number] +
         linearize(destinationOf(kernel, number, index),
                   shapeOf(kernel.getResult(number)));
}

SmallVector<Access> KernelEmitter::readsOfFinish(const Index &index) {
  SmallVector<std::pair<Value, Index>> pending;
  for (auto [number, route] : llvm::enumerate(routes)) {
    if (number > 0 && !isTally(kernel.getResult(number)))
      continue;
    auto &[last, position] = pending.emplace_back(domainOf(kernel), index);
    for (const RouteStep &step : route)
      if (!isa<PartOp, TallyOp>(step.op))
        std::tie(last, position) =
            std::pair(step.op->getResult(0), follow(step, position));
  }
  SmallVector<Access> reads;
  DenseSet<Value> seen{anchor->getResult(0)};
  while (!pending.empty()) {
    auto [tensor, at] = pending.pop_back_val();
    Operation *op = tensor.getDefiningOp();
    if (!seen.insert(tensor).second)
      continue;
    if (std::optional<Access> access = findAccess(tensor, at)) {
      reads.push_back(*access);
    } else if (isa<MapOp, MovementOp>(op)) {
      for (Value operand : op->getOperands())
        pending.emplace_back(operand,
                             isa<MapOp>(op) ? at : sourceIndex(op, at));
    }
  }
  return reads;
}

void KernelEmitter::prefetchFinish(const Index &index) {
  for (unsigned number : llvm::seq(kernel.getNumResults()))
    if (!isTally(kernel.getResult(number)))
      prefetch(destination(number, index));
  for (const Access &access : readsOfFinish(index))
    if (typeOf(access.input).getNumElements() ==
        typeOf(domainOf(kernel)).getNumElements()) // Not a bias.
      prefetch(pointerTo(access));
}

void KernelEmitter::preloadFinish(const Index &index, const Lanes &lanes,
                                  function_ref<bool(BlockArgument)> filter) {
  // There, a stretch may have no element at all for `index`.
  if (kernel->hasAttr(generalAttribute))
    return;
  for (const Access &access : readsOfFinish(index))
    if ((!filter || filter(access.input)) && !findPreloaded(access))
      preloaded.push_back({access, loadStored(pointerTo(access), lanes)});
}

Value KernelEmitter::findPreloaded(const Access &access) const {
  for (const Preloaded &earlier : preloaded)
    if (earlier.access.input == access.input &&
        earlier.access.offset == access.offset)
      return earlier.stored;
  return {};
}

Value KernelEmitter::loadInput(const Access &access, const Lanes &lanes) {
  if (Value stored = findPreloaded(access))
    return fromStored(stored, elementTypeOf(access.input));
  return load(pointerTo(access), lanes);
}

void KernelEmitter::storeResult(Value value, const Index &index,
                                const Lanes &lanes) {
  store(value, destination(0, index), lanes);
}

Value KernelEmitter::loadResult(const Index &index, const Lanes &lanes) {
  return load(destination(0, index), lanes);
}

Value KernelEmitter::compute(Value tensor, const Index &index,
                             const Lanes &lanes) {
  if (anchor && tensor.getDefiningOp() == anchor)
    return anchorValue;
  if (Value given = supplied.lookup(tensor))
    return given;
  for (const Computed &earlier : computed)
    if (earlier.tensor == tensor && earlier.index == index)
      return earlier.value;
  std::optional<Access> access = findAccess(tensor, index);
  Value value = access ? loadInput(*access, lanes)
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
      .Case([&](MovementOp moved) {
        return compute(op->getOperand(0), moved.getSourceIndex(index), lanes);
      })
      .Case([&](MapOp map) {
        Values inputs;
        for (Value input : map.getInputs())
          inputs.push_back(compute(input, index, lanes));
        return emitMap(map, inputs);
      })
      .Case([&](PadOp pad) {
        Index from = index;
        SmallVector<Bound> bounds;
        for (auto [coordinate, before] : llvm::zip(from, pad.getBefore()))
          coordinate = coordinate - before;
        ArrayRef<SymInt> extents = shapeOf(pad.getSource());
        for (size_t axis : llvm::seq(from.size())) {
          size_t count = isLastPadded(pad, axis) ? from.size() - axis : 1;
          if (pad.getBefore()[axis] != 0 || pad.getAfter()[axis] != 0)
            bounds.push_back(boundAlong(ArrayRef(from).slice(axis, count),
                                        extents.slice(axis, count)));
        }
        return mostlyInside(
            bounds, lanes, scalar,
            [&](const Lanes &in) { return element(pad.getSource(), from, in); },
            [&](const Lanes &) { return constant(pad.getValue()); });
      })
      .Case([&](ConcatOp concat) {
        return concatenate(concat.getParts(), int64_t(concat.getAxis()), index,
                           lanes);
      })
      .Case([&](GatherOp pick) { return gather(pick, index, lanes); })
      .Case([&](UnpackOp packed) { return unpack(packed, index, lanes); })
      .Case([&](ConvOp conv) { return emitConv(*this, conv, index, lanes); })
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
  Bound isInFront =
      boundAlong(ArrayRef(index).drop_front(axis),
                 join(middle, shapeOf(parts[0]).drop_front(axis + 1)));
  return guarded(
      isInFront, lanes, scalarTypeOf(elementTypeOf(parts[0])),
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
  Value pick = given;
  if (auto gather = dyn_cast<GatherOp>(op); !gather || !gather.getFromFront()) {
    Value isNegative =
        create<arith::CmpIOp>(arith::CmpIPredicate::slt, given, zero);
    pick = emitSelect(*this, isNegative, create<arith::AddIOp>(given, limit),
                      given);
  }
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
      [&](const Lanes &) { return zero(scalar); });
}

Value KernelEmitter::parameter(Value tensor, const Index &index,
                               const Lanes &lanes) {
  Value value = element(tensor, index, lanes);
  if (elementTypeOf(tensor).isFloat())
    return value;
  return create<arith::SIToFPOp>(
      widen(f32, widthOf(value)),
      emitFactor(*this, value, elementTypeOf(tensor)));
}

Value KernelEmitter::unpack(UnpackOp op, const Index &index,
                            const Lanes &lanes) {
  auto at = [&](int64_t rows) {
    return Index{floorDiv(index[1], UnpackOp::width), floorDiv(index[0], rows),
                 mod(index[1], UnpackOp::width)};
  };
  auto bits = int64_t(op.getBits()), block = int64_t(op.getBlock());
  Value codes = combine<arith::ShRUIOp>(
      element(op.getWords(), at(op.getCodesPerWord()), lanes),
      resize(integer(bits * mod(index[0], op.getCodesPerWord())), i32));
  Real level(*this, emitLevel(*this, op, codes));
  return (level - parameter(op.getZeros(), at(block), lanes)) *
         parameter(op.getScales(), at(block), lanes);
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
