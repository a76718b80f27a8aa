// Symbolic integers: the one type for shapes, indices and arena offsets.

#pragma once

#include "support/Support.h"

#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/SmallVector.h"

#include <compare>
#include <cstdint>
#include <memory>
#include <optional>

namespace kerf {

struct Atom;
using AtomRef = std::shared_ptr<const Atom>;

/// A closed interval. The ends of `int64_t` stand for the infinities.
struct Interval {
  int64_t min = 0, max = 0;
};

/// The sizes that a dimension may take. The bounds decide what is legal; the
/// typical size only decides what is fast.
struct DimensionRange {
  int64_t min = 0, typical = 1, max = INT32_MAX;
  auto operator<=>(const DimensionRange &) const = default;
};

/// An immutable polynomial over atoms, kept in a normal form by its operators.
///
/// `==` compares forms: equal forms are equal values, but not the reverse. Use
/// the `provably` functions to compare values.
class SymInt {
public:
  /// `coefficient` times the product of `factors`, which are sorted.
  struct Term {
    int64_t coefficient;
    SmallVector<AtomRef, 2> factors;
  };

  SymInt(int64_t value = 0) : offset(value) {}
  explicit SymInt(AtomRef atom);
  explicit SymInt(Term term);

  /// A size that is known when the model runs.
  static SymInt dimension(StringRef name, DimensionRange range = {});
  /// A coordinate or a loop counter in [0, extent).
  static SymInt index(unsigned id, const SymInt &extent);

  std::optional<int64_t> constant() const;
  bool isConstant() const { return !variablePart; }
  /// The value is `constantTerm()` plus the sum of `terms()`.
  int64_t constantTerm() const { return offset; }
  ArrayRef<Term> terms() const;
  /// The atom that this is nothing more than, or null.
  const Atom *asAtom() const;

  Interval range() const;
  /// The value when each dimension is typical and each index is 0.
  int64_t typical() const;
  /// The value, given that of each dimension and index.
  int64_t evaluate(function_ref<int64_t(const Atom &)> valueOf) const;
  /// Replaces, all at once, the atoms that `replacement` maps.
  SymInt substitute(
      function_ref<std::optional<SymInt>(const Atom &)> replacement) const;
  /// Replaces one atom of any kind.
  SymInt substitute(const SymInt &atom, const SymInt &value) const;
  /// Whether any dimension or index inside satisfies `predicate`.
  bool anySymbol(function_ref<bool(const Atom &)> predicate) const;
  bool dependsOn(const SymInt &symbol) const;

  friend SymInt operator+(const SymInt &a, const SymInt &b);
  friend SymInt operator*(const SymInt &a, const SymInt &b);
  friend SymInt operator-(const SymInt &a) { return a * -1; }
  friend SymInt operator-(const SymInt &a, const SymInt &b) { return a + -b; }
  SymInt &operator+=(const SymInt &other) { return *this = *this + other; }
  SymInt &operator*=(const SymInt &other) { return *this = *this * other; }
  friend bool operator==(const SymInt &a, const SymInt &b);
  friend llvm::hash_code hash_value(const SymInt &value);

private:
  static SymInt fromTerms(int64_t offset, SmallVector<Term> terms);
  static SymInt plainSum(const SymInt &a, const SymInt &b);
  static SymInt joinDigits(SymInt sum);

  int64_t offset;
  std::shared_ptr<const SmallVector<Term>> variablePart;
};

/// What a polynomial cannot look into: a symbol, or a non-polynomial function.
struct Atom {
  enum class Kind : uint8_t {
    Dimension,
    Index,
    FloorDiv,
    Mod,
    Min,
    Max,
    Broadcast
  };

  Kind kind;
  std::string name;     // Of a dimension.
  DimensionRange sizes; // Of a dimension.
  unsigned id = 0;      // Of an index.
  SymInt lhs, rhs;      // Operands. An index keeps its extent in `rhs`.
  SymInt quotient;      // Of a `Mod`: floorDiv(lhs, rhs).
  Interval range;

  bool isSymbol() const { return kind <= Kind::Index; }
};

/// A total order on forms, which depends on nothing but their structure.
std::strong_ordering compare(const Atom &a, const Atom &b);
std::strong_ordering compare(const SymInt &a, const SymInt &b);

// Division rounds towards minus infinity. The divisor must be positive.
SymInt floorDiv(const SymInt &dividend, const SymInt &divisor);
SymInt ceilDiv(const SymInt &dividend, const SymInt &divisor);
SymInt mod(const SymInt &dividend, const SymInt &divisor);
SymInt roundUp(const SymInt &value, const SymInt &multiple);
SymInt min(const SymInt &a, const SymInt &b);
SymInt max(const SymInt &a, const SymInt &b);
/// The extent that two broadcast to: `a`, unless that is 1.
SymInt broadcast(const SymInt &a, const SymInt &b);
/// 1 if `value` is above 0, and else 0.
inline SymInt oneIfPositive(const SymInt &value) {
  return min(max(value, 0), 1);
}

/// The simpler form that `value` has where its dimensions are large, if that is
/// right for the small ones too: `min(n, 3) + max(n - 3, 0)` is `n`.
SymInt simplifyByCases(SymInt value);
/// `value` where `size` is not 0, as its prover then knows: a dimension that
/// would make `size` 0 is at least 1. Only for taking its `range`.
SymInt whereNonzero(SymInt value, const SymInt &size);
/// The dimensions in `value`, each once.
SmallVector<SymInt> dimensionsIn(const SymInt &value);
/// The number of atoms, at any depth.
unsigned complexity(const SymInt &value);

// Sound, but not complete: false means "not shown".
bool provablyLessEqual(const SymInt &a, const SymInt &b);
bool provablyLess(const SymInt &a, const SymInt &b);
bool provablyEqual(const SymInt &a, const SymInt &b);
bool provablyInRange(const SymInt &index, const SymInt &extent);

/// One more than the highest id of an index in `value`; 0 if it has none.
unsigned innermostIndex(const SymInt &value);

/// Completes `atom` with its range, and makes it a value.
SymInt makeAtom(Atom atom);

llvm::raw_ostream &operator<<(llvm::raw_ostream &stream, const SymInt &value);
/// Prints dimensions with their ranges, in the form that the IR parses.
void printWithRanges(llvm::raw_ostream &stream, const SymInt &value);

} // namespace kerf
