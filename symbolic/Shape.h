// Shapes, and coordinates within them. Tensors are row-major.

#pragma once

#include "symbolic/SymInt.h"

namespace kerf {

using Shape = SmallVector<SymInt, 4>;
using Index = SmallVector<SymInt, 4>;
using Axes = SmallVector<int64_t, 4>;

SymInt numElements(ArrayRef<SymInt> shape);
bool isStatic(ArrayRef<SymInt> shape);
/// Refuses a shape that is certainly negative, or too large for any memory.
Error checkExtents(ArrayRef<SymInt> shape);
/// `[N, 3, 224]`, for messages.
std::string toString(ArrayRef<SymInt> shape);

/// The coordinates `i0, i1, ...`, each ranging over its axis of `shape`.
Index coordinatesOf(ArrayRef<SymInt> shape);
/// Coordinate `i<id>` as an index map stores it: with no bound of its own.
SymInt mapVariable(unsigned id);
/// Frees the coordinates in `index` of their bounds, for an operation to store.
Index makeMap(ArrayRef<SymInt> index);
/// Evaluates `map`, which is written in `i0, i1, ...`, at `index`.
Index applyMap(ArrayRef<SymInt> map, ArrayRef<SymInt> index);

SymInt linearize(ArrayRef<SymInt> index, ArrayRef<SymInt> shape);
Index delinearize(SymInt position, ArrayRef<SymInt> shape);
/// Where the element at `index` of shape `from` is, when read as shape `to`.
Index reshapeIndex(ArrayRef<SymInt> index, ArrayRef<SymInt> from,
                   ArrayRef<SymInt> to);

/// The slope of `value` in `symbol`, if it is linear in it.
std::optional<SymInt> strideOf(const SymInt &value, const SymInt &symbol);

/// The elements of `values` at `axes`, and those at all other axes.
Shape select(ArrayRef<SymInt> values, ArrayRef<int64_t> axes);
Shape without(ArrayRef<SymInt> values, ArrayRef<int64_t> axes);
/// The inverse of the two above. `axes` is sorted.
Index mergeAxes(ArrayRef<SymInt> others, ArrayRef<SymInt> selected,
                ArrayRef<int64_t> axes);

/// Concatenates symbolic integers and lists of them.
template <typename... Parts> Index join(const Parts &...parts) {
  Index joined;
  auto append = [&](const auto &part) {
    if constexpr (std::is_convertible_v<decltype(part), SymInt>)
      joined.push_back(part);
    else
      joined.append(part.begin(), part.end());
  };
  (append(parts), ...);
  return joined;
}

/// The axes `begin, ..., end - 1`.
Axes axisRange(int64_t begin, int64_t end);
Axes inversePermutation(ArrayRef<int64_t> order);

} // namespace kerf
