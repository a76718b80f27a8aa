// Arithmetic and activations.

#pragma once

#include "ir/build/Builder.h"

namespace kerf {

/// The exponent may have any type, and is never rounded to the base's.
Tensor mixedPow(Tensor base, Tensor exponent);
/// Python's `%`: the result takes the divisor's sign, even if it is zero.
Tensor flooredMod(Tensor dividend, Tensor divisor);
/// Python's `//`.
Tensor flooredQuotient(Tensor dividend, Tensor divisor);
inline Tensor signOf(Tensor x) { return where(x < 0, -1, where(x > 0, 1, x)); }

inline Tensor relu(Tensor x) { return maximum(x, 0); }
inline Tensor leakyRelu(Tensor x, Operand slope) {
  return where(x < 0, x * slope, x);
}
Tensor elu(Tensor x, double alpha);
/// log(1 + exp(x)), in a form that does not overflow.
Tensor softplus(Tensor x);
inline Tensor softsign(Tensor x) { return x / (1 + abs(x)); }
inline Tensor mish(Tensor x) { return x * tanh(softplus(x)); }
inline Tensor swish(Tensor x, double alpha = 1) {
  return x * sigmoid(alpha * x);
}
inline Tensor hardSigmoid(Tensor x, double alpha, double beta) {
  return clamp(alpha * x + beta, 0, 1);
}
inline Tensor hardSwish(Tensor x) {
  return x * clamp(x * (1.0 / 6) + 0.5, 0, 1);
}
/// GELU's approximation by tanh.
Tensor tanhGelu(Tensor x);

} // namespace kerf
