// A view that reflects, clamps or wraps an axis is linear between a few
// borders. Vectors that keep within those are loaded whole.

#pragma once

#include "codegen/emit/KernelEmitter.h"

namespace kerf::cpu {

/// Cuts [0, extent) at the borders of what `tensor` reads. `indexOf` gives the
/// tensor's index for a position.
SmallVector<Span> linearPieces(Value tensor, const SymInt &extent,
                               function_ref<Index(const SymInt &)> indexOf);

} // namespace kerf::cpu
