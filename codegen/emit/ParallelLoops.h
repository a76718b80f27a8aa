// A kernel as independent points, each computed by inner loops of its own. This
// is the plain form of any kernel; a target only has to deal out the points.

#pragma once

#include "codegen/emit/KernelEmitter.h"

namespace kerf {

/// Whether each load behind `tensor[index]` is a whole vector or one scalar.
bool loadsAreDense(Value tensor, const Index &index, const SymInt &lane);

/// The points of a kernel, with the last axes walked as one where that gives
/// fewer and fuller vectors of `lanes`.
class ParallelLoops {
public:
  ParallelLoops(KernelOp kernel, int64_t lanes);

  /// Has at least one axis. Vectors run along the last.
  Shape shape;

  /// Computes and stores all of the result that belongs to `point`.
  void emit(KernelEmitter &e, const Index &point, const Lanes &lanes) const;

private:
  Shape joined;
};

} // namespace kerf
