#include "frontend/torch/Memory.h"

namespace kerf::torch {

Alias::Alias(Alias &parent, View view)
    : parent(&parent), storage(parent.storage), view(std::move(view)),
      value(this->view.of(parent.read())), version(storage->version) {}

Tensor Alias::read() {
  SmallVector<Alias *> stale;
  for (Alias *alias = this; alias->version != storage->version;
       alias = alias->parent)
    stale.push_back(alias);
  for (Alias *alias : llvm::reverse(stale)) {
    alias->value = alias->view.of(alias->parent->value);
    alias->version = storage->version;
  }
  return value;
}

void Alias::write(Tensor contents) {
  read();
  int64_t next = storage->version + 1;
  for (Alias *alias = this; alias; alias = alias->parent) {
    alias->value = contents;
    alias->version = next;
    if (alias->parent)
      contents = alias->view.into(alias->parent->value, contents);
  }
}

Layout::Layout(const TensorMeta &meta,
               function_ref<int64_t(const Size &)> exampleOf) {
  // Sizes and strides must be of one example.
  bool isTraced =
      llvm::all_of(llvm::concat<const Size>(meta.sizes, meta.strides),
                   [](const Size &size) { return size.example.has_value(); });
  for (auto [size, stride] : llvm::zip(meta.sizes, meta.strides)) {
    sizes.push_back(isTraced ? *size.example : exampleOf(size));
    strides.push_back(isTraced ? *stride.example : exampleOf(stride));
  }
}

bool Layout::isDenseIn(ArrayRef<int64_t> order) const {
  uint64_t next = 1;
  assert(order.size() == sizes.size() && "an order has each axis");
  for (int64_t axis : llvm::reverse(order)) {
    if (sizes[axis] != 1 && uint64_t(strides[axis]) != next)
      return llvm::is_contained(sizes, 0);
    next *= sizes[axis];
  }
  return true;
}

bool Layout::isContiguous() const {
  return isDenseIn(axisRange(0, std::ssize(sizes)));
}

std::optional<Axes> Layout::denseOrder() const {
  Axes order = axisRange(0, std::ssize(sizes));
  if (!isContiguous())
    llvm::stable_sort(
        order, [&](int64_t a, int64_t b) { return strides[a] > strides[b]; });
  return isDenseIn(order) ? std::optional(order) : std::nullopt;
}

bool Layout::hasStridesOf(const Layout &other) const {
  for (auto [size, own, theirs] : llvm::zip(sizes, strides, other.strides))
    if (size != 1 && own != theirs)
      return false;
  return true;
}

View stridedView(GraphBuilder &graph, ArrayRef<SymInt> from,
                 ArrayRef<int64_t> order, ArrayRef<SymInt> shape,
                 ArrayRef<SymInt> strides, const SymInt &offset) {
  constexpr StringLiteral purpose = "staying within the storage";
  if (shape.size() != strides.size() || order.size() != from.size())
    graph.fail("{} are no strides for the shape {}", toString(strides),
               toString(shape));
  SymInt end = offset + 1;
  for (auto [extent, stride] : llvm::zip(shape, strides)) {
    graph.require(Relation::Ordered, 0, stride, purpose);
    end += (extent - 1) * stride;
  }
  graph.require(Relation::Ordered, 0, offset, purpose);
  graph.require(Relation::Ordered, end * oneIfPositive(numElements(shape)),
                numElements(from), purpose);
  if (graph.failed())
    return {};
  return {Shape(shape),
          [offset, strides = Shape(strides), stored = select(from, order),
           inverse = inversePermutation(order)](const Index &index) {
            SymInt position = offset;
            for (auto [coordinate, stride] : llvm::zip(index, strides))
              position += coordinate * stride;
            return select(delinearize(position, stored), inverse);
          }};
}

} // namespace kerf::torch
