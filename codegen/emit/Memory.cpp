// Loads and stores. How the address depends on the lane picks the instruction:
// not at all, one scalar; by one element, a vector; within a few vectors, a
// shuffle of those; otherwise lane by lane.

#include "codegen/emit/Emitter.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace kerf {

/// A bool takes a byte. A bf16 moves as bits, or LLVM would widen and round it
/// at each step.
static Type storedType(Type element) {
  if (element.isInteger(1) || element.isBF16())
    return IntegerType::get(element.getContext(), 8 * byteWidthOf(element));
  return element.isInteger() ? scalarTypeOf(element) : element;
}

static unsigned alignmentOf(const Pointer &pointer) {
  if (!pointer.element.isIntOrFloat())
    return sizeof(void *);
  int64_t bytes = byteWidthOf(pointer.element);
  return bytes * alignmentOf(pointer.offset,
                             std::max<int64_t>(pointer.alignment / bytes, 1));
}

static Pointer atLane(Pointer pointer, const Lanes &lanes, int64_t lane) {
  pointer.offset = pointer.offset.substitute(lanes.id, lane);
  return pointer;
}

std::optional<SymInt> Emitter::laneStride(const SymInt &offset,
                                          const Lanes &lanes) const {
  std::optional<SymInt> stride = strideOf(offset, lanes.id);
  if (!stride || isVarying(*stride) || isVarying(lanes.inFirst(offset)))
    return std::nullopt;
  return stride;
}

Value Emitter::address(const Pointer &pointer) {
  if (pointer.offset == 0)
    return pointer.base;
  // A GPU takes two instructions for an address, and none to add a constant.
  if (int64_t last = pointer.offset.constantTerm(); !context.cpu && last != 0 &&
                                                    pointer.offset != last &&
                                                    !isVarying(pointer.offset))
    return address({address(pointer + -last), pointer.element, last});
  Value offset = integer(pointer.offset);
  return create<LLVM::GEPOp>(widen(pointer.base.getType(), widthOf(offset)),
                             storedType(pointer.element), pointer.base, offset);
}

Value Emitter::activeMask(const Lanes &lanes) {
  return lanes.mask ? lanes.mask
                    : spread(constant(builder.getBoolAttr(true)), lanes.width);
}

Axes Emitter::laneOffsets(const Pointer &pointer, const Lanes &lanes) const {
  std::optional<SymInt> active = lanes.mask ? lanes.prefix : lanes.width;
  SymInt first = atLane(pointer, lanes, 0).offset;
  if (!context.cpu || !active || !active->isConstant() || isVarying(first))
    return {};
  Axes offsets;
  for (int64_t lane :
       llvm::seq(std::min(active->constantTerm(), lanes.width))) {
    SymInt offset = atLane(pointer, lanes, lane).offset - first;
    if (!offset.isConstant())
      return {};
    offsets.push_back(offset.constantTerm());
  }
  return offsets;
}

Value Emitter::loadShuffled(const Pointer &first, Axes offsets, int64_t width) {
  if (offsets.empty())
    return {};
  int64_t active = std::ssize(offsets);
  offsets.resize(width, offsets.back());
  auto [lowest, highest] = std::ranges::minmax(offsets);
  // Runs that cover just the span, of which the last overlaps the one before.
  int64_t span = highest - lowest + 1,
          run = std::min<int64_t>(std::bit_floor(uint64_t(span)), width);
  // Each costs about as much as two lanes that are loaded alone.
  int64_t most =
      std::max<int64_t>(std::min(active, context.cpu->lanes()) / 2, 2);
  if (run == 1 || span > most * run)
    return {};
  Type scalar = storedType(first.element);
  Value result = constant(builder.getZeroAttr(widen(scalar, width)));
  for (int64_t done = 0; done < span; done += run) {
    int64_t start = lowest + std::min(done, span - run);
    Value part = create<LLVM::LoadOp>(
        widen(scalar, run), address(first + start), alignmentOf(first + start));
    Axes picks, merges;
    for (auto [lane, offset] : llvm::enumerate(offsets)) {
      bool isHere = start <= offset && offset < start + run;
      picks.push_back(isHere ? offset - start : 0);
      merges.push_back(int64_t(lane) + (isHere ? width : 0));
    }
    result = create<vector::ShuffleOp>(
        result, create<vector::ShuffleOp>(part, part, picks), merges);
  }
  return result;
}

Value Emitter::loadSpaced(const Pointer &first, int64_t stride,
                          const Lanes &lanes) {
  int64_t width = lanes.width;
  Type type = widen(storedType(first.element), width);
  Value zeros = constant(builder.getZeroAttr(type)), result = zeros,
        none = constant(builder.getZeroAttr(lanes.mask.getType()));
  for (int64_t start = 0; start < stride * width; start += width) {
    Axes wanted(width, width), merges = axisRange(0, width), picks(width);
    for (int64_t lane = 0; lane < width; ++lane) {
      if (int64_t at = lane * stride - start; at >= 0 && at < width) {
        wanted[at] = lane;
        picks[lane] = at;
        merges[lane] += width;
      }
    }
    Value at = address(first + start),
          mask = create<vector::ShuffleOp>(lanes.mask, none, wanted);
    Value part = create<LLVM::MaskedLoadOp>(type, at, mask, zeros,
                                            alignmentOf(first + start));
    result = create<vector::ShuffleOp>(
        result, create<vector::ShuffleOp>(part, part, picks), merges);
  }
  return result;
}

Value Emitter::loadStored(const Pointer &from, const Lanes &lanes) {
  Type scalar = storedType(from.element), type = widen(scalar, lanes.width);
  std::optional<SymInt> stride = laneStride(from.offset, lanes);
  auto zeros = [&] { return constant(builder.getZeroAttr(type)); };
  if (stride == 0)
    return create<LLVM::LoadOp>(scalar, address(from), alignmentOf(from));
  if (stride == 1) {
    Pointer first = atLane(from, lanes, 0);
    Value at = address(first);
    if (!lanes.mask)
      return create<LLVM::LoadOp>(type, at, alignmentOf(first));
    return create<LLVM::MaskedLoadOp>(type, at, lanes.mask, zeros(),
                                      alignmentOf(first));
  }
  Pointer first = atLane(from, lanes, 0);
  Axes distances = laneOffsets(from, lanes);
  if (Value shuffled = loadShuffled(first, distances, lanes.width))
    return shuffled;
  // Beyond that, a gather is as fast.
  constexpr int64_t maxSpacing = 6;
  if (stride && stride->isConstant() && lanes.mask && context.cpu &&
      provablyInRange(*stride, std::min(maxSpacing, lanes.width / 2) + 1))
    return loadSpaced(first, stride->constantTerm(), lanes);
  if (int64_t count =
          stride && !lanes.mask ? lanes.width : std::ssize(distances)) {
    Value value = zeros();
    for (int64_t lane = 0; lane < count; ++lane)
      value = create<vector::InsertOp>(
          loadStored(atLane(from, lanes, lane), {}), value, lane);
    return value;
  }
  auto gather = [&] {
    Value addresses = address(from), mask = activeMask(lanes);
    return Values{create<LLVM::masked_gather>(type, addresses, mask, zeros(),
                                              alignmentOf(from))};
  };
  if (!context.cpu || stride || isVarying(first.offset))
    return gather()[0];
  // A formula that wraps or reflects, at a place that is not known, still gives
  // most vectors a run.
  Value offsets = integer(from.offset), run = integer(first.offset + lanes.id);
  Value strays = create<arith::CmpIOp>(arith::CmpIPredicate::ne, offsets, run);
  return branch(anyLane(strays, lanes), type, gather,
                [&] { return Values{loadStored(first + lanes.id, lanes)}; })[0];
}

Value Emitter::load(const Pointer &from, const Lanes &lanes) {
  return fromStored(loadStored(from, lanes), from.element);
}

Value Emitter::fromStored(Value value, Type element) {
  if (element.isInteger(1))
    return create<arith::CmpIOp>(arith::CmpIPredicate::ne, value,
                                 constantLike(value, 0));
  if (element.isBF16())
    value = create<arith::BitcastOp>(widen(element, widthOf(value)), value);
  if (isNarrowFloat(element))
    return create<arith::ExtFOp>(widen(f32, widthOf(value)), value);
  return value;
}

/// Each binary digit of `count` is a store of its own.
void Emitter::storePrefix(Value value, Pointer to, const SymInt &count) {
  auto lanesOf = [&](int64_t first, int64_t size) -> Value {
    Axes picks = axisRange(first, first + size);
    for (int64_t &pick : picks)
      pick = std::min(pick, widthOf(value) - 1);
    return create<vector::ShuffleOp>(value, value, picks);
  };
  SymInt all = min(count, widthOf(value));
  int64_t most = std::clamp<int64_t>(all.range().max, 0, widthOf(value));
  for (auto size = int64_t(std::bit_floor(uint64_t(most))); size > 0;
       size /= 2) {
    SymInt digit = mod(floorDiv(all, size), 2);
    if (digit == 0)
      continue;
    Value isSet = holds(Bound{0, digit}), front = lanesOf(0, size);
    when(isSet,
         [&] { create<LLVM::StoreOp>(front, address(to), alignmentOf(to)); });
    if (size == 1)
      return;
    Value rest = lanesOf(size, size);
    value = isSet ? create<arith::SelectOp>(isSet, rest, front) : rest;
    to = to + digit * size;
  }
}

void Emitter::storeStored(Value value, const Pointer &to, const Lanes &lanes) {
  std::optional<SymInt> stride = laneStride(to.offset, lanes);
  // Before AVX-512, a few short stores are faster than one with a mask.
  if (stride == 1 && lanes.mask && lanes.prefix && context.cpu &&
      !context.cpu->has("avx512bw")) {
    storePrefix(value, atLane(to, lanes, 0), *lanes.prefix);
  } else if (lanes.width == 1 || stride == 1) {
    Pointer first = atLane(to, lanes, 0);
    Value at = address(first);
    if (lanes.mask)
      create<LLVM::MaskedStoreOp>(value, at, lanes.mask, alignmentOf(first));
    else
      create<LLVM::StoreOp>(value, at, alignmentOf(first));
  } else if (stride && !lanes.mask) {
    for (int64_t lane = 0; lane < lanes.width; ++lane)
      storeStored(create<vector::ExtractOp>(value, lane),
                  atLane(to, lanes, lane), {});
  } else {
    Value addresses = spread(address(to), lanes.width);
    create<LLVM::masked_scatter>(value, addresses, activeMask(lanes),
                                 alignmentOf(to));
  }
}

void Emitter::store(Value value, const Pointer &to, const Lanes &lanes) {
  Type type = widen(storedType(to.element), lanes.width);
  value = spread(value, lanes.width);
  if (to.element.isInteger(1))
    value = create<arith::ExtUIOp>(type, value);
  else if (isNarrowFloat(to.element))
    value = create<arith::TruncFOp>(widen(to.element, lanes.width), value);
  if (to.element.isBF16())
    value = create<arith::BitcastOp>(type, value);
  storeStored(value, to, lanes);
}

void Emitter::prefetch(const Pointer &at) {
  constexpr uint32_t forReading = 0, intoL2 = 2, asData = 1;
  create<LLVM::Prefetch>(address(at), forReading, intoL2, asData);
}

} // namespace kerf
