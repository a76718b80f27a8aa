// Sums of products, in Einstein's notation.

#pragma once

#include "ir/build/Builder.h"

namespace kerf {

/// As numpy.einsum. It becomes a chain of matmuls, from left to right.
Tensor einsum(std::string equation, SmallVector<Tensor> inputs);

} // namespace kerf
