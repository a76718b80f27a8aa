#include "codegen/cuda/Ring.h"

namespace kerf::cuda {

Value wordsOf(BlockEmitter &e, ArrayRef<SymInt> values) {
  return e.vectorOf(llvm::map_to_vector(values, [&](const SymInt &value) {
    return e.resize(e.integer(value), e.i32);
  }));
}

void PhaseBarrier::initialize(int64_t arrivals) const {
  e.create<InitBarrierOp>(address, wordsOf(e, {arrivals}));
}

void PhaseBarrier::awaitPhases(const SymInt &count) const {
  e.create<AwaitPhaseOp>(address, wordsOf(e, mod(count + 1, 2)));
}

void PhaseBarrier::arriveAsWarp() const {
  e.whenLess(mod(e.thread, warpSize), 1,
             [&] { e.create<ArriveAtOp>(address); });
}

Ring::Ring(BlockEmitter &e, Pointer elements, int64_t stages, int64_t stageSize)
    : e(e), elements(std::move(elements)),
      barriers(e.allocateShared(e.i64, 2 * stages)), stages(stages),
      stageSize(stageSize) {}

void Ring::initialize(int64_t consumerWarps) const {
  for (int64_t slot = 0; slot < stages; ++slot) {
    filled(slot).initialize(1);
    freed(slot).initialize(consumerWarps);
  }
}

Pointer Ring::stage(const SymInt &slot) const {
  return elements + mod(slot, stages) * stageSize;
}

PhaseBarrier Ring::filled(const SymInt &slot) const {
  return {e, barriers + mod(slot, stages)};
}

PhaseBarrier Ring::freed(const SymInt &slot) const {
  return {e, barriers + stages + mod(slot, stages)};
}

void Ring::awaitRoom(const SymInt &slot) const {
  freed(slot).awaitPhases(floorDiv(slot, stages));
}

void Ring::expectCopies(const SymInt &slot) const {
  e.create<ArriveExpectingOp>(
      filled(slot), wordsOf(e, {stageSize * byteWidthOf(elements.element)}));
}

void Ring::awaitFilled(const SymInt &slot) const {
  filled(slot).awaitPhases(floorDiv(slot, stages) + 1);
}

void Ring::free(const SymInt &slot) const { freed(slot).arriveAsWarp(); }

Value DescribedTile::from(int64_t elements) const {
  return e.create<arith::AddIOp>(descriptor,
                                 e.wideInteger(elements * 2 / chunkBytes));
}

Value settled(BlockEmitter &e, Value registers) {
  return e.create<SettledOp>(registers.getType(), registers);
}

} // namespace kerf::cuda
