// Which tensors share memory. A default export keeps in-place operators, and
// one of those changes every view of the same storage. Kerf's graphs have only
// values, so a write through a view makes a new value of the whole storage, and
// each other view is taken of that again when it is next read.

#pragma once

#include "frontend/formulas/Views.h"
#include "frontend/torch/Program.h"

#include <deque>

namespace kerf::torch {

class Alias {
public:
  /// A storage of its own.
  Alias(Tensor contents, const TensorMeta *meta)
      : meta(meta), value(contents) {}
  Alias(Alias &parent, View view);
  Alias(const Alias &) = delete;

  Tensor read();
  void write(Tensor contents);

  Alias &root() { return *storage; }
  bool wasWritten() const { return storage->version > 0; }

  /// Of a root: how it lies in memory.
  const TensorMeta *meta = nullptr;

private:
  Alias *parent = nullptr, *storage = this;
  View view;
  Tensor value;
  /// A root counts its writes, and a view has the count at which it was taken.
  int64_t version = 0;
};

/// How the traced example of a tensor lay in memory.
class Layout {
public:
  /// `exampleOf` is asked about the sizes that depend on data.
  Layout(const TensorMeta &meta, function_ref<int64_t(const Size &)> exampleOf);

  /// The axes from the outermost to the innermost, unless the elements overlap
  /// or have gaps between them.
  std::optional<Axes> denseOrder() const;
  bool isDenseIn(ArrayRef<int64_t> order) const;
  bool isContiguous() const;
  /// But for axes of extent 1, along which a stride means nothing.
  bool hasStridesOf(const Layout &other) const;

private:
  Axes sizes, strides;
};

/// The elements at `strides` from `offset`, in the memory of a tensor of shape
/// `from` whose axes are in `order`.
View stridedView(GraphBuilder &graph, ArrayRef<SymInt> from,
                 ArrayRef<int64_t> order, ArrayRef<SymInt> shape,
                 ArrayRef<SymInt> strides, const SymInt &offset);

} // namespace kerf::torch
