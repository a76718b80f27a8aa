// Conversions of f16 for an x86 without F16C, where LLVM would call libgcc.

#pragma once

#include "ir/Dialect.h"

namespace kerf::cpu {

/// Replaces each conversion between f16 and f32 in `code` by integer
/// arithmetic.
void expandHalfFloats(ModuleOp code);

} // namespace kerf::cpu
