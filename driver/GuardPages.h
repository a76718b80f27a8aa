// Checks that a model's CPU kernels keep to their buffers.

#pragma once

#include "driver/Call.h"

namespace kerf {

/// Runs `call` again, on the library that was just compiled from `planned`.
/// Each kernel gets copies of its buffers that lie against pages that it may
/// not touch, and a result and scratch memory that are full of NaN. An error
/// names a kernel that strays, or an output that comes out otherwise than it
/// had.
Error checkWithGuardPages(func::FuncOp planned, Call &call);

} // namespace kerf
