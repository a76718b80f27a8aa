#include "frontend/formulas/Elementwise.h"

#include "ir/Constants.h"

#include <numbers>

namespace kerf {
namespace {

/// Whether the float `type` has each value that `x` may have.
bool holdsExactly(Type type, Tensor x) {
  Type own = x.elementType();
  if (own.getIntOrFloatBitWidth() + !own.isFloat() <=
      type.getIntOrFloatBitWidth())
    return true;
  // Beyond 2^24, a number may have been rounded on its way here.
  std::optional<std::vector<double>> values = knownReals(x.value());
  return values && llvm::all_of(*values, [](double value) {
           return float(value) == value && std::abs(value) <= 0x1p24;
         });
}

/// Null unless the inputs are single sizes, of which the second is positive.
Tensor moduloOfSizes(Tensor dividend, Tensor divisor) {
  std::optional<Shape> a = knownIntegers(dividend.value()),
                       b = knownIntegers(divisor.value());
  if (!a || !b || a->size() != 1 || b->size() != 1 ||
      !dividend.elementType().isSignlessInteger(64) ||
      divisor.elementType() != dividend.elementType() ||
      !provablyLess(0, b->front()))
    return {};
  return dividend.graph().sizes(
      mod(a->front(), b->front()),
      Shape(std::max(dividend.rank(), divisor.rank()), 1));
}

} // namespace

Tensor mixedPow(Tensor base, Tensor exponent) {
  GraphBuilder &graph = base.graph();
  Type type = base.elementType(), f64 = graph.ops.getF64Type(),
       i64 = graph.ops.getI64Type();
  auto powerAs = [&](Type wide, Tensor to) {
    return pow(convert(base, wide), convert(to, wide));
  };
  if (exponent.elementType() == type && !isUnsigned(type))
    return pow(base, exponent);
  if (type.isInteger() && exponent.elementType().isInteger())
    return convert(powerAs(i64, exponent), type);
  if (type.isFloat() && holdsExactly(scalarTypeOf(type), exponent))
    return relabel(powerAs(scalarTypeOf(type), exponent), type);
  if (type.isInteger()) {
    // A GPU's pow may be two units in the last place off, which would make the
    // square root of 9 round down to 2.
    Tensor power = powerAs(f64, exponent), whole = round(power);
    return convert(
        where(abs(power - whole) <= abs(power) * 0x1p-51, whole, power), type);
  }
  if (holdsExactly(f64, exponent))
    return convert(powerAs(f64, exponent), type);
  // Even f64 may round a 64-bit integer, but an even one stays even.
  Tensor odd = exponent % 2;
  return convert(powerAs(f64, exponent - odd) * powerAs(f64, odd), type);
}

Tensor flooredMod(Tensor dividend, Tensor divisor) {
  Tensor rest = dividend % divisor;
  if (Tensor size = moduloOfSizes(dividend, divisor))
    return size;
  Tensor isNegative = divisor < 0;
  rest = where(notEqual(rest, 0) & ((rest < 0) ^ isNegative), rest + divisor,
               rest);
  if (!rest.elementType().isFloat())
    return rest;
  return where(isNegative, -abs(rest), abs(rest));
}

Tensor flooredQuotient(Tensor dividend, Tensor divisor) {
  // The remainder is exact, unlike the quotient of two reals.
  Tensor rest = dividend % divisor, quotient = (dividend - rest) / divisor;
  quotient = where(notEqual(rest, 0) & ((rest < 0) ^ (divisor < 0)),
                   quotient - 1, quotient);
  if (!quotient.elementType().isFloat())
    return quotient;
  return where(equal(divisor, 0), dividend / divisor, round(quotient));
}

Tensor elu(Tensor x, double alpha) {
  return where(x < 0, alpha * applyReal<math::ExpM1Op>(x), x);
}

Tensor softplus(Tensor x) {
  return maximum(x, 0) + applyReal<math::Log1pOp>(exp(-abs(x)));
}

Tensor tanhGelu(Tensor x) {
  // (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel where u < 0.
  double scale = 2 * std::sqrt(2 / std::numbers::pi);
  return x * sigmoid(scale * (x + 0.044715 * x * x * x));
}

} // namespace kerf
