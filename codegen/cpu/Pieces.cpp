#include "codegen/cpu/Pieces.h"

#include "codegen/emit/ParallelLoops.h"

namespace kerf::cpu {
namespace {

/// Each is a copy of the kernel's body. A reflection has five.
constexpr size_t maxPieces = 7;
/// Beyond the ids of a tensor's coordinates.
constexpr unsigned positionId = 64;

/// The first position at which `value` has the other sign, if it is linear.
std::optional<SymInt> signChangeOf(const SymInt &value,
                                   const SymInt &position) {
  std::optional<SymInt> slope = strideOf(value, position);
  SymInt first = value.substitute(position, 0);
  if (!slope || !slope->isConstant() || slope == 0 || innermostIndex(first) > 0)
    return std::nullopt;
  return slope->constantTerm() > 0 ? ceilDiv(-first, *slope)
                                   : floorDiv(first, -*slope) + 1;
}

/// The first position within `size` at which one of `sides` changes its sign.
std::optional<SymInt> firstBorder(ArrayRef<SymInt> sides,
                                  const SymInt &position, const SymInt &size) {
  for (const SymInt &side : sides)
    if (std::optional<SymInt> border = signChangeOf(side, position);
        border && 0 < border->typical() && border->typical() < size.typical() &&
        provablyLessEqual(0, *border) && provablyLessEqual(*border, size))
      return border;
  return std::nullopt;
}

/// One at which `tensor` goes on with another part, if that is a concat of a
/// few long ones.
std::optional<SymInt> borderOfParts(Value tensor, const Index &index,
                                    const SymInt &position,
                                    const SymInt &size) {
  constexpr int64_t longPart = 32;
  auto concat = tensor.getDefiningOp<ConcatOp>();
  if (!concat || concat.getParts().size() > maxPieces)
    return std::nullopt;
  size_t axis = concat.getAxis();
  Shape sides{linearize(ArrayRef(index).drop_front(axis),
                        shapeOf(concat).drop_front(axis))};
  for (Value part : concat.getParts().drop_back()) {
    SymInt length = numElements(shapeOf(part).drop_front(axis));
    if (length.typical() < longPart)
      return std::nullopt;
    sides.push_back(sides.back() - length);
  }
  return firstBorder(ArrayRef(sides).drop_front(), position, size);
}

/// One from which `atom` follows another line.
std::optional<SymInt> borderOf(const Atom &atom, const SymInt &position,
                               const SymInt &size) {
  Shape sides;
  // Where the two are equal, either may be taken.
  if (atom.kind == Atom::Kind::Min || atom.kind == Atom::Kind::Max)
    sides = {atom.lhs - atom.rhs, atom.rhs - atom.lhs};
  // A shorter period has too many borders.
  else if (atom.kind == Atom::Kind::Mod &&
           3 * atom.rhs.typical() > size.typical())
    sides = {atom.lhs, atom.lhs - atom.rhs, atom.lhs - 2 * atom.rhs};
  return firstBorder(sides, position, size);
}

} // namespace

SmallVector<Span> linearPieces(Value tensor, const SymInt &extent,
                               function_ref<Index(const SymInt &)> indexOf) {
  SmallVector<Span> pieces{{0, extent}};
  for (size_t i = 0; i < pieces.size() && pieces.size() < maxPieces;) {
    auto [first, size] = pieces[i];
    SymInt position = SymInt::index(positionId, size);
    std::optional<SymInt> border;
    if (!position.isConstant()) {
      Index index = indexOf(first + position);
      border = borderOfParts(tensor, index, position, size);
      forEachAtomRead(tensor, index, [&](const Atom &atom) {
        if (!border)
          border = borderOf(atom, position, size);
      });
    }
    if (!border) {
      ++i;
      continue;
    }
    pieces[i].size = *border;
    pieces.insert(pieces.begin() + i + 1, {first + *border, size - *border});
  }
  return pieces;
}

} // namespace kerf::cpu
