#include "passes/Rewriting.h"

namespace kerf {

#define GEN_PASS_DEF_SHAREWEIGHTSPASS
#include "passes/Passes.h.inc"

namespace {

/// Smaller copies are not worth looking for.
constexpr int64_t minElements = 1 << 12;

bool isTransposeOf(const Literal &a, const Literal &b) {
  if (a.shape().size() != 2 ||
      b.shape() != ArrayRef{a.shape()[1], a.shape()[0]})
    return false;
  // In strips, whose lines stay in the cache as the other matrix is crossed.
  constexpr int64_t strip = 32;
  int64_t rows = a.shape()[0], columns = a.shape()[1];
  return withStorageType(a.elementType(), [&]<typename T>(T) {
    for (int64_t top = 0; top < rows; top += strip)
      for (int64_t column = 0; column < columns; ++column)
        for (int64_t row = top; row < std::min(top + strip, rows); ++row)
          if (std::memcmp(a.data() + (row * columns + column) * sizeof(T),
                          b.data() + (column * rows + row) * sizeof(T),
                          sizeof(T)) != 0)
            return false;
    return true;
  });
}

/// What a transpose leaves as it is. Few different weights agree in all of it.
size_t fingerprintOf(const Literal &weight) {
  int64_t width = byteWidthOf(weight.elementType());
  StringRef bytes(weight.data(), weight.byteSize());
  return llvm::hash_combine(weight.elementType(), weight.size(),
                            bytes.take_front(width), bytes.take_back(width));
}

/// Makes `op` read the elements of `earlier`, if they are its own.
bool share(ConstantOp op, const Literal &own, ConstantOp earlier) {
  Literal other = llvm::cantFail(Literal::fromAttribute(earlier.getValue()));
  if (own.elementType() != other.elementType())
    return false;
  bool isSame = own.shape() == other.shape() &&
                std::memcmp(own.data(), other.data(), own.byteSize()) == 0;
  if (!isSame && !isTransposeOf(own, other))
    return false;
  GraphBuilder graph(op);
  // The earlier one may be in another function.
  Tensor copy = graph(graph.ops.clone(*earlier)->getResult(0));
  replace(op, isSame ? copy : transpose(copy, {1, 0}));
  op.erase();
  return true;
}

struct ShareWeightsPass : impl::ShareWeightsPassBase<ShareWeightsPass> {
  void runOnOperation() override {
    // So that weights which only start and end alike cost no square of time.
    constexpr size_t maxCandidates = 8;
    std::map<size_t, SmallVector<ConstantOp>> seen;
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>()) {
      for (ConstantOp op : snapshot<ConstantOp>(function)) {
        if (op.getValue().getNumElements() < minElements)
          continue;
        std::optional<Literal> own =
            llvm::expectedToOptional(Literal::fromAttribute(op.getValue()));
        if (!own)
          continue;
        SmallVector<ConstantOp> &alike = seen[fingerprintOf(*own)];
        if (llvm::none_of(ArrayRef(alike).take_front(maxCandidates),
                          [&](ConstantOp earlier) {
                            return earlier.getValue() == op.getValue() ||
                                   share(op, *own, earlier);
                          }))
          alike.push_back(op);
      }
    }
  }
};

} // namespace
} // namespace kerf
