#include "symbolic/Spelling.h"

#include "llvm/ADT/StringExtras.h"

namespace kerf {
namespace {

constexpr SymFunction functions[] = {
    {Atom::Kind::FloorDiv, "floordiv", floorDiv},
    {Atom::Kind::Mod, "mod", mod},
    {Atom::Kind::Min, "min", min},
    {Atom::Kind::Max, "max", max},
    {Atom::Kind::Broadcast, "broadcast", broadcast}};

void printDimension(llvm::raw_ostream &stream, const Atom &atom, bool ranges) {
  StringRef name = atom.name;
  bool isWord =
      !name.empty() && llvm::isAlpha(name.front()) &&
      llvm::all_of(name, [](char c) { return llvm::isAlnum(c) || c == '_'; });
  if (!ranges || (isWord && !findFunction(name) && !coordinateNamed(name))) {
    stream << name;
  } else {
    stream << '"';
    llvm::printEscapedString(name, stream);
    stream << '"';
  }
  const DimensionRange &sizes = atom.sizes;
  if (!ranges || sizes == DimensionRange{})
    return;
  if (sizes == DimensionRange{.typical = sizes.typical})
    stream << '{' << sizes.typical << '}';
  else
    stream << '{' << sizes.min << ':' << sizes.typical << ':' << sizes.max
           << '}';
}

void printSum(llvm::raw_ostream &stream, const SymInt &value, bool ranges);

void printAtom(llvm::raw_ostream &stream, const Atom &atom, bool ranges) {
  if (atom.kind == Atom::Kind::Dimension)
    return printDimension(stream, atom, ranges);
  if (atom.kind == Atom::Kind::Index) {
    stream << 'i' << atom.id;
    return;
  }
  stream << llvm::find_if(functions, [&](const SymFunction &function) {
              return function.kind == atom.kind;
            })->name;
  printSum(stream << '(', atom.lhs, ranges);
  printSum(stream << ", ", atom.rhs, ranges);
  stream << ')';
}

void printSum(llvm::raw_ostream &stream, const SymInt &value, bool ranges) {
  bool first = true;
  auto printTerm = [&](int64_t coefficient, ArrayRef<AtomRef> factors) {
    if (coefficient < 0)
      stream << (first ? "-" : " - ");
    else if (!first)
      stream << " + ";
    first = false;
    llvm::ListSeparator times("*");
    uint64_t magnitude = llvm::AbsoluteValue(coefficient);
    if (magnitude != 1 || factors.empty())
      stream << times << magnitude;
    for (const AtomRef &atom : factors)
      printAtom(stream << times, *atom, ranges);
  };
  for (const SymInt::Term &term : value.terms())
    printTerm(term.coefficient, term.factors);
  if (first || value.constantTerm() != 0)
    printTerm(value.constantTerm(), {});
}

} // namespace

const SymFunction *findFunction(StringRef name) {
  const SymFunction *found = llvm::find_if(
      functions, [&](const SymFunction &f) { return f.name == name; });
  return found == std::end(functions) ? nullptr : found;
}

std::optional<unsigned> coordinateNamed(StringRef name) {
  unsigned id = 0;
  if (name.consume_front("i") && !name.getAsInteger(10, id))
    return id;
  return std::nullopt;
}

llvm::raw_ostream &operator<<(llvm::raw_ostream &stream, const SymInt &value) {
  printSum(stream, value, /*ranges=*/false);
  return stream;
}

void printWithRanges(llvm::raw_ostream &stream, const SymInt &value) {
  printSum(stream, value, /*ranges=*/true);
}

} // namespace kerf
