// What is known of a symbolic integer's value: intervals, proofs, min and max.

#include "symbolic/SymInt.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <cmath>

namespace kerf {
namespace {

using Kind = Atom::Kind;
using Wide = __int128;

bool isInfinite(int64_t end) { return end == INT64_MIN || end == INT64_MAX; }

int64_t saturate(Wide value) {
  return int64_t(std::clamp<Wide>(value, INT64_MIN, INT64_MAX));
}

Interval operator+(Interval a, Interval b) {
  return {
      a.min == INT64_MIN || b.min == INT64_MIN ? INT64_MIN
                                               : saturate(Wide(a.min) + b.min),
      a.max == INT64_MAX || b.max == INT64_MAX ? INT64_MAX
                                               : saturate(Wide(a.max) + b.max)};
}

Interval operator*(Interval a, Interval b) {
  auto product = [](int64_t x, int64_t y) {
    if (x != 0 && y != 0 && (isInfinite(x) || isInfinite(y)))
      return (x < 0) == (y < 0) ? INT64_MAX : INT64_MIN;
    return saturate(Wide(x) * y);
  };
  auto [low, high] =
      std::minmax({product(a.min, b.min), product(a.min, b.max),
                   product(a.max, b.min), product(a.max, b.max)});
  return {low, high};
}

Interval rangeOf(const Atom &atom) {
  Interval lhs = atom.lhs.range(), rhs = atom.rhs.range();
  int64_t smallest = std::max<int64_t>(rhs.min, 1);
  int64_t largest = std::max<int64_t>(rhs.max, 1);
  auto divide = [](int64_t end, int64_t divisor) {
    return isInfinite(end) ? end : llvm::divideFloorSigned(end, divisor);
  };
  switch (atom.kind) {
  case Kind::Dimension:
    return {atom.sizes.min, atom.sizes.max};
  case Kind::Index:
  case Kind::Mod:
    return {0, isInfinite(largest) ? largest : largest - 1};
  case Kind::FloorDiv:
    return {divide(lhs.min, lhs.min < 0 ? smallest : largest),
            divide(lhs.max, lhs.max < 0 ? largest : smallest)};
  case Kind::Min:
    return {std::min(lhs.min, rhs.min), std::min(lhs.max, rhs.max)};
  case Kind::Max:
    return {std::max(lhs.min, rhs.min), std::max(lhs.max, rhs.max)};
  case Kind::Broadcast:
    return {std::min(lhs.min, rhs.min), std::max(lhs.max, rhs.max)};
  }
  llvm_unreachable("unknown atom");
}

/// The atom whose bounds may speak of the others: the one of the innermost
/// index, and a function before a symbol.
AtomRef nextToEliminate(const SymInt &value) {
  auto priority = [](const AtomRef &atom) {
    return std::pair(innermostIndex(SymInt(atom)), atom->kind);
  };
  AtomRef best;
  for (const SymInt::Term &term : value.terms())
    for (const AtomRef &atom : term.factors)
      if (!best || priority(atom) > priority(best))
        best = atom;
  return best;
}

/// The sum of the coefficients' absolute values.
double magnitude(const SymInt &value) {
  double sum = std::abs(double(value.constantTerm()));
  for (const SymInt::Term &term : value.terms())
    sum += std::abs(double(term.coefficient));
  return sum;
}

/// Proves `value >= 0` by writing it as `slope * x + rest` and replacing `x`
/// with the bound that makes it least, until intervals decide.
class Prover {
public:
  bool isNonNegative(const SymInt &value) {
    Interval range = value.range();
    if (range.min >= 0 || range.max < 0 || steps++ > maxSteps)
      return range.min >= 0;

    AtomRef x = nextToEliminate(value);
    SymInt slope, rest = value.constantTerm();
    for (SymInt::Term term : value.terms()) {
      auto isX = [&](const AtomRef &atom) { return compare(*atom, *x) == 0; };
      auto *found = llvm::find_if(term.factors, isX);
      if (found == term.factors.end()) {
        rest += SymInt(std::move(term));
        continue;
      }
      term.factors.erase(found);
      slope += SymInt(std::move(term));
    }
    bool rising = isNonNegative(slope);
    if (!rising && !isNonNegative(-slope))
      return false;

    auto holdsAt = [&](const SymInt &bound) {
      return isLinearNonNegative(slope, bound, 1, rest);
    };
    switch (x->kind) {
    case Kind::Dimension:
      return holdsAt(rising ? x->sizes.min : x->sizes.max);
    case Kind::Index:
    case Kind::Mod:
      return holdsAt(rising ? 0 : x->rhs - 1);
    case Kind::FloorDiv: {
      // lhs - rhs < rhs * x <= lhs, and an integer above -1 is not negative.
      SymInt scaled = rising ? x->lhs - x->rhs + 1 : x->lhs;
      return isLinearNonNegative(slope, scaled, x->rhs, rest + 1, -1);
    }
    case Kind::Min:
    case Kind::Max:
      return rising == (x->kind == Kind::Max)
                 ? holdsAt(x->lhs) || holdsAt(x->rhs)
                 : holdsAt(x->lhs) && holdsAt(x->rhs);
    case Kind::Broadcast:
      return holdsAt(x->lhs) && holdsAt(x->rhs);
    }
    llvm_unreachable("unknown atom");
  }

private:
  /// Proves `a * b + c * d + offset >= 0`, unless a coefficient could wrap.
  bool isLinearNonNegative(const SymInt &a, const SymInt &b, const SymInt &c,
                           const SymInt &d, int64_t offset = 0) {
    double largest = magnitude(a) * magnitude(b) + magnitude(c) * magnitude(d);
    return largest < 0x1p62 && isNonNegative(a * b + c * d + offset);
  }

  /// Each min or max doubles the work. Real proofs take a dozen steps.
  static constexpr unsigned maxSteps = 200;
  unsigned steps = 0;
};

SymInt makeOrdered(Kind kind, const SymInt &a, const SymInt &b) {
  bool swap = compare(a, b) < 0;
  return makeAtom({.kind = kind, .lhs = swap ? b : a, .rhs = swap ? a : b});
}

} // namespace

unsigned innermostIndex(const SymInt &value) {
  unsigned highest = 0;
  value.anySymbol([&](const Atom &symbol) {
    if (symbol.kind == Kind::Index)
      highest = std::max(highest, symbol.id + 1);
    return false;
  });
  return highest;
}

SymInt makeAtom(Atom atom) {
  atom.range = rangeOf(atom);
  if (!atom.isSymbol() && atom.range.min == atom.range.max)
    return atom.range.min;
  return SymInt(std::make_shared<const Atom>(std::move(atom)));
}

Interval SymInt::range() const {
  Interval sum{offset, offset};
  for (const Term &term : terms()) {
    Interval product{term.coefficient, term.coefficient};
    for (const AtomRef &atom : term.factors)
      product = product * atom->range;
    sum = sum + product;
  }
  return sum;
}

bool provablyLessEqual(const SymInt &a, const SymInt &b) {
  Interval x = a.range(), y = b.range();
  if (a.isConstant() && b.isConstant())
    return x.max <= y.min;
  if (x.max <= y.min && !isInfinite(x.max) && !isInfinite(y.min))
    return true;
  return x.min <= y.max && Prover().isNonNegative(b - a);
}

bool provablyLess(const SymInt &a, const SymInt &b) {
  return provablyLessEqual(a, b - 1);
}

bool provablyEqual(const SymInt &a, const SymInt &b) {
  return a == b || (provablyLessEqual(a, b) && provablyLessEqual(b, a));
}

bool provablyInRange(const SymInt &index, const SymInt &extent) {
  return provablyLessEqual(0, index) && provablyLess(index, extent);
}

SymInt min(const SymInt &a, const SymInt &b) {
  if (provablyLessEqual(a, b))
    return a;
  return provablyLessEqual(b, a) ? b : makeOrdered(Kind::Min, a, b);
}

SymInt max(const SymInt &a, const SymInt &b) {
  if (provablyLessEqual(b, a))
    return a;
  return provablyLessEqual(a, b) ? b : makeOrdered(Kind::Max, a, b);
}

SymInt broadcast(const SymInt &a, const SymInt &b) {
  if (a == 1)
    return b;
  if (b == 1 || a == b || a.range().min > 1 || a.range().max < 1)
    return a;
  return makeAtom({.kind = Kind::Broadcast, .lhs = a, .rhs = b});
}

SymInt whereNonzero(SymInt value, const SymInt &size) {
  for (const SymInt &dimension : dimensionsIn(size)) {
    const Atom &symbol = *dimension.asAtom();
    auto [least, typical, most] = symbol.sizes;
    if (least == 0 && most > 0 && size.substitute(dimension, 0) == 0)
      value = value.substitute(
          dimension, SymInt::dimension(symbol.name, {1, typical, most}));
  }
  return value;
}

SymInt simplifyByCases(SymInt value) {
  // Beyond the shifts and margins that models slice by.
  constexpr int64_t large = 32;
  // Each case rebuilds the whole formula.
  constexpr unsigned maxComplexity = 200;
  for (const SymInt &dimension : dimensionsIn(value)) {
    const Atom &symbol = *dimension.asAtom();
    auto [least, typical, most] = symbol.sizes;
    if (least < 0 || least >= large || most <= large ||
        complexity(value) > maxComplexity)
      continue;
    SymInt raised = SymInt::dimension(symbol.name, {large, typical, most});
    SymInt simpler =
        value.substitute(dimension, raised).substitute(raised, dimension);
    if (complexity(simpler) < complexity(value) &&
        llvm::all_of(llvm::seq(least, large), [&](int64_t size) {
          return provablyEqual(value.substitute(dimension, size),
                               simpler.substitute(dimension, size));
        }))
      value = simpler;
  }
  return value;
}

} // namespace kerf
