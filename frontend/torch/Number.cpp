#include "frontend/torch/Number.h"

#include "frontend/formulas/Functions.h"
#include "ir/Constants.h"

#include "llvm/ADT/StringExtras.h"

namespace kerf::torch {
namespace {

/// Sizes have 31 bits, so sums and products of such fractions fit f64.
constexpr int64_t finestFraction = 1 << 10;

Number ratio(SymInt value, SymInt divisor) {
  if (divisor.isConstant() && mod(value, divisor) == 0)
    return {Number::Kind::Real, floorDiv(value, divisor)};
  return {Number::Kind::Real, std::move(value), std::move(divisor)};
}

/// Whether floating point holds `x` exactly.
bool isExact(const Number &x) {
  int64_t divisor = x.divisor.constant().value_or(0);
  return !x.inexact && divisor <= finestFraction &&
         llvm::isPowerOf2_64(divisor);
}

Number negation(const Number &truth) { return Number::truth(1 - truth.value); }

class Arithmetic {
public:
  explicit Arithmetic(GraphBuilder &graph) : graph(graph) {}

  Tensor real(const Number &x) { return x.as(graph, graph.ops.getF64Type()); }

  Number add(const Number &a, const Number &b) {
    if (!a.isReal() && !b.isReal())
      return Number::integer(a.value + b.value);
    if (!isExact(a) || !isExact(b))
      return Number::real(real(a) + real(b));
    SymInt common = max(a.divisor, b.divisor);
    return ratio(a.value * floorDiv(common, a.divisor) +
                     b.value * floorDiv(common, b.divisor),
                 common);
  }

  Number multiply(const Number &a, const Number &b) {
    if (!a.isReal() && !b.isReal())
      return Number::integer(a.value * b.value);
    return isExact(a) && isExact(b)
               ? ratio(a.value * b.value, a.divisor * b.divisor)
               : Number::real(real(a) * real(b));
  }

  Number negate(const Number &x) { return multiply(x, Number::integer(-1)); }
  Number subtract(const Number &a, const Number &b) {
    return add(a, negate(b));
  }

  Number divide(const Number &a, const Number &b) {
    int64_t sign = provablyLess(b.value, 0) ? -1 : 1;
    return isExact(a) && isExact(b) && provablyLess(0, b.value * sign)
               ? ratio(a.value * b.divisor * sign, a.divisor * b.value * sign)
               : Number::real(real(a) / real(b));
  }

  Number floorDivide(const Number &a, const Number &b) {
    if (a.isReal() || b.isReal())
      return Number::real(floor(real(a) / real(b)));
    int64_t sign = provablyLess(b.value, 0) ? -1 : 1;
    // A size that is 0 divides only those of empty tensors.
    graph.require(Relation::Ordered, b.value == 0 ? 1 : 0, b.value * sign,
                  "a divisor");
    return Number::integer(floorDiv(a.value * sign, b.value * sign));
  }

  Number modulo(const Number &a, const Number &b) {
    if (!a.isReal() && !b.isReal() && provablyLessEqual(0, b.value) &&
        b.value != 0)
      return Number::integer(mod(a.value, b.value));
    return subtract(a, multiply(floorDivide(a, b), b));
  }

  Number power(const Number &base, const Number &exponent) {
    // Of a size, a higher one would overflow.
    constexpr int64_t maxExponent = 8;
    int64_t count = exponent.value.constant().value_or(-1);
    if (base.isReal() || exponent.isReal() || count < 0 ||
        count > maxExponent || complexity(base.value) > maxExponent) {
      Number result = Number::real(pow(real(base), real(exponent)));
      bool isWhole = !base.isReal() && !exponent.isReal() &&
                     provablyLessEqual(0, exponent.value);
      return isWhole ? nearest(result) : result;
    }
    return Number::integer(numElements(Shape(count, base.value)));
  }

  Number lessEqual(const Number &a, const Number &b) {
    if (a.isReal() || b.isReal())
      return Number::truth(readSize(real(a) <= real(b), 0, 1));
    Number truth = Number::truth(oneIfPositive(b.value - a.value + 1));
    truth.comparison = {Relation::Ordered, a.value, b.value};
    return truth;
  }

  Number less(const Number &a, const Number &b) {
    return a.isReal() || b.isReal()
               ? Number::truth(readSize(real(a) < real(b), 0, 1))
               : lessEqual(Number::integer(a.value + 1), b);
  }

  Number equals(const Number &a, const Number &b) {
    if (a.isReal() || b.isReal())
      return Number::truth(readSize(equal(real(a), real(b)), 0, 1));
    Number truth = Number::truth(
        1 - oneIfPositive(max(a.value - b.value, b.value - a.value)));
    truth.comparison = {Relation::Equal, a.value, b.value};
    return truth;
  }

  Number differs(const Number &a, const Number &b) {
    if (!a.isReal() && !b.isReal() && provablyLessEqual(b.value, a.value))
      return less(b, a);
    return negation(equals(a, b));
  }

  Number extreme(bool isLargest, const Number &a, const Number &b) {
    if (a.isReal() || b.isReal())
      return Number::real((isLargest ? maximum : minimum)(real(a), real(b)));
    return {std::max(a.kind, b.kind),
            isLargest ? max(a.value, b.value) : min(a.value, b.value)};
  }

  Number choose(const Number &condition, const Number &a, const Number &b) {
    if (a.isReal() || b.isReal())
      return Number::real(
          where(condition.as(graph, graph.ops.getI1Type()), real(a), real(b)));
    return {std::max(a.kind, b.kind),
            b.value + condition.value * (a.value - b.value)};
  }

  Number down(const Number &x) {
    return Number::integer(x.inexact ? readSize(floor(x.inexact))
                                     : floorDiv(x.value, x.divisor));
  }
  Number up(const Number &x) {
    return Number::integer(x.inexact ? readSize(ceil(x.inexact))
                                     : ceilDiv(x.value, x.divisor));
  }
  Number towardsZero(const Number &x) {
    return !x.inexact && provablyLessEqual(0, x.value)
               ? down(x)
               : Number::integer(readSize(real(x)));
  }
  Number nearest(const Number &x) {
    return Number::integer(readSize(round(real(x))));
  }

private:
  GraphBuilder &graph;
};

/// Whether `function` is one of `names`, which have spaces between them.
bool isAmong(StringRef function, StringRef names) {
  return llvm::is_contained(llvm::split(names, ' '), function);
}

std::optional<Number> applyUnary(Arithmetic math, StringRef function,
                                 const Number &x) {
  auto is = [&](StringRef names) { return isAmong(function, names); };
  if (is("Integer Identity"))
    return x;
  if (is("ToFloat Float float sym_float"))
    return x.isReal() ? x : ratio(x.value, 1);
  if (is("-"))
    return math.negate(x);
  if (is("Not not sym_not"))
    return x.kind == Number::Kind::Truth ? negation(x) : math.equals(x, {});
  if (is("Abs abs"))
    return math.extreme(true, x, math.negate(x));
  if (is("FloorToInt floor"))
    return math.down(x);
  if (is("CeilToInt ceiling ceil"))
    return math.up(x);
  if (is("TruncToInt trunc int sym_int"))
    return math.towardsZero(x);
  if (is("RoundToInt round"))
    return math.nearest(x);
  if (function.consume_front("OpaqueUnaryFn_") ||
      function.consume_front("_sym_") || is("sqrt")) {
    if (is("sqrt exp log sin cos tan asin acos atan sinh cosh tanh"))
      return Number::real(applyReal("math." + function.str(), math.real(x)));
    if (is("log2"))
      return Number::real(binaryLogarithm(math.real(x)));
  }
  return std::nullopt;
}

std::optional<Number> applyBinary(Arithmetic math, StringRef function,
                                  const Number &a, const Number &b) {
  auto is = [&](StringRef names) { return isAmong(function, names); };
  if (is("Add +"))
    return math.add(a, b);
  if (is("-"))
    return math.subtract(a, b);
  if (is("Mul *"))
    return math.multiply(a, b);
  if (is("FloatTrueDiv IntTrueDiv Rational /"))
    return math.divide(a, b);
  if (is("FloorDiv CleanDiv //"))
    return math.floorDivide(a, b);
  if (is("Mod PythonMod %"))
    return math.modulo(a, b);
  if (is("Pow PowByNatural FloatPow **"))
    return math.power(a, b);
  if (is("Max max sym_max Or or"))
    return math.extreme(true, a, b);
  if (is("Min min sym_min And and"))
    return math.extreme(false, a, b);
  if (is("Equality Eq =="))
    return math.equals(a, b);
  if (is("Unequality Ne !="))
    return math.differs(a, b);
  if (is("LessThan <="))
    return math.lessEqual(a, b);
  if (is("GreaterThan >="))
    return math.lessEqual(b, a);
  if (is("StrictLessThan <"))
    return math.less(a, b);
  if (is("StrictGreaterThan >"))
    return math.less(b, a);
  return std::nullopt;
}

} // namespace

Number Number::real(GraphBuilder &graph, double value) {
  double parts = value * finestFraction;
  if (parts != std::floor(parts) || std::abs(value) > INT32_MAX ||
      (value == 0 && std::signbit(value)))
    return real(graph.fill(graph.ops.getF64Type(), {}, value));
  int64_t common = std::gcd(int64_t(parts), finestFraction);
  return ratio(int64_t(parts) / common, finestFraction / common);
}

Number Number::real(Tensor scalar) {
  return {.kind = Kind::Real,
          .inexact = convert(scalar, scalar.graph().ops.getF64Type())};
}

std::optional<double> Number::constant() const {
  if (inexact)
    return knownReal(inexact.value());
  if (!value.isConstant() || !divisor.isConstant())
    return std::nullopt;
  return double(value.constantTerm()) / double(divisor.constantTerm());
}

Tensor Number::as(GraphBuilder &graph, Type type) const {
  if (std::optional<double> known = constant(); known && type.isFloat())
    return graph.fill(type, {}, *known);
  if (inexact)
    return convert(inexact, type);
  auto exact = [&](const SymInt &x) {
    return convert(graph.sizes(x, {}), graph.ops.getF64Type());
  };
  return convert(divisor == 1 ? graph.sizes(value, {})
                              : exact(value) / exact(divisor),
                 type);
}

std::optional<Number> apply(GraphBuilder &graph, StringRef function,
                            ArrayRef<Number> arguments) {
  Arithmetic math(graph);
  if (arguments.empty())
    return std::nullopt;
  // SymPy's has pairs of a value and a condition, of which the last always
  // holds.
  if (function == "Piecewise" && arguments.size() % 2 == 0) {
    Number result = arguments.end()[-2];
    for (size_t i = arguments.size() - 2; i > 0; i -= 2)
      result = math.choose(arguments[i - 1], arguments[i - 2], result);
    return result;
  }
  if (isAmong(function, "Where sym_ite") && arguments.size() == 3)
    return math.choose(arguments[0], arguments[1], arguments[2]);
  if (arguments.size() == 1)
    return applyUnary(math, function, arguments[0]);
  return arguments.size() == 2
             ? applyBinary(math, function, arguments[0], arguments[1])
             : std::nullopt;
}

void require(GraphBuilder &graph, const Number &truth, StringRef purpose) {
  auto [relation, a, b] = truth.comparison.value_or(
      Number::Comparison{Relation::Ordered, 1, truth.value});
  graph.require(relation, a, b, purpose);
}

} // namespace kerf::torch
