// Division of symbolic integers. Reshapes, tiles and vector lanes all split and
// join indices, and an access is seen to be contiguous only if that cancels.

#include "symbolic/SymInt.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <numeric>

namespace kerf {
namespace {

using Term = SymInt::Term;

bool isBefore(const AtomRef &a, const AtomRef &b) {
  return compare(*a, *b) < 0;
}

Term leadingTerm(const SymInt &value) {
  return value.isConstant() ? Term{value.constantTerm(), {}}
                            : value.terms().front();
}

std::optional<Term> divideExactly(const Term &term, const Term &divisor) {
  if (divisor.coefficient <= 0 || term.coefficient % divisor.coefficient != 0 ||
      !std::ranges::includes(term.factors, divisor.factors, isBefore))
    return std::nullopt;
  Term quotient{term.coefficient / divisor.coefficient, {}};
  std::ranges::set_difference(term.factors, divisor.factors,
                              std::back_inserter(quotient.factors), isBefore);
  return quotient;
}

Term commonFactor(const Term &a, const Term &b) {
  Term common{std::gcd(a.coefficient, b.coefficient), {}};
  std::ranges::set_intersection(a.factors, b.factors,
                                std::back_inserter(common.factors), isBefore);
  return common;
}

struct Division {
  SymInt quotient, remainder;
};

/// Long division: `dividend == quotient * divisor + remainder` as polynomials.
Division takeMultiples(const SymInt &dividend, const SymInt &divisor) {
  SymInt quotient;
  if (std::optional<int64_t> constant = divisor.constant())
    quotient = llvm::divideFloorSigned(dividend.constantTerm(), *constant);
  Term leading = leadingTerm(divisor);
  for (const Term &term : dividend.terms())
    if (std::optional<Term> part = divideExactly(term, leading))
      quotient += SymInt(std::move(*part));
  return {quotient, dividend - quotient * divisor};
}

Division divide(const SymInt &dividend, const SymInt &divisor);

/// Divides what has no multiple of `divisor` left among its terms.
Division divideRemainder(const SymInt &value, const SymInt &divisor) {
  if (provablyInRange(value, divisor))
    return {0, value};
  if (provablyInRange(value + divisor, divisor))
    return {-1, value + divisor};

  // (g * high + low) / (g * d) is high / d, if 0 <= low < g.
  for (const Term &term : value.terms()) {
    SymInt common(commonFactor(term, leadingTerm(divisor)));
    if (common == 1 || common == divisor || common.range().min < 0)
      continue;
    auto [smaller, excess] = takeMultiples(divisor, common);
    auto [high, low] = takeMultiples(value, common);
    if (excess == 0 && provablyInRange(low, common)) {
      Division reduced = divide(high, smaller);
      return {reduced.quotient, reduced.remainder * common + low};
    }
  }

  // A remainder within a remainder is redundant: (4 - h % 4) % 4 is -h % 4.
  for (const Term &term : value.terms()) {
    const Atom &atom = *term.factors.front();
    if (term.factors.size() == 1 && term.coefficient < 0 &&
        atom.kind == Atom::Kind::Mod && atom.rhs == divisor) {
      Division whole =
          divide(value - SymInt(term) + term.coefficient * atom.lhs, divisor);
      return {whole.quotient - term.coefficient * atom.quotient,
              whole.remainder};
    }
  }

  const Atom *inner = value.asAtom();
  // A digit of x % m is a digit of x, if the divisor divides m.
  if (inner && inner->kind == Atom::Kind::Mod) {
    auto [factor, excess] = takeMultiples(inner->rhs, divisor);
    if (excess == 0) {
      Division whole = divide(inner->lhs, divisor);
      return {mod(whole.quotient, factor), whole.remainder};
    }
  }
  SymInt quotient =
      inner && inner->kind == Atom::Kind::FloorDiv
          ? floorDiv(inner->lhs, inner->rhs * divisor)
          : makeAtom(
                {.kind = Atom::Kind::FloorDiv, .lhs = value, .rhs = divisor});
  if (quotient.isConstant())
    return {quotient, value - quotient * divisor};
  return {quotient, makeAtom({.kind = Atom::Kind::Mod,
                              .lhs = value,
                              .rhs = divisor,
                              .quotient = quotient})};
}

Division divide(const SymInt &dividend, const SymInt &divisor) {
  // A divisor is 0 only where a tensor is empty, and no element is addressed.
  if (divisor.range().max <= 1)
    return {dividend, 0};
  auto [whole, rest] = takeMultiples(dividend, divisor);
  if (rest == 0)
    return {whole, 0};
  Division part = divideRemainder(rest, divisor);
  return {whole + part.quotient, part.remainder};
}

} // namespace

SymInt floorDiv(const SymInt &dividend, const SymInt &divisor) {
  return divide(dividend, divisor).quotient;
}

SymInt mod(const SymInt &dividend, const SymInt &divisor) {
  return divide(dividend, divisor).remainder;
}

SymInt ceilDiv(const SymInt &dividend, const SymInt &divisor) {
  return floorDiv(dividend + divisor - 1, divisor);
}

SymInt roundUp(const SymInt &value, const SymInt &multiple) {
  return ceilDiv(value, multiple) * multiple;
}

} // namespace kerf
