// The polynomial ring: normal form, order, evaluation and substitution.

#include "symbolic/SymInt.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>

namespace kerf {
namespace {

// Coefficients wrap, as the 64-bit code that they stand for does.
int64_t wrappingAdd(int64_t a, int64_t b) {
  return int64_t(uint64_t(a) + uint64_t(b));
}
int64_t wrappingMultiply(int64_t a, int64_t b) {
  return int64_t(uint64_t(a) * uint64_t(b));
}

/// Higher degrees come first, so the first term is the leading one.
std::strong_ordering compareFactors(ArrayRef<AtomRef> a, ArrayRef<AtomRef> b) {
  if (a.size() != b.size())
    return b.size() <=> a.size();
  for (auto [x, y] : llvm::zip(a, b))
    if (auto order = compare(*x, *y); order != 0)
      return order;
  return std::strong_ordering::equal;
}

int64_t evaluateAtom(const Atom &atom,
                     function_ref<int64_t(const Atom &)> valueOf) {
  if (atom.isSymbol())
    return valueOf(atom);
  int64_t lhs = atom.lhs.evaluate(valueOf), rhs = atom.rhs.evaluate(valueOf);
  // A divisor is 0 only where a tensor is empty, and no element is addressed.
  int64_t divisor = std::max<int64_t>(rhs, 1);
  switch (atom.kind) {
  case Atom::Kind::FloorDiv:
    return llvm::divideFloorSigned(lhs, divisor);
  case Atom::Kind::Mod:
    return llvm::mod(lhs, divisor);
  case Atom::Kind::Min:
    return std::min(lhs, rhs);
  case Atom::Kind::Broadcast:
    return lhs == 1 ? rhs : lhs;
  default:
    return std::max(lhs, rhs);
  }
}

SymInt
substituteAtom(const AtomRef &atom,
               function_ref<std::optional<SymInt>(const Atom &)> replacement) {
  if (std::optional<SymInt> replaced = replacement(*atom))
    return *replaced;
  if (atom->isSymbol())
    return SymInt(atom);
  SymInt lhs = atom->lhs.substitute(replacement);
  SymInt rhs = atom->rhs.substitute(replacement);
  if (lhs == atom->lhs && rhs == atom->rhs)
    return SymInt(atom);
  switch (atom->kind) {
  case Atom::Kind::FloorDiv:
    return floorDiv(lhs, rhs);
  case Atom::Kind::Mod:
    return mod(lhs, rhs);
  case Atom::Kind::Min:
    return min(lhs, rhs);
  case Atom::Kind::Broadcast:
    return broadcast(lhs, rhs);
  default:
    return max(lhs, rhs);
  }
}

} // namespace

unsigned complexity(const SymInt &value) {
  unsigned count = 0;
  for (const SymInt::Term &term : value.terms())
    for (const AtomRef &atom : term.factors)
      count += atom->isSymbol()
                   ? 1
                   : 1 + complexity(atom->lhs) + complexity(atom->rhs);
  return count;
}

SmallVector<SymInt> dimensionsIn(const SymInt &value) {
  SmallVector<SymInt> found;
  value.anySymbol([&](const Atom &symbol) {
    auto isSame = [&](const SymInt &x) {
      return compare(*x.asAtom(), symbol) == 0;
    };
    if (symbol.kind == Atom::Kind::Dimension && llvm::none_of(found, isSame))
      found.push_back(makeAtom(symbol));
    return false;
  });
  return found;
}

SymInt::SymInt(AtomRef atom) : SymInt(Term{1, {std::move(atom)}}) {}

SymInt::SymInt(Term term) : offset(0) {
  if (term.factors.empty())
    offset = term.coefficient;
  else if (term.coefficient != 0)
    variablePart = std::make_shared<SmallVector<Term>>(1, std::move(term));
}

SymInt SymInt::dimension(StringRef name, DimensionRange range) {
  if (range.min == range.max)
    return range.min;
  return makeAtom(
      {.kind = Atom::Kind::Dimension, .name = name.str(), .sizes = range});
}

SymInt SymInt::index(unsigned id, const SymInt &extent) {
  if (extent.range().max == 1)
    return 0;
  return makeAtom({.kind = Atom::Kind::Index, .id = id, .rhs = extent});
}

std::optional<int64_t> SymInt::constant() const {
  return isConstant() ? std::optional(offset) : std::nullopt;
}

ArrayRef<SymInt::Term> SymInt::terms() const {
  return variablePart ? ArrayRef<Term>(*variablePart) : ArrayRef<Term>();
}

const Atom *SymInt::asAtom() const {
  if (offset != 0 || terms().size() != 1)
    return nullptr;
  const Term &term = terms().front();
  return term.coefficient == 1 && term.factors.size() == 1
             ? term.factors.front().get()
             : nullptr;
}

int64_t SymInt::typical() const {
  return evaluate([](const Atom &symbol) {
    return symbol.kind == Atom::Kind::Dimension ? symbol.sizes.typical : 0;
  });
}

int64_t SymInt::evaluate(function_ref<int64_t(const Atom &)> valueOf) const {
  int64_t sum = offset;
  for (const Term &term : terms()) {
    int64_t product = term.coefficient;
    for (const AtomRef &atom : term.factors)
      product = wrappingMultiply(product, evaluateAtom(*atom, valueOf));
    sum = wrappingAdd(sum, product);
  }
  return sum;
}

SymInt SymInt::substitute(
    function_ref<std::optional<SymInt>(const Atom &)> replacement) const {
  SymInt sum = offset;
  for (const Term &term : terms()) {
    SymInt product = term.coefficient;
    for (const AtomRef &atom : term.factors)
      product *= substituteAtom(atom, replacement);
    sum = plainSum(sum, product);
  }
  return joinDigits(sum);
}

SymInt SymInt::substitute(const SymInt &atom, const SymInt &value) const {
  const Atom *wanted = atom.asAtom();
  if (!wanted) // An index of extent 1 has folded to 0.
    return *this;
  return substitute([&](const Atom &found) {
    return compare(found, *wanted) == 0 ? std::optional(value) : std::nullopt;
  });
}

bool SymInt::anySymbol(function_ref<bool(const Atom &)> predicate) const {
  for (const Term &term : terms())
    for (const AtomRef &atom : term.factors)
      if (atom->isSymbol() ? predicate(*atom)
                           : atom->lhs.anySymbol(predicate) ||
                                 atom->rhs.anySymbol(predicate))
        return true;
  return false;
}

bool SymInt::dependsOn(const SymInt &symbol) const {
  const Atom *wanted = symbol.asAtom();
  return wanted && anySymbol([&](const Atom &atom) {
           return compare(atom, *wanted) == 0;
         });
}

SymInt SymInt::fromTerms(int64_t offset, SmallVector<Term> terms) {
  llvm::sort(terms, [](const Term &a, const Term &b) {
    return compareFactors(a.factors, b.factors) < 0;
  });
  SmallVector<Term> merged;
  for (Term &term : terms) {
    if (merged.empty() ||
        compareFactors(merged.back().factors, term.factors) != 0)
      merged.push_back(std::move(term));
    else
      merged.back().coefficient =
          wrappingAdd(merged.back().coefficient, term.coefficient);
  }
  llvm::erase_if(merged, [](Term &term) { return term.coefficient == 0; });
  SymInt result = offset;
  if (!merged.empty())
    result.variablePart =
        std::make_shared<SmallVector<Term>>(std::move(merged));
  return result;
}

SymInt SymInt::plainSum(const SymInt &a, const SymInt &b) {
  int64_t offset = wrappingAdd(a.offset, b.offset);
  if (a.isConstant() || b.isConstant()) {
    SymInt sum = a.isConstant() ? b : a;
    sum.offset = offset;
    return sum;
  }
  SmallVector<Term> terms(a.terms());
  llvm::append_range(terms, b.terms());
  return fromTerms(offset, std::move(terms));
}

/// Undoes the splitting of a number into digits: `x / b * b + x % b` is `x`.
/// Each `x % b` is tried as `x - x / b * b`, and kept so if the sum shrinks.
SymInt SymInt::joinDigits(SymInt sum) {
  if (sum.terms().size() < 2)
    return sum;
  for (const Term &term : sum.terms()) {
    for (auto [position, atom] : llvm::enumerate(term.factors)) {
      if (atom->kind != Atom::Kind::Mod)
        continue;
      Term rest = term;
      rest.factors.erase(rest.factors.begin() + position);
      SymInt expansion = plainSum(atom->lhs, -atom->quotient * atom->rhs);
      SymInt trial =
          plainSum(plainSum(sum, -SymInt(term)), SymInt(rest) * expansion);
      if (complexity(trial) < complexity(sum))
        return joinDigits(trial);
    }
  }
  return sum;
}

SymInt operator+(const SymInt &a, const SymInt &b) {
  SymInt sum = SymInt::plainSum(a, b);
  return a.isConstant() || b.isConstant() ? sum : SymInt::joinDigits(sum);
}

SymInt operator*(const SymInt &a, const SymInt &b) {
  if (a == 1 || b == 1)
    return a == 1 ? b : a;
  SmallVector<SymInt::Term> terms;
  for (const SymInt::Term &x : a.terms()) {
    for (const SymInt::Term &y : b.terms()) {
      terms.push_back({wrappingMultiply(x.coefficient, y.coefficient), {}});
      std::ranges::merge(x.factors, y.factors,
                         std::back_inserter(terms.back().factors),
                         [](const AtomRef &p, const AtomRef &q) {
                           return compare(*p, *q) < 0;
                         });
    }
    terms.push_back({wrappingMultiply(x.coefficient, b.offset), x.factors});
  }
  for (const SymInt::Term &y : b.terms())
    terms.push_back({wrappingMultiply(y.coefficient, a.offset), y.factors});
  return SymInt::fromTerms(wrappingMultiply(a.offset, b.offset),
                           std::move(terms));
}

std::strong_ordering compare(const Atom &a, const Atom &b) {
  if (&a == &b)
    return std::strong_ordering::equal;
  if (auto order = std::tie(a.kind, a.id, a.name, a.sizes) <=>
                   std::tie(b.kind, b.id, b.name, b.sizes);
      order != 0)
    return order;
  auto order = compare(a.lhs, b.lhs);
  return order != 0 ? order : compare(a.rhs, b.rhs);
}

std::strong_ordering compare(const SymInt &a, const SymInt &b) {
  if (a.terms().size() != b.terms().size())
    return a.terms().size() <=> b.terms().size();
  for (auto [x, y] : llvm::zip(a.terms(), b.terms())) {
    if (auto order = compareFactors(x.factors, y.factors); order != 0)
      return order;
    if (x.coefficient != y.coefficient)
      return x.coefficient <=> y.coefficient;
  }
  return a.constantTerm() <=> b.constantTerm();
}

bool operator==(const SymInt &a, const SymInt &b) {
  return a.offset == b.offset &&
         (a.variablePart == b.variablePart || compare(a, b) == 0);
}

llvm::hash_code hash_value(const SymInt &value) {
  llvm::hash_code hash = llvm::hash_value(value.offset);
  for (const SymInt::Term &term : value.terms())
    for (const AtomRef &atom : term.factors)
      hash = llvm::hash_combine(hash, term.coefficient, atom->kind, atom->id,
                                atom->name, atom->lhs, atom->rhs);
  return hash;
}

} // namespace kerf
