// A kernel as independent places, each computed by inner loops of its own. This
// is the plain form of any kernel; a target only has to deal out the places.

#pragma once

#include "codegen/emit/KernelEmitter.h"

namespace kerf {

/// Whether each load behind `tensor[index]` is a whole vector or one scalar.
bool loadsAreDense(Value tensor, const Index &index, const SymInt &lane);

/// The places of a kernel, with the last axes walked as one where that gives
/// fewer and fuller vectors of `lanes`.
class Places {
public:
  Places(KernelOp kernel, int64_t lanes);

  /// Has at least one axis. Vectors run along the last.
  Shape shape;

  /// Computes and stores all of the result that belongs to `place`.
  void emit(KernelEmitter &e, const Index &place, const Lanes &lanes) const;

private:
  Shape joined;
};

} // namespace kerf
