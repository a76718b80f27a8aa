// On sm_90a: the barriers of stages in shared memory, which the copy engine
// fills and warps free. They are used in turn, as slots that count on through
// all of a block's work.

#pragma once

#include "codegen/cuda/BlockEmitter.h"

namespace kerf::cuda {

/// Four warps multiply together, 64 rows at a time.
inline constexpr int64_t groupWarps = 4, groupRows = 64;

/// A barrier in shared memory.
class PhaseBarrier {
public:
  PhaseBarrier(BlockEmitter &e, const Pointer &at)
      : e(e), address(e.address(at)) {}
  operator Value() const { return address; }

  void initialize(int64_t arrivals) const;
  /// Waits until it has ended so many phases. It must not be more than one
  /// behind that, or ahead of it.
  void awaitPhases(const SymInt &count) const;
  void arriveAsWarp() const;

private:
  BlockEmitter &e;
  Value address;
};

class Ring {
public:
  /// `elements` has the `stages`, of `stageSize` each.
  Ring(BlockEmitter &e, Pointer elements, int64_t stages, int64_t stageSize);
  /// One thread does this, before a barrier.
  void initialize(int64_t consumerWarps) const;

  Pointer stage(const SymInt &slot) const;
  /// What the copies to that slot count towards.
  PhaseBarrier filled(const SymInt &slot) const;

  // For the producer.
  void awaitRoom(const SymInt &slot) const;
  /// Says that copies will fill the whole stage.
  void expectCopies(const SymInt &slot) const;

  // For a consumer's warp.
  void awaitFilled(const SymInt &slot) const;
  void free(const SymInt &slot) const;

private:
  PhaseBarrier freed(const SymInt &slot) const;

  BlockEmitter &e;
  Pointer elements, barriers;
  int64_t stages, stageSize;
};

/// As the copy engine takes coordinates.
Value wordsOf(BlockEmitter &e, ArrayRef<SymInt> values);

/// A tile of 16-bit elements, as a warpgroup's products are told of it.
class DescribedTile {
public:
  DescribedTile(BlockEmitter &e, const Pointer &start)
      : e(e), descriptor(e.create<DescribeTileOp>(e.i64, e.address(start))) {}
  /// The descriptor of what starts so many `elements` later.
  Value from(int64_t elements) const;

private:
  BlockEmitter &e;
  Value descriptor;
};

/// The same registers, which the compiler may not touch before this point.
Value settled(BlockEmitter &e, Value registers);

} // namespace kerf::cuda
