#include "frontend/formulas/Functions.h"

#include <numbers>

namespace kerf {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::pi;

Tensor asDouble(Tensor x) { return convert(x, x.graph().ops.getF64Type()); }

Tensor bitsOf(Tensor x) {
  return bitCast(
      x, x.graph().ops.getIntegerType(8 * byteWidthOf(x.elementType())));
}

/// The coefficients go from the highest power to the constant.
Tensor polynomial(Tensor x, ArrayRef<double> coefficients) {
  Tensor sum = x * coefficients[0] + coefficients[1];
  for (double coefficient : coefficients.drop_front(2))
    sum = sum * x + coefficient;
  return sum;
}

Tensor logarithm(Tensor x, double base) {
  Tensor wide = asDouble(x), y = log(wide) / std::log(base);
  // Rounding to f32 makes a whole result of one that is nearly so.
  if (x.elementType().isF64())
    y = where(equal(pow(base, round(y)), wide), round(y), y);
  return convert(y, x.elementType());
}

/// From here on 1 - erf(x) has lost five digits, and Laplace's continued
/// fraction converges fast.
constexpr double erfcTail = 3;

Tensor erfcxOfTail(Tensor x) {
  constexpr int levels = 20;
  Tensor denominator = x;
  for (int level = levels; level > 0; --level)
    denominator = x + 0.5 * level / denominator;
  return inv_sqrtpi / denominator;
}

/// The root of erf(y) = `target`, which is not negative. Its `complement` to 1
/// has the digits that it lacks near 1. Winitzki's estimate has two or three
/// digits, and each of Halley's steps triples them.
Tensor solveErf(Tensor target, Tensor complement) {
  constexpr double shape = 0.147;
  constexpr int steps = 4;
  Tensor logarithm = log(complement) + log1p(target),
         middle = 2 / (pi * shape) + logarithm / 2;
  Tensor y =
      sqrt(maximum(sqrt(middle * middle - logarithm / shape) - middle, 0));
  for (int step = 0; step < steps; ++step) {
    Tensor miss = where(y < erfcTail, erf(y) - target, complement - erfc(y));
    y = y - miss / (2 * inv_sqrtpi * exp(-y * y) + y * miss);
  }
  return where(equal(complement, 0), INFINITY, y);
}

/// From here on Stirling's series has 13 digits in five terms. A smaller
/// argument is raised by this much.
constexpr int stirlingStart = 8;

/// Less the nearest whole number, so that a product with pi stays exact.
Tensor offsetFromWhole(Tensor x) { return x - round(x); }

} // namespace

Tensor signBit(Tensor x) {
  return (x.elementType().isFloat() ? bitsOf(x) : x) < 0;
}

Tensor copySign(Tensor magnitude, Tensor sign) {
  return where(signBit(sign), -abs(magnitude), abs(magnitude));
}

Tensor nextAfter(Tensor x, Tensor towards) {
  // Bits are ordered as reals are, once the negative ones count down from 0.
  // They also keep subnormal numbers, which arithmetic may flush.
  Type bits = bitsOf(x).elementType();
  Tensor sign = x.graph().fill(bits, {}, identityOf(Combiner::Max, bits));
  auto mirror = [&](Tensor i) { return where(i < 0, sign - i, i); };
  Tensor from = mirror(bitsOf(x)), to = mirror(bitsOf(towards));
  Tensor next =
      bitCast(mirror(where(from < to, from + 1, from - 1)), x.elementType());
  return where(isNaN(x), x,
               where(isNaN(towards) | equal(from, to), towards, next));
}

std::pair<Tensor, Tensor> fractionAndExponent(Tensor x) {
  constexpr double fractionScale = 0x1p52, bias = 1022;
  Tensor wide = asDouble(x);
  Tensor exponent = where((abs(wide) > 0) & (abs(wide) < INFINITY),
                          bitsOf(abs(wide)) / fractionScale - bias, 0);
  return {timesPowerOfTwo(x, -exponent), exponent};
}

Tensor timesPowerOfTwo(Tensor x, Tensor exponent) {
  Tensor half = floor(clamp(asDouble(exponent), -2046, 2046) / 2);
  return convert(asDouble(x) * pow(2, half) * pow(2, asDouble(exponent) - half),
                 x.elementType());
}

Tensor atan2(Tensor y, Tensor x) {
  // Two zeros have the slope 0, and two infinities the slope 1.
  Tensor slope = where(equal(y, 0) & equal(x, 0), 0,
                       where(equal(abs(y), abs(x)), 1, abs(y / x)));
  Tensor angle = applyReal<math::AtanOp>(slope);
  return copySign(where(signBit(x), pi - angle, angle), y);
}

Tensor hypot(Tensor a, Tensor b) {
  Tensor large = maximum(abs(a), abs(b)),
         ratio = minimum(abs(a), abs(b)) / large;
  Tensor length = where(equal(large, 0), 0, large * sqrt(1 + ratio * ratio));
  return where(equal(abs(a), INFINITY) | equal(abs(b), INFINITY), INFINITY,
               length);
}

Tensor binaryLogarithm(Tensor x) { return logarithm(x, 2); }
Tensor decimalLogarithm(Tensor x) { return logarithm(x, 10); }

Tensor erfc(Tensor x) {
  Tensor w = asDouble(x);
  return convert(where(w < erfcTail, 1 - erf(w), exp(-w * w) * erfcxOfTail(w)),
                 x.elementType());
}

Tensor erfcx(Tensor x) {
  Tensor w = asDouble(x);
  return convert(where(w < erfcTail, exp(w * w) * (1 - erf(w)), erfcxOfTail(w)),
                 x.elementType());
}

Tensor inverseErf(Tensor x) {
  Tensor size = abs(asDouble(x));
  return copySign(convert(solveErf(size, 1 - size), x.elementType()), x);
}

Tensor normalQuantile(Tensor share) {
  Tensor p = asDouble(share), tail = 2 * minimum(p, 1 - p);
  return convert(
      copySign(solveErf(1 - tail, tail) * std::numbers::sqrt2, p - 0.5),
      share.elementType());
}

Tensor besselI0(Tensor x) {
  // Up to here the power series needs so many terms. Beyond, the asymptotic one
  // has 10 digits.
  constexpr int split = 20, seriesTerms = 36, asymptoticTerms = 10;
  Tensor w = abs(asDouble(x)), quarterSquare = w * w / 4;
  Tensor series = x.graph().fill(w.elementType(), {}, 1.0), asymptotic = series;
  for (int k = seriesTerms; k > 0; --k)
    series = 1 + series * quarterSquare * (1.0 / (k * k));
  for (int k = asymptoticTerms; k > 0; --k)
    asymptotic = 1 + asymptotic * ((2 * k - 1) * (2 * k - 1) / (8.0 * k)) / w;
  return convert(
      where(w <= split, series, exp(w) / sqrt(2 * pi * w) * asymptotic),
      x.elementType());
}

Tensor logGamma(Tensor x) {
  Tensor w = asDouble(x), isReflected = w < 0;
  Tensor positive = where(isReflected, 1 - w, w),
         isSmall = positive < stirlingStart;
  Tensor product = positive;
  for (int step = 1; step < stirlingStart; ++step)
    product = product * (positive + step);
  Tensor z = where(isSmall, positive + stirlingStart, positive);
  Tensor y = (z - 0.5) * log(z) - z + 0.5 * std::log(2 * pi) +
             polynomial(1 / (z * z), {1.0 / 1188, -1.0 / 1680, 1.0 / 1260,
                                      -1.0 / 360, 1.0 / 12}) /
                 z -
             log(where(isSmall, product, 1));
  y = where(isReflected,
            log(pi / abs(applyReal<math::SinOp>(pi * offsetFromWhole(w)))) - y,
            y);
  y = where(equal(w, 1) | equal(w, 2), 0, y);
  return convert(where(equal(abs(w), INFINITY), INFINITY, y), x.elementType());
}

Tensor digamma(Tensor x) {
  Tensor w = asDouble(x), isReflected = w < 0;
  Tensor positive = where(isReflected, 1 - w, w), z = positive + stirlingStart;
  Tensor y = log(z) - 0.5 / z -
             polynomial(1 / (z * z), {1.0 / 132, -1.0 / 240, 1.0 / 252,
                                      -1.0 / 120, 1.0 / 12, 0});
  for (int step = 0; step < stirlingStart; ++step)
    y = y - 1 / (step == 0 ? positive : positive + step);
  Tensor offset = offsetFromWhole(w);
  Tensor reflected = where(equal(offset, 0), NAN,
                           y - pi / applyReal<math::TanOp>(pi * offset));
  return convert(where(isReflected, reflected, y), x.elementType());
}

} // namespace kerf
