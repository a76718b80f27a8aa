// Sums of products, in Einstein's notation.

#pragma once

#include "frontend/formulas/Views.h"

namespace kerf {

/// As numpy.einsum. It becomes a chain of matmuls, from left to right.
Tensor einsum(std::string equation, SmallVector<Tensor> inputs);
/// The same for one input, unless the equation sums over some axis.
std::optional<View> einsumView(std::string equation, Tensor input);

} // namespace kerf
