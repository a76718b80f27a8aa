// Views that can be written through.

#pragma once

#include "ir/build/Builder.h"

namespace kerf {

struct View {
  Shape shape;
  /// The source's coordinates for the view's. Null for a reshape.
  std::function<Index(const Index &)> map;
  /// The type as which it shows the source's bits. Null for the source's own.
  Type elementType;

  Tensor of(Tensor source) const;
  /// `source`, with `values` for the elements that the view shows.
  Tensor into(Tensor source, Tensor values) const;
};

/// Axis `i` of the view is axis `order[i]` of the source.
View permutedView(ArrayRef<SymInt> from, ArrayRef<int64_t> order);
/// `count` elements of `axis`, which are known to be there.
View slicedView(ArrayRef<SymInt> from, int64_t axis, const SymInt &start,
                const SymInt &count, const SymInt &step = 1);

} // namespace kerf
