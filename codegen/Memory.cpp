// Loads and stores. How the address depends on the lane picks the instruction:
// not at all, one scalar; by one element, a vector; otherwise lane by lane.

#include "codegen/Emitter.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace kerf {

/// A bool takes a byte.
static Type storedType(Type element) {
  return element.isInteger(1) ? IntegerType::get(element.getContext(), 8)
                              : scalarTypeOf(element);
}

/// Callers' buffers have only their elements' alignment.
static unsigned alignmentOf(Type element) {
  return element.isIntOrFloat() ? byteWidthOf(element) : sizeof(void *);
}

static Pointer atLane(const Pointer &pointer, const Lanes &lanes,
                      int64_t lane) {
  return {pointer.base, storedType(pointer.element),
          pointer.offset.substitute(lanes.id, lane)};
}

std::optional<SymInt> Emitter::laneStride(const SymInt &offset,
                                          const Lanes &lanes) const {
  std::optional<SymInt> stride = strideOf(offset, lanes.id);
  if (!stride || isVarying(*stride) ||
      isVarying(offset.substitute(lanes.id, 0)))
    return std::nullopt;
  return stride;
}

Value Emitter::address(const Pointer &pointer) {
  if (pointer.offset == 0)
    return pointer.base;
  Value offset = integer(pointer.offset);
  return create<LLVM::GEPOp>(widen(pointerType, widthOf(offset)),
                             storedType(pointer.element), pointer.base, offset);
}

Value Emitter::activeMask(const Lanes &lanes) {
  return lanes.mask ? lanes.mask
                    : spread(constant(builder.getBoolAttr(true)), lanes.width);
}

Value Emitter::load(const Pointer &from, const Lanes &lanes) {
  Type scalar = storedType(from.element), type = widen(scalar, lanes.width);
  unsigned alignment = alignmentOf(scalar);
  std::optional<SymInt> stride = laneStride(from.offset, lanes);
  auto zeros = [&] { return constant(builder.getZeroAttr(type)); };
  Value value;
  if (stride == 0) {
    value = create<LLVM::LoadOp>(scalar, address(from), alignment);
  } else if (stride == 1) {
    Value first = address(atLane(from, lanes, 0));
    value = lanes.mask ? Value(create<LLVM::MaskedLoadOp>(
                             type, first, lanes.mask, zeros(), alignment))
                       : create<LLVM::LoadOp>(type, first, alignment);
  } else if (stride && !lanes.mask) {
    value = zeros();
    for (int64_t lane = 0; lane < lanes.width; ++lane)
      value = create<vector::InsertOp>(load(atLane(from, lanes, lane)), value,
                                       lane);
  } else {
    Value addresses = address(from), mask = activeMask(lanes);
    value =
        create<LLVM::masked_gather>(type, addresses, mask, zeros(), alignment);
  }
  if (!from.element.isInteger(1))
    return value;
  return create<arith::CmpIOp>(arith::CmpIPredicate::ne, value,
                               constantLike(value, 0));
}

void Emitter::store(Value value, const Pointer &to, const Lanes &lanes) {
  Type scalar = storedType(to.element);
  unsigned alignment = alignmentOf(scalar);
  value = spread(value, lanes.width);
  if (to.element.isInteger(1))
    value = create<arith::ExtUIOp>(widen(scalar, lanes.width), value);
  std::optional<SymInt> stride = laneStride(to.offset, lanes);
  if (lanes.width == 1 || stride == 1) {
    Value first = address(atLane(to, lanes, 0));
    if (lanes.mask)
      create<LLVM::MaskedStoreOp>(value, first, lanes.mask, alignment);
    else
      create<LLVM::StoreOp>(value, first, alignment);
  } else if (stride && !lanes.mask) {
    for (int64_t lane = 0; lane < lanes.width; ++lane)
      store(create<vector::ExtractOp>(value, lane), atLane(to, lanes, lane));
  } else {
    Value addresses = spread(address(to), lanes.width);
    create<LLVM::masked_scatter>(value, addresses, activeMask(lanes),
                                 alignment);
  }
}

void Emitter::prefetch(const Pointer &at) {
  constexpr uint32_t forReading = 0, intoL2 = 2, asData = 1;
  create<LLVM::Prefetch>(address(at), forReading, intoL2, asData);
}

} // namespace kerf
