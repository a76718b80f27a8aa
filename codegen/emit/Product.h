// A matmul or a conv, seen as a batch of matrix products.

#pragma once

#include "codegen/emit/Emitter.h"

namespace kerf {

/// A conv's rows are its output pixels and its batch is its groups. Its depth
/// comes in segments, one a tap, as each is a separate run of memory.
class Product {
public:
  /// A segment's depth splits into groups of `group` as its channels do.
  explicit Product(Operation *anchor, int64_t group = 1);

  Value lhs, rhs;
  Shape batch;
  SymInt rows, columns, depth; // The last is that of one segment.
  int64_t segments = 1;

  /// An element of lhs. It is zero unless the bounds hold.
  struct Element {
    Index index;
    SmallVector<Bound> bounds;
  };
  Element lhsAt(const Index &batch, const SymInt &row, const SymInt &segment,
                const SymInt &k) const;
  Index rhsAt(const Index &batch, const SymInt &segment, const SymInt &k,
              const SymInt &column) const;
  /// The same, for a `k` that runs on through all segments.
  Element lhsAt(const Index &batch, const SymInt &row, const SymInt &k) const;
  Index rhsAt(const Index &batch, const SymInt &k, const SymInt &column) const;
  SymInt wholeDepth() const { return depth * segments; }
  Index resultAt(const Index &batch, const SymInt &row,
                 const SymInt &column) const;
  bool isPadded() const { return window && window->isPadded(); }

private:
  /// A conv's tap and input channel.
  Index tapAndChannel(const SymInt &segment, const SymInt &k) const;

  std::optional<Window> window;
  Shape pixels, segmentShape, depthShape;
};

} // namespace kerf
