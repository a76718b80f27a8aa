// The anchors whose slices are worked through in order: scan, sort, scatter and
// suppress. All but the first read back what they have stored.

#pragma once

#include "codegen/emit/KernelEmitter.h"

namespace kerf {

// Each computes and stores the slice at `point`, which has the other axes.
void emitPlain(KernelEmitter &e, ScanOp op, const Index &point,
               const Lanes &lanes);
void emitPlain(KernelEmitter &e, SortOp op, const Index &point,
               const Lanes &lanes);
void emitPlain(KernelEmitter &e, ScatterOp op, const Index &point,
               const Lanes &lanes);
void emitPlain(KernelEmitter &e, SuppressOp op, const Index &point,
               const Lanes &lanes);

} // namespace kerf
