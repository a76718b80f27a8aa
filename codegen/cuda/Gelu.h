// GELU on a GPU. It usually follows a product, whose tensor cores are so fast
// that the library's erf would take almost as long as the product does.

#pragma once

#include "codegen/emit/Scalars.h"

namespace kerf::cuda {

/// x Phi(x), for one lane of f32. Phi is within 2e-7.
Value emitGelu(Real x);

} // namespace kerf::cuda
