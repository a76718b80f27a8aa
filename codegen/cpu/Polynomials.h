// exp and erf in f32, in a dozen vector instructions each.

#pragma once

#include "ir/Dialect.h"

namespace kerf::cpu {

/// Replaces each f32 `math.exp` and `math.erf` in `code`. Both pass NaN on.
void expandPolynomials(ModuleOp code);

} // namespace kerf::cpu
