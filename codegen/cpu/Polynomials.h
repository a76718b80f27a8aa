// The functions of libm, as vector arithmetic.

#pragma once

#include "ir/Dialect.h"

namespace kerf::cpu {

/// Replaces the exponentials, logarithms, circular and hyperbolic functions in
/// `code`, and in f32 also erf, powers and remainders. All pass NaN on.
void expandPolynomials(ModuleOp code);

} // namespace kerf::cpu
