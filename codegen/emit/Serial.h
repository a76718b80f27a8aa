// The anchors whose slices are worked through in order: scan, sort, scatter and
// suppress. All but the first read back what they have stored.

#pragma once

#include "codegen/emit/KernelEmitter.h"

namespace kerf {

/// The axis that such an anchor works along; none for any other, or null.
std::optional<int64_t> serialAxis(Operation *anchor);
/// Whether neighbouring slices can be the lanes of a vector.
bool canVectorize(Operation *anchor);

/// Computes and stores the slice at `point`, which has the other axes.
void emitSerialSlice(KernelEmitter &e, const Index &point, const Lanes &lanes);

} // namespace kerf
