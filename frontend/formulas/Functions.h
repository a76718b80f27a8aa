// Functions of reals that the math dialect lacks, and those of their bits.

#pragma once

#include "ir/build/Builder.h"

namespace kerf {

inline Tensor isNaN(Tensor x) { return notEqual(x, x); }
inline Tensor log1p(Tensor x) { return applyReal<math::Log1pOp>(x); }
inline Tensor erf(Tensor x) { return applyReal<math::ErfOp>(x); }
inline Tensor truncate(Tensor x) { return where(x < 0, ceil(x), floor(x)); }

/// True for -0 too.
Tensor signBit(Tensor x);
Tensor copySign(Tensor magnitude, Tensor sign);
/// The neighbour of `x` in the direction of `towards`.
Tensor nextAfter(Tensor x, Tensor towards);
/// A fraction from 1/2 up to 1, and the power of two that makes `x` of it.
std::pair<Tensor, Tensor> fractionAndExponent(Tensor x);
/// `x` times 2 to the `exponent`, even if that power alone would overflow.
Tensor timesPowerOfTwo(Tensor x, Tensor exponent);

Tensor atan2(Tensor y, Tensor x);
Tensor hypot(Tensor a, Tensor b);
/// These two are exact at the powers of their base.
Tensor binaryLogarithm(Tensor x);
Tensor decimalLogarithm(Tensor x);

// These are computed in f64, to 10 digits or more.

Tensor erfc(Tensor x);
/// exp(x * x) * erfc(x)
Tensor erfcx(Tensor x);
Tensor inverseErf(Tensor x);
/// What a standard normal variable is below with this probability.
Tensor normalQuantile(Tensor share);
/// The modified Bessel function of order 0, as in Kaiser's window.
Tensor besselI0(Tensor x);
/// The logarithm of the magnitude of the gamma function, and its derivative.
Tensor logGamma(Tensor x);
Tensor digamma(Tensor x);

} // namespace kerf
