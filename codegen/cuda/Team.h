// Threads of one block that work through a slice together.

#pragma once

#include "codegen/cuda/BlockEmitter.h"

namespace kerf::cuda {

/// `across` teams of `size` interleave, so that neighbouring threads are of
/// different ones. Both are powers of two. All threads of the block must come
/// to each of its functions.
class Team {
public:
  Team(BlockEmitter &e, int64_t size, int64_t across = 1);

  const int64_t size, across;
  /// This thread's in its team, and its team's in the block.
  SymInt member, number;
  int64_t perBlock() const { return e.block.threads / size; }

  /// Gives all members the total of their values, lane by lane.
  Value combine(Combiner combiner, Type elementType, Value value) const;

  struct Scan {
    Value before, total; // The first is of the members before this one.
  };
  Scan scan(Combiner combiner, Type elementType, Value value) const;

private:
  /// Combines the totals of the team's first so many warps, for each of
  /// `counts`.
  Emitter::Values overWarps(Combiner combiner, Type elementType, Value total,
                            ArrayRef<SymInt> counts) const;
  int64_t warps() const { return size * across / warpSize; }

  BlockEmitter &e;
};

/// Into how many parts to cut each of `slices` of `length`, so that they make
/// `wanted` tasks, but none is shorter than `least`.
SymInt partsFor(const SymInt &slices, const SymInt &length, int64_t wanted,
                int64_t least);
/// The same, but just 1 if that is typical. The general form is for the rest.
SymInt partsFor(BlockEmitter &e, const SymInt &slices, const SymInt &length,
                int64_t wanted, int64_t least);

} // namespace kerf::cuda
