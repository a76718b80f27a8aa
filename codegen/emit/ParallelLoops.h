// A kernel as independent points, each computed by inner loops of its own. This
// is the plain form of any kernel; a target only has to deal out the points.

#pragma once

#include "codegen/emit/KernelEmitter.h"

namespace kerf {

/// Whether each load behind `tensor[index]` is a whole vector or one scalar.
bool loadsAreDense(Value tensor, const Index &index, const SymInt &lane);

/// Visits the divisions, minima and the like in the addresses of those loads,
/// from the innermost.
void forEachAtomRead(Value tensor, const Index &index,
                     function_ref<void(const Atom &)> visit);

/// The points of a kernel, with the last axes walked as one where that gives
/// fewer and fuller vectors of `lanes`, or the last as two where its loads
/// repeat.
class ParallelLoops {
public:
  ParallelLoops(KernelOp kernel, int64_t lanes);

  /// Has at least one axis. Vectors run along the last.
  Shape shape;
  /// If the lanes are a multiple of this, all vectors load in one pattern.
  int64_t laneMultiple = 1;

  /// Among the anchor's slices, or else in the kernel's domain.
  Index indexOf(const Index &point) const;
  /// Computes and stores all of the result that belongs to `point`.
  void emit(KernelEmitter &e, const Index &point, const Lanes &lanes) const;

private:
  Shape joined;
  /// How many axes of `shape` stand for those.
  size_t walked = 1;
};

} // namespace kerf
