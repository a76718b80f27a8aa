#include "symbolic/Shape.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/SmallVectorExtras.h"

namespace kerf {

SymInt numElements(ArrayRef<SymInt> shape) {
  SymInt count = 1;
  for (const SymInt &extent : shape)
    count *= extent;
  return count;
}

bool isStatic(ArrayRef<SymInt> shape) {
  return llvm::all_of(shape, [](const SymInt &s) { return s.isConstant(); });
}

Error checkExtents(ArrayRef<SymInt> shape) {
  // Keeps byte counts, and sums of them, far from overflow.
  constexpr double maxElements = 0x1p48;
  // Some operators double the rank of an input or an output, which may be 16.
  constexpr size_t maxRank = 32;
  // Of the number of elements, once its formula is multiplied out.
  constexpr double maxTerms = 4096;
  if (shape.size() > maxRank)
    return makeError("a tensor has {} axes, but may have at most {}",
                     shape.size(), maxRank);
  double elements = 1, terms = 1;
  for (const SymInt &extent : shape) {
    terms *= std::max(
        double(extent.terms().size()) + (extent.constantTerm() != 0), 1.0);
    if (provablyLess(extent, 0))
      return makeError("shape {} is negative", toString(shape));
    elements *= std::max(double(extent.range().min), 1.0);
  }
  if (elements > maxElements)
    return makeError("shape {} is too large", toString(shape));
  if (terms > maxTerms)
    return makeError("shape {} is too intricate; fix its dimensions with --dim",
                     toString(shape));
  return Error::success();
}

std::string toString(ArrayRef<SymInt> shape) {
  std::string text = "[";
  llvm::raw_string_ostream stream(text);
  llvm::interleaveComma(shape, stream);
  return text + "]";
}

Index coordinatesOf(ArrayRef<SymInt> shape) {
  Index index;
  for (auto [axis, extent] : llvm::enumerate(shape))
    index.push_back(SymInt::index(axis, extent));
  return index;
}

SymInt mapVariable(unsigned id) { return SymInt::index(id, INT64_MAX); }

Index makeMap(ArrayRef<SymInt> index) {
  return llvm::map_to_vector<4>(index, [](const SymInt &coordinate) {
    return coordinate.substitute([](const Atom &symbol) {
      return symbol.kind == Atom::Kind::Index
                 ? std::optional(mapVariable(symbol.id))
                 : std::nullopt;
    });
  });
}

Index applyMap(ArrayRef<SymInt> map, ArrayRef<SymInt> index) {
  return llvm::map_to_vector<4>(map, [&](const SymInt &coordinate) {
    return coordinate.substitute([&](const Atom &symbol) {
      return symbol.kind == Atom::Kind::Index ? std::optional(index[symbol.id])
                                              : std::nullopt;
    });
  });
}

SymInt linearize(ArrayRef<SymInt> index, ArrayRef<SymInt> shape) {
  SymInt position;
  for (auto [coordinate, extent] : llvm::zip_equal(index, shape))
    position = position * extent + coordinate;
  return position;
}

Index delinearize(SymInt position, ArrayRef<SymInt> shape) {
  Index index(shape.size());
  const auto *outermost =
      llvm::find_if(shape, [](const SymInt &extent) { return extent != 1; });
  for (int64_t axis = std::ssize(shape) - 1; axis >= outermost - shape.begin();
       --axis) {
    if (&shape[axis] == outermost) {
      index[axis] = position;
      break;
    }
    index[axis] = mod(position, shape[axis]);
    position = floorDiv(position, shape[axis]);
  }
  return index;
}

Index reshapeIndex(ArrayRef<SymInt> index, ArrayRef<SymInt> from,
                   ArrayRef<SymInt> to) {
  if (numElements(from) == 0)
    return Index(to.size());
  // Leading axes of equal volume map to each other whatever follows them.
  for (size_t i = 1; i < from.size(); ++i)
    for (size_t j = 1; j < to.size(); ++j)
      if (numElements(from.take_front(i)) == numElements(to.take_front(j)))
        return join(reshapeIndex(index.take_front(i), from.take_front(i),
                                 to.take_front(j)),
                    reshapeIndex(index.drop_front(i), from.drop_front(i),
                                 to.drop_front(j)));
  return delinearize(linearize(index, from), to);
}

std::optional<SymInt> strideOf(const SymInt &value, const SymInt &symbol) {
  if (!value.dependsOn(symbol))
    return SymInt(0);
  SymInt origin = value.substitute(symbol, 0);
  SymInt stride = value.substitute(symbol, 1) - origin;
  if (origin + stride * symbol == value)
    return stride;
  return std::nullopt;
}

Shape select(ArrayRef<SymInt> values, ArrayRef<int64_t> axes) {
  return llvm::map_to_vector<4>(axes, [&](int64_t a) { return values[a]; });
}

Shape without(ArrayRef<SymInt> values, ArrayRef<int64_t> axes) {
  Shape rest;
  for (auto [axis, value] : llvm::enumerate(values))
    if (!llvm::is_contained(axes, int64_t(axis)))
      rest.push_back(value);
  return rest;
}

Index mergeAxes(ArrayRef<SymInt> others, ArrayRef<SymInt> selected,
                ArrayRef<int64_t> axes) {
  Index index(others);
  for (auto [axis, value] : llvm::zip_equal(axes, selected))
    index.insert(index.begin() + axis, value);
  return index;
}

Axes axisRange(int64_t begin, int64_t end) {
  return llvm::to_vector<4>(llvm::seq(begin, std::max(begin, end)));
}

Axes inversePermutation(ArrayRef<int64_t> order) {
  Axes inverse(order.size());
  for (auto [position, axis] : llvm::enumerate(order))
    inverse[axis] = int64_t(position);
  return inverse;
}

} // namespace kerf
