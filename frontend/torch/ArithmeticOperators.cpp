// Arithmetic, logic and the functions of mathematics.

#include "frontend/formulas/Elementwise.h"
#include "frontend/formulas/Functions.h"
#include "frontend/torch/Operators.h"

#include <numbers>

namespace kerf::torch {
namespace {

bool isBool(Tensor x) { return x.elementType().isInteger(1); }

Tensor scaled(Node &n, Tensor x, Key factor) {
  return n.has(factor) ? x * n[factor] : x;
}

/// PyTorch raises an error where integers are divided by zero.
Tensor divisorOf(Node &n) {
  Tensor divisor = n[1];
  if (!divisor.elementType().isFloat())
    n.check(notEqual(divisor, 0) |
                equal(n.graph.sizes(numElements(n[0].shape()), {}), 0),
            "an integer divisor must not be zero");
  return divisor;
}

Tensor importDivide(Node &n) {
  StringRef rounding = n.choice("rounding_mode", {"none", "floor", "trunc"});
  Tensor a = n[0], b = divisorOf(n);
  if (rounding == "floor")
    return flooredQuotient(a, b);
  return rounding == "trunc" && a.elementType().isFloat() ? truncate(a / b)
                                                          : a / b;
}

Tensor importPow(Node &n) {
  Tensor base = n[0];
  if (isBool(base))
    return base | (n[1] ^ 1);
  double exponent = n.item(1).number && base.elementType().isFloat()
                        ? n.item(1).number->constant().value_or(1)
                        : 1;
  if (std::abs(exponent) == 0.5)
    return exponent > 0 ? sqrt(base) : 1 / sqrt(base);
  return exponent == -1 || exponent == -2 ? 1 / pow(base, -exponent)
                                          : mixedPow(base, n[1]);
}

Tensor importRound(Node &n) {
  Tensor x = n[0];
  int64_t decimals = n.integer("decimals", 0);
  if (!x.elementType().isFloat())
    return decimals < 0 ? n.graph.fail("integers cannot be rounded to tens")
                        : x;
  double scale = std::pow(10.0, std::abs(double(decimals)));
  return decimals < 0 ? round(x / scale) * scale : round(x * scale) / scale;
}

Tensor importClamp(Node &n) {
  Tensor x = n.has("min") ? maximum(n[0], n["min"]) : n[0];
  return n.has("max") ? minimum(x, n["max"]) : x;
}

Tensor importNanToNum(Node &n) {
  Tensor x = n[0];
  auto type = dyn_cast<FloatType>(n.type());
  double largest =
      type ? APFloat::getLargest(type.getFloatSemantics()).convertToDouble()
           : 0;
  Tensor ifNaN = n.operand("nan", 0), above = n.operand("posinf", largest),
         below = n.operand("neginf", -largest);
  if (!type)
    return x;
  return where(
      isNaN(x), ifNaN,
      where(equal(x, INFINITY), above, where(equal(x, -INFINITY), below, x)));
}

/// Euclid's, for as long as any pair is not done.
Tensor greatestCommonDivisor(Tensor a, Tensor b) {
  // Two neighbouring Fibonacci numbers of 64 bits take this long.
  constexpr int64_t maxSteps = 94;
  Shape shape = broadcastShapes(a.graph(), a.shape(), b.shape());
  return loop(
      a.graph(), maxSteps,
      {broadcastTo(abs(a), shape), broadcastTo(abs(b), shape)},
      [](const SymInt &, const Tensors &pair) {
        Tensor rest = pair[0] % pair[1];
        return Iteration{
            {where(equal(pair[1], 0), pair[0], pair[1]), rest},
            {},
            readSize(reduce(Combiner::Max, flatten(notEqual(rest, 0)), 0), 0,
                     1)};
      })[0];
}

/// Whether each element is within the tolerances of the other's.
Tensor areClose(Node &n) {
  auto [a, b] = n.promoted(0, 1);
  Type real = a.elementType().isFloat() ? scalarTypeOf(a.elementType())
                                        : n.graph.ops.getF32Type();
  Tensor gap = abs(convert(a, real) - convert(b, real));
  Tensor allowed =
      n.real("atol", 1e-8) + abs(n.real("rtol", 1e-5) * convert(b, real));
  Tensor close = equal(a, b) | ((gap < INFINITY) & (gap <= allowed));
  return n.flag("equal_nan") ? close | (isNaN(a) & isNaN(b)) : close;
}

Number allOf(Tensor truths) {
  return Number::truth(
      readSize(reduce(Combiner::Min, flatten(truths), 0), 0, 1));
}

void addArithmetic(OperatorTable &table) {
  table.add("add", [](Node &n) {
    Tensor a = n[0], b = scaled(n, n[1], "alpha");
    return isBool(a) ? a | b : a + b;
  });
  table.add("sub subtract",
            [](Node &n) { return n[0] - scaled(n, n[1], "alpha"); });
  table.add("rsub", [](Node &n) { return n[1] - scaled(n, n[0], "alpha"); });
  table.add("mul multiply", [](Node &n) { return n[0] * n[1]; });
  table.add("div divide true_divide", importDivide);
  table.add("floor_divide",
            [](Node &n) { return flooredQuotient(n[0], divisorOf(n)); });
  table.add("remainder",
            [](Node &n) { return flooredMod(n[0], divisorOf(n)); });
  table.add("fmod", [](Node &n) { return n[0] % divisorOf(n); });
  table.add("pow float_power", importPow);
  table.add("addcmul",
            [](Node &n) { return n[0] + scaled(n, n[1], "value") * n[2]; });
  table.add("prims::fma", [](Node &n) { return n[0] * n[1] + n[2]; });
  table.add("addcdiv",
            [](Node &n) { return n[0] + scaled(n, n[1], "value") / n[2]; });
  table.add("lerp", [](Node &n) {
    Tensor from = n[0], to = n[1], weight = n[2];
    return where(abs(weight) < 0.5, from + weight * (to - from),
                 to - (to - from) * (1 - weight));
  });
  table.add("gcd", [](Node &n) { return greatestCommonDivisor(n[0], n[1]); });
  table.add("lcm", [](Node &n) {
    return abs(n[0] / greatestCommonDivisor(n[0], n[1]) * n[1]);
  });

  table.add("neg negative", [](Node &n) { return -n[0]; });
  table.add("abs absolute", [](Node &n) { return abs(n[0]); });
  table.add("square", [](Node &n) { return n[0] * n[0]; });
  table.add("reciprocal", [](Node &n) { return 1 / n[0]; });
  table.add("sign sgn", [](Node &n) {
    return convert(n[0] > 0, n.computeType()) -
           convert(n[0] < 0, n.computeType());
  });
  for (auto [names, rounding] :
       {std::pair<StringRef, Tensor (*)(Tensor)>{"floor", floor},
        {"ceil", ceil},
        {"trunc fix", truncate}})
    table.add(names, [rounding](Node &n) {
      return n.type().isFloat() ? rounding(n[0]) : n[0];
    });
  table.add("round", importRound);
  table.add("frac", [](Node &n) { return n[0] - truncate(n[0]); });

  table.add("clamp clip clamp_min clamp_max", importClamp);
  table.add("maximum max.other", [](Node &n) { return maximum(n[0], n[1]); });
  table.add("minimum min.other", [](Node &n) { return minimum(n[0], n[1]); });
  table.add("fmax", [](Node &n) {
    return where(isNaN(n[1]) | (n[0] > n[1]), n[0], n[1]);
  });
  table.add("fmin", [](Node &n) {
    return where(isNaN(n[1]) | (n[0] < n[1]), n[0], n[1]);
  });
  table.add("nan_to_num", importNanToNum);
}

void addFunctions(OperatorTable &table) {
  for (StringRef name :
       {"acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "erf",
        "exp", "expm1", "log", "log1p", "sin", "sinh", "sqrt", "tan", "tanh"})
    table.add(name, [name](Node &n) {
      return applyReal("math." + name.str(), n[0]);
    });
  for (auto [names, function] :
       {std::pair<StringRef, Tensor (*)(Tensor)>{"log2", binaryLogarithm},
        {"log10", decimalLogarithm},
        {"erfc special_erfc", erfc},
        {"special_erfcx", erfcx},
        {"special_ndtri", normalQuantile},
        {"i0 special_i0", besselI0},
        {"erfinv special_erfinv", inverseErf},
        {"lgamma special_gammaln", logGamma},
        {"digamma special_digamma", digamma}})
    table.add(names, [function](Node &n) { return function(n[0]); });
  table.add("rsqrt", [](Node &n) { return 1 / sqrt(n[0]); });
  table.add("exp2", [](Node &n) { return pow(2, n[0]); });
  table.add("atan2 arctan2", [](Node &n) { return atan2(n[0], n[1]); });
  table.add("angle", [](Node &n) {
    return where(isNaN(n[0]), n[0],
                 convert(n[0] < 0, n.computeType()) * std::numbers::pi);
  });
  table.add("sinc special_sinc", [](Node &n) {
    Tensor angle = n[0] * std::numbers::pi;
    return where(equal(angle, 0), 1, applyReal<math::SinOp>(angle) / angle);
  });
  table.add("logit special_logit", [](Node &n) {
    Tensor x = n[0];
    if (double margin = n.real("eps", -1); margin >= 0) {
      Tensor least = n["eps"], most = 1 - least;
      x = where(x < least, least, where(x > most, most, x));
    }
    return log(x / (1 - x));
  });
  table.add("hypot", [](Node &n) { return hypot(n[0], n[1]); });
  table.add("logaddexp", [](Node &n) {
    // Equal infinities have no difference.
    return maximum(n[0], n[1]) +
           log1p(exp(-where(equal(n[0], n[1]), 0, abs(n[0] - n[1]))));
  });
  table.add("xlogy", [](Node &n) {
    return where(equal(n[0], 0) & equal(n[1], n[1]), 0, n[0] * log(n[1]));
  });

  table.add("signbit", [](Node &n) { return signBit(n.tensor(0)); });
  table.add("copysign", [](Node &n) { return copySign(n[0], n[1]); });
  table.add("nextafter",
            [](Node &n) { return nextAfter(n.factor(0), n.factor(1)); });
  table.add("ldexp",
            [](Node &n) { return timesPowerOfTwo(n[0], n.tensor(1)); });
  table.add("frexp", [](Node &n) {
    auto [fraction, exponent] = fractionAndExponent(n[0]);
    return Outputs{fraction, exponent};
  });
}

void addLogic(OperatorTable &table) {
  using Binary = Tensor (*)(Operand, Operand);
  for (auto [names, compare] : {std::pair<StringRef, Binary>{"eq", equal}, {"ne not_equal", notEqual},
                                {"lt less", operator<}, {"le less_equal", operator<=},
                                {"gt greater", operator>}, {"ge greater_equal", operator>=}})
    table.add(names, [compare](Node &n) {
      return std::apply(compare, n.promoted(0, 1));
    });
  table.add("isclose", areClose);
  table.add("allclose", [](Node &n) { return Item(allOf(areClose(n))); });
  table.add("equal", [](Node &n) {
    auto [a, b] = n.promoted(0, 1);
    if (a.shape() != b.shape() &&
        (!isStatic(a.shape()) || !isStatic(b.shape())))
      n.graph.fail("the shapes may or may not be equal");
    return Item(a.shape() == b.shape() ? allOf(equal(a, b)) : Number::truth(0));
  });
  table.add("isnan", [](Node &n) { return isNaN(n.tensor(0)); });
  table.add("isinf", [](Node &n) {
    return equal(abs(n.as(0, n.graph.ops.getF64Type())), INFINITY);
  });
  table.add("isfinite", [](Node &n) {
    return abs(n.as(0, n.graph.ops.getF64Type())) < INFINITY;
  });

  auto truth = [](Node &n, int position) {
    return n.as(position, n.graph.ops.getI1Type());
  };
  for (auto [name, combine] : {std::pair<StringRef, Binary>{"and", operator&}, {"or", operator|}, {"xor", operator^}}) {
    table.add(formatText("bitwise_{0} __{0}__", name),
              [combine](Node &n) { return combine(n[0], n[1]); });
    table.add(formatText("logical_{}", name),
              [=](Node &n) { return combine(truth(n, 0), truth(n, 1)); });
  }
  table.add("bitwise_not", [](Node &n) { return n[0] ^ -1; });
  table.add("logical_not", [=](Node &n) { return truth(n, 0) ^ 1; });
  table.add("bitwise_left_shift __lshift__",
            [](Node &n) { return shift(n[0], n[1], true); });
  table.add("bitwise_right_shift __rshift__",
            [](Node &n) { return shift(n[0], n[1], false); });
  table.add("where", [=](Node &n) {
    return where(truth(n, 0), n.factor(1), n.factor(2));
  });
  table.add("masked_fill", [=](Node &n) {
    return where(truth(n, 1), n.factor(2), n.factor(0));
  });
}

} // namespace

void addArithmeticOperators(OperatorTables &tables) {
  addArithmetic(tables.fresh);
  addFunctions(tables.fresh);
  addLogic(tables.fresh);
}

} // namespace kerf::torch
