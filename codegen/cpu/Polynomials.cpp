// Each function reduces its argument to a short range, and sums a series there.
// exp and erf in f32, which models spend time in, have minimax fits of the
// relative error, by Lawson's iteration. The others have Taylor's series, to as
// many terms as the type needs. test/e2e/test_cpu_arithmetic.py holds the
// results to their bounds.

#include "codegen/cpu/Polynomials.h"

#include "codegen/cpu/Floats.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numbers>

namespace kerf::cpu {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;
using std::numbers::pi;
using std::numbers::sqrt2;

/// A power series in `x`, which is at most `limit` in size, up to the terms
/// that are below `error`.
Floats series(Floats x, double limit, double error,
              function_ref<double(int)> coefficient) {
  SmallVector<double> all;
  for (int n = 0; std::abs(coefficient(n)) * std::pow(limit, n) > error; ++n)
    all.push_back(coefficient(n));
  return horner(x, all);
}

double factorial(int n) { return std::tgamma(n + 1); }
double alternating(int n) { return n % 2 ? -1 : 1; }
double roundingOf(Floats x) { return x.epsilon() / 4; }

/// Whether all lanes of `x` are a constant that is among `numbers`.
bool isOneOf(Value x, ArrayRef<double> numbers) {
  if (auto spread = x.getDefiningOp<vector::BroadcastOp>())
    x = spread.getSource();
  APFloat value(0.0);
  return matchPattern(x, m_ConstantFloat(&value)) &&
         llvm::is_contained(numbers, value.convertToDouble());
}

/// `result`, but what libm gives for `op` in the lanes that are `beyond` it.
Floats orFromLibm(Operation *op, Test beyond, Floats result) {
  ImplicitLocOpBuilder &b = result.builder();
  auto vector = dyn_cast<VectorType>(op->getResult(0).getType());
  auto call = [&](ValueRange operands) {
    return b
        .create(b.getLoc(), op->getName().getIdentifier(), operands,
                operands[0].getType())
        ->getResult(0);
  };
  auto unless = [&](Value condition, Value otherwise, auto then) {
    return scf::IfOp::create(
               b, condition,
               [&](OpBuilder &, Location) { scf::YieldOp::create(b, then()); },
               [&](OpBuilder &, Location) {
                 scf::YieldOp::create(b, otherwise);
               })
        .getResult(0);
  };
  if (!vector)
    return {b, unless(beyond.value, result,
                      [&] { return call(op->getOperands()); })};
  auto index = [&](int64_t n) { return arith::ConstantIndexOp::create(b, n); };
  auto mendLane = [&](OpBuilder &, Location, Value lane, ValueRange so) {
    auto at = [&](Value all) -> Value {
      return vector::ExtractOp::create(b, all, OpFoldResult(lane));
    };
    scf::YieldOp::create(
        b, unless(at(beyond.value), so[0], [&]() -> Value {
          Value exact = call(llvm::map_to_vector(op->getOperands(), at));
          return vector::InsertOp::create(b, exact, so[0], OpFoldResult(lane));
        }));
  };
  Value any =
      vector::ReductionOp::create(b, vector::CombiningKind::OR, beyond.value);
  return {b, unless(any, result, [&] {
            return scf::ForOp::create(b, index(0),
                                      index(vector.getNumElements()), index(1),
                                      Value(result), mendLane)
                .getResult(0);
          })};
}

//===- Exponentials -------------------------------------------------------===//

/// ln 2, with a first part whose products with exponents are exact.
constexpr double ln2High = 0x1.62e4p-1, ln2Low = 0x1.7f7d1cf79abcap-20;

/// Of a whole `n` within the normal exponents.
Floats powerOfTwo(Floats n) {
  return (n + (n.shifter() + n.exponentBias()))
      .onBits<arith::ShLIOp>(n.fractionBits());
}

/// exp(x) is 2^n (1 + rest).
struct Exponential {
  Floats n, rest;
};
/// `low` has further digits of x.
Exponential splitExponential(Floats x, double error,
                             std::optional<Floats> low = {}) {
  Floats n = (x * log2e).rounded(), high = fma(n, -ln2High, x);
  Floats r = low ? high + fma(n, -ln2Low, *low) : fma(n, -ln2Low, high);
  Floats tail = series(r, ln2 / 2, error,
                       [](int term) { return 1 / factorial(term + 2); });
  return {n, fma(r * r, tail, r)};
}

/// Beyond these, exp in f32 is 0 or infinite.
constexpr double minExpArgument = -87.4, maxExpArgument = 89;

/// exp(x) = 2^n exp(r), with r = x - n ln 2 as small as can be. The factors are
/// 2^(n - 1) and twice exp(r), as n may be 128. So a product below 2^-125.5 is
/// 0, and none is denormal, which would be slow to work with.
std::pair<Floats, Floats> factorsOfExp(Floats x) {
  // Adding this leaves the exponent field of 2^(n - 1) in the lowest bits.
  double shifter = x.shifter() + x.exponentBias() - 1;
  Floats shifted = fma(x, log2e, x.like(shifter));
  Floats r = fma(shifted - shifter, -ln2, x);
  // In pairs of terms, as the length of the chain is what limits the speed.
  Floats square = r * r;
  Floats twice = horner(r, {2 * 0.0418981016, 2 * 0.00829028431});
  twice = fma(twice, square, horner(r, {2 * 0.499991477, 2 * 0.166676372}));
  twice = fma(twice, square, horner(r, {2, 2 * 0.999999702}));
  return {shifted.onBits<arith::ShLIOp>(x.fractionBits()), twice};
}

Floats singleExp(Floats x) {
  auto [power, rest] = factorsOfExp(clamp(x, minExpArgument, maxExpArgument));
  return power * rest;
}

/// x sigmoid(x). Taken as one function, it is three instructions shorter.
Floats singleSilu(Floats x) {
  auto [power, rest] =
      factorsOfExp(-clamp(x, -maxExpArgument, -minExpArgument));
  return x / fma(power, rest, x.like(1));
}

/// It scales in two steps, so that it reaches both ends of the range.
Floats doubleExp(Floats x) {
  auto [n, rest] = splitExponential(clamp(x, -746, 710), roundingOf(x));
  Floats half = (n * 0.5).rounded();
  return (rest + 1) * powerOfTwo(half) * powerOfTwo(n - half);
}

Floats expm1(Floats x) {
  // Below, it rounds to -1; above, it overflows.
  Floats within = clamp(x, -40, (x.exponentBias() + 1.25) * ln2);
  auto [n, rest] = splitExponential(within, roundingOf(x));
  Floats half = powerOfTwo(n - 1);
  return where(abs(x) < roundingOf(x), x, 2 * fma(half, rest, half - 0.5));
}

/// Both are exp(|x|) / 2 far out, where that is finite for longer than exp is.
Floats hyperbolic(Floats x, bool isSine) {
  Test isFar = abs(x) > 80;
  Floats t = expm1(where(isFar, 0.5 * abs(x), abs(x))), e = t + 1;
  Floats y = where(isFar, 0.5 * t * t, 0.5 * (isSine ? t + t / e : e + 1 / e));
  return isSine ? copySign(y, x) : y;
}

Floats doubleTanh(Floats x) {
  Floats t = expm1(2 * clamp(abs(x), 0, 20));
  return copySign(t / (t + 2), x);
}

/// x P(x^2) / Q(x^2). It passes 1 before the ends of its range, so that GELU's
/// tails are exact.
Floats singleErf(Floats x) {
  x = clamp(x, -4.2, 4.2);
  Floats square = x * x;
  Floats p = horner(square, {1.12837911, 0.187562332, 0.0524448305,
                             0.00366187096, 0.000285825168, 2.11669408e-06});
  Floats q = horner(square, {1, 0.499555677, 0.112998903, 0.014760741,
                             0.00114333676, 3.88260996e-05});
  return clamp(x * p / q, -1, 1);
}

//===- Logarithms ---------------------------------------------------------===//

/// Of a normal, positive `x`, times 2^`scale`. With x = 2^n m and m near 1, it
/// is n ln 2 + 2 atanh((m - 1) / (m + 1)).
struct Logarithm {
  Floats n, f;    // f is m - 1.
  Floats s, tail; // ln m is s (2 + tail).
};
Logarithm splitLogarithm(Floats x, Floats scale, double error) {
  int bits = x.fractionBits();
  Floats one = x.like(1), unit = x.like(std::ldexp(1, bits));
  Floats field =
      x.onBits<arith::AddIOp>(one.onBits<arith::SubIOp>(x.like(sqrt2 / 2)))
          .onBits<arith::ShRUIOp>(bits);
  Floats n =
      field.onBits<arith::OrIOp>(unit) - (unit + x.exponentBias()) + scale;
  Floats f = x.onBits<arith::SubIOp>(field.onBits<arith::ShLIOp>(bits))
                 .onBits<arith::AddIOp>(one) -
             1;
  constexpr double maxRatio = (sqrt2 - 1) / (sqrt2 + 1),
                   maxSquare = maxRatio * maxRatio;
  Floats s = f / (f + 2), square = s * s;
  Floats tail = square * series(square, maxSquare, error / maxSquare,
                                [](int term) { return 2.0 / (2 * term + 3); });
  return {n, f, s, tail};
}

Floats logOfNormal(Floats x, Floats scale, double error) {
  auto [n, f, s, tail] = splitLogarithm(x, scale, error);
  // 2s is f - sf, which keeps the division's rounding out of the first term.
  return fma(n, ln2High, fma(n, ln2Low, fma(s, tail - f, f)));
}

/// `y`, or the logarithm of `x` if that is not finite.
Floats atEndsOfLog(Floats x, Floats y) {
  return where(x > 0 & x < INFINITY, y,
               where(x.equals(0), -INFINITY, where(x < 0, NAN, x)));
}

Floats log(Floats x) {
  Test isDenormal = x < std::ldexp(1, 1 - x.exponentBias());
  return atEndsOfLog(
      x, logOfNormal(where(isDenormal, x * (1 / x.epsilon()), x),
                     where(isDenormal, -x.fractionBits(), x.like(0)),
                     roundingOf(x)));
}

/// Of 1 + x, times 2^`scale`. The second term makes up for that sum's rounding.
Floats log1p(Floats x, Floats scale) {
  Floats sum = x + 1;
  Floats y = logOfNormal(sum, scale, roundingOf(x)) + (x - (sum - 1)) / sum;
  return where(abs(x) < roundingOf(x), x, atEndsOfLog(sum, y));
}

/// log1p(`near`), or log(2 x) where x is so large that the two agree.
Floats inverseHyperbolic(Floats x, Floats near) {
  Test isFar = x > 1 / x.epsilon();
  return log1p(where(isFar, x, near), where(isFar, 1, x.like(0)));
}

Floats asinh(Floats x) {
  Floats size = abs(x), square = x * x;
  return copySign(
      inverseHyperbolic(size, size + square / (1 + sqrt(1 + square))), x);
}

Floats acosh(Floats x) {
  Floats t = x - 1;
  return where(x < 1, NAN, inverseHyperbolic(x, t + sqrt(t * (t + 2))));
}

Floats atanh(Floats x) {
  return copySign(0.5 * log1p(2 * abs(x) / (1 - abs(x)), x.like(0)), x);
}

/// x^y, given that `power` of |x|. `y` is below 2^31.
Floats withSignOfPower(Floats x, Floats y, Floats power) {
  Test isFraction = y.rounded().differs(y);
  Test isOdd = (y + y.shifter()).hasBit(0) & (y.rounded() - y).equals(0);
  Test isNegative = x < 0;
  return where(isNegative & abs(x) < INFINITY & isFraction, NAN,
               where(isOdd, copySign(power, x), power));
}

/// The first 26 bits of an f64. The product of two such is exact.
Floats headOf(Floats x) { return x.onBits<arith::AndIOp>(-(1LL << 27)); }

/// The logarithm, and its product with y, are each kept as a head and the rest.
/// That has the digits for results within about 10^14 either way.
Floats doublePow(Operation *op, Floats x, Floats y) {
  constexpr double maxExponent = 32;
  Floats size = abs(x);
  auto [n, f, s, tail] = splitLogarithm(size, x.like(0), roundingOf(x) / 64);
  Floats sHead = headOf(s), sumHead = headOf(f + 2);
  Floats sRest = (f - sHead * sumHead - sHead * (f - (sumHead - 2))) / (f + 2);
  Floats small = fma(n, ln2Low, fma(s, tail, 2 * sRest));
  Floats head = headOf(n * ln2High + 2 * sHead + small);
  Floats rest = n * ln2High - head + 2 * sHead + small;
  Floats high = headOf(y) * head, low = fma(y - headOf(y), head, y * rest);
  Exponential power = splitExponential(high, roundingOf(x), low);
  return orFromLibm(
      op,
      abs(high).isNotBelow(maxExponent) | size < 0x1p-1022 |
          size.isNotBelow(INFINITY) | abs(y).isNotBelow(0x1p30),
      withSignOfPower(x, y, (power.rest + 1) * powerOfTwo(power.n)));
}

/// In f64, whose spare digits cover what a large exponent magnifies.
Floats singlePow(Floats narrowBase, Floats narrowExponent) {
  constexpr double error = 1e-10;
  Floats x = narrowBase.widened(), y = narrowExponent.widened(), size = abs(x);
  Floats logarithm =
      atEndsOfLog(size, logOfNormal(size, x.like(0), error / 128));
  auto [n, rest] = splitExponential(clamp(y * logarithm, -110, 90), error);
  Floats power =
      where(y.equals(0) | size.equals(1), 1, (rest + 1) * powerOfTwo(n));
  // Any larger exponent is as whole and as even as these.
  return withSignOfPower(x, clamp(y, -0x1p30, 0x1p30), power).narrowed();
}

/// Whether LLVM makes a root, a square or a reciprocal of such a power.
bool isPlainExponent(Value exponent) {
  return isOneOf(exponent, {0.5, 1, 2, -1});
}

/// In f64 the product is exact, while the quotient has at most 29 bits.
Floats singleRemainder(Operation *op, Floats narrowX, Floats narrowY) {
  constexpr double maxQuotient = 0x1p29;
  Floats x = narrowX.widened(), y = narrowY.widened(), quotient = x / y;
  Floats rest = fma(-quotient.truncated(), y, x).narrowed();
  return orFromLibm(
      op, abs(quotient).isNotBelow(maxQuotient) | abs(narrowY).equals(INFINITY),
      copySign(rest, narrowX));
}

/// With y in two parts, each product and each difference is exact. The quotient
/// may have been rounded up to a whole number.
Floats doubleRemainder(Operation *op, Floats x, Floats y) {
  constexpr double maxQuotient = 0x1p26;
  Floats size = abs(x), divisor = abs(y), quotient = size / divisor;
  Floats whole = quotient.truncated(), head = headOf(divisor);
  Floats rest = fma(-whole, divisor - head, fma(-whole, head, size));
  return orFromLibm(op,
                    quotient.isNotBelow(maxQuotient) |
                        (size + divisor).isNotBelow(0x1p1023),
                    copySign(where(rest < 0, rest + divisor, rest), x));
}

//===- Circular functions -------------------------------------------------===//

/// The sine and the cosine of what is left of `x` after whole quarter turns.
struct QuarterTurns {
  /// Up to here, the turns times each of the first two parts of pi / 2 is
  /// exact.
  static constexpr double limit = 0x1p20;

  static QuarterTurns of(Floats x) {
    Floats wide = x.isDouble() ? x : x.widened();
    Floats n = (wide * (2 / pi)).rounded(), r = wide;
    for (double part :
         {0x1.921fb544p0, 0x42d18469p-64, 0x898cc51701b839a2p-128})
      r = fma(n, -part, r);
    if (!x.isDouble()) {
      n = n.narrowed();
      r = r.narrowed();
    }
    constexpr double maxSquare = pi * pi / 16;
    Floats square = r * r;
    auto tail = [&](int first) {
      return square * series(square, maxSquare, roundingOf(x), [&](int term) {
               return -alternating(term) / factorial(2 * term + first);
             });
    };
    return {n, where(x.equals(0), x, fma(r, tail(3), r)), 1 + tail(2)};
  }

  /// Of x and so many more quarter turns.
  Floats sine(int more) const {
    Floats turns = count + (count.shifter() + more);
    Floats y = where(turns.hasBit(0), restCosine, restSine);
    return where(turns.hasBit(1), -y, y);
  }

  Floats count, restSine, restCosine;
};

Floats circular(Operation *op, Floats x) {
  QuarterTurns turns = QuarterTurns::of(x);
  Floats y = isa<math::TanOp>(op) ? turns.sine(0) / turns.sine(1)
                                  : turns.sine(isa<math::CosOp>(op));
  return orFromLibm(op, abs(x) > QuarterTurns::limit, y);
}

/// Of the slope rise / run, neither of which is negative. It is measured from
/// the nearest eighth of a turn.
Floats angle(Floats rise, Floats run) {
  constexpr double maxSlope = sqrt2 - 1, maxSquare = maxSlope * maxSlope;
  Test isSteep = rise * maxSlope > run, isFlat = rise < run * maxSlope;
  Floats t = where(isFlat, rise, where(isSteep, -run, rise - run)) /
             where(isFlat, run, where(isSteep, rise, rise + run));
  Floats square = t * t;
  Floats tail = square * series(square, maxSquare, roundingOf(t) / maxSquare,
                                [](int term) {
                                  return -alternating(term) / (2 * term + 3);
                                });
  return where(isFlat, 0, where(isSteep, pi / 2, t.like(pi / 4))) +
         fma(t, tail, t);
}

Floats otherLeg(Floats x) { return sqrt((1 - x) * (1 + x)); }

Floats acos(Floats x) {
  Floats y = angle(otherLeg(x), abs(x));
  return where(x < 0, pi - y, y);
}

/// Whether `y` is 1 / (1 + exp(-x)).
bool isSigmoidOf(Value y, Value x) {
  using matchers::m_Any;
  auto power = m_Op<math::ExpOp>(m_Op<arith::NegFOp>(matchers::m_Val(x)));
  Value above, sum, added;
  return matchPattern(y, m_Op<arith::DivFOp>(m_Any(&above), m_Any(&sum))) &&
         (matchPattern(sum, m_Op<arith::AddFOp>(m_Any(&added), power)) ||
          matchPattern(sum, m_Op<arith::AddFOp>(power, m_Any(&added)))) &&
         isOneOf(above, 1) && isOneOf(added, 1);
}

void expandIfSilu(arith::MulFOp op) {
  Value x = op.getLhs(), gate = op.getRhs();
  if (isSigmoidOf(x, gate))
    std::swap(x, gate);
  if (!getElementTypeOrSelf(x).isF32() || !isSigmoidOf(gate, x))
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  op.replaceAllUsesWith(Value(singleSilu({b, x})));
  op.erase();
}

/// Null for an operation that stays.
Value expand(Operation *op) {
  using namespace math;
  ImplicitLocOpBuilder b(op->getLoc(), op);
  Floats x(b, op->getOperand(0)), y(b, op->getOperands().back());
  bool isSingle = !x.isDouble();
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](ExpOp) { return isSingle ? singleExp(x) : doubleExp(x); })
      .Case([&](ExpM1Op) { return expm1(x); })
      .Case<SinhOp, CoshOp>(
          [&](auto) { return hyperbolic(x, isa<SinhOp>(op)); })
      .Case([&](TanhOp) { return isSingle ? Value() : doubleTanh(x); })
      .Case([&](ErfOp) { return isSingle ? singleErf(x) : Value(); })
      .Case([&](LogOp) { return log(x); })
      .Case([&](Log1pOp) { return log1p(x, x.like(0)); })
      .Case([&](AsinhOp) { return asinh(x); })
      .Case([&](AcoshOp) { return acosh(x); })
      .Case([&](AtanhOp) { return atanh(x); })
      .Case([&](PowFOp) {
        if (isPlainExponent(y))
          return Value();
        return Value(isSingle ? singlePow(x, y) : doublePow(op, x, y));
      })
      .Case([&](arith::RemFOp) {
        return Value(isSingle ? singleRemainder(op, x, y)
                              : doubleRemainder(op, x, y));
      })
      .Case<SinOp, CosOp, TanOp>([&](auto) { return circular(op, x); })
      .Case([&](AtanOp) { return copySign(angle(abs(x), x.like(1)), x); })
      .Case([&](AsinOp) { return copySign(angle(abs(x), otherLeg(x)), x); })
      .Case([&](AcosOp) { return acos(x); })
      .Default(Value());
}

} // namespace

void expandPolynomials(ModuleOp code) {
  code.walk(expandIfSilu);
  code.walk([](Operation *op) {
    if (!isa<math::MathDialect>(op->getDialect()) && !isa<arith::RemFOp>(op))
      return;
    if (Value result = expand(op)) {
      op->getResult(0).replaceAllUsesWith(result);
      op->erase();
    }
  });
}

} // namespace kerf::cpu
