#include "ir/Literal.h"

#include "mlir/IR/AsmState.h"
#include "mlir/IR/DialectResourceBlobManager.h"

#include <cmath>

namespace kerf {

/// Up to here a constant is readable in printed IR, and cheap to copy.
static constexpr int64_t maxInlineElements = 256;

Literal::Literal(Type elementType, ArrayRef<int64_t> shape)
    : type(elementType), extents(shape) {
  // calloc leaves large blocks untouched until they are written.
  void *bytes = std::calloc(byteSize() + 1, 1);
  if (!bytes) // As any container would.
    throw std::bad_alloc();
  storage = {static_cast<char *>(bytes), std::free};
}

Literal Literal::borrow(Type elementType, ArrayRef<int64_t> shape,
                        const void *data) {
  Literal literal;
  literal.type = elementType;
  literal.extents.assign(shape);
  literal.storage = {std::shared_ptr<char[]>(),
                     static_cast<char *>(const_cast<void *>(data))};
  return literal;
}

Literal Literal::splat(Type elementType, ArrayRef<int64_t> shape,
                       TypedAttr value) {
  Literal literal(elementType, shape);
  withStorageType(elementType, [&]<typename Stored>(Stored) {
    auto real = dyn_cast<FloatAttr>(value);
    auto element =
        real ? Stored(real.getValueAsDouble())
             : Stored(cast<IntegerAttr>(value).getValue().getZExtValue());
    std::fill_n(reinterpret_cast<Stored *>(literal.data()), literal.size(),
                element);
  });
  return literal;
}

Expected<Literal> Literal::fromAttribute(ElementsAttr elements) {
  Type type = elements.getElementType();
  ArrayRef<int64_t> shape = elements.getShapedType().getShape();
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(elements)) {
    Literal literal = borrow(type, shape, resource.getData().data());
    if (std::ssize(resource.getData()) != literal.byteSize())
      return makeError("the data of constant '{}' is missing",
                       resource.getRawHandle().getKey());
    return literal;
  }
  auto dense = dyn_cast<DenseElementsAttr>(elements);
  if (!dense)
    return makeError("constants must be dense");
  if (dense.isSplat() && !dense.empty())
    return splat(type, shape,
                 cast<TypedAttr>(dense.getSplatValue<Attribute>()));
  if (!type.isInteger(1))
    return borrow(type, shape, dense.getRawData().data());
  auto bits = dense.getValues<bool>();
  return from(type, shape, std::vector<int64_t>(bits.begin(), bits.end()));
}

int64_t Literal::size() const { return llvm::product_of(extents); }

Literal Literal::copy() const {
  Literal literal(type, extents);
  std::copy_n(data(), byteSize(), literal.data());
  return literal;
}

Literal Literal::converted(Type elementType) const {
  return elementType == type ? *this
                             : from(elementType, extents, values<float>());
}

Literal Literal::reshaped(ArrayRef<int64_t> shape) const {
  Literal literal = *this;
  literal.extents.assign(shape);
  assert(literal.size() == size() && "a reshape keeps the elements");
  return literal;
}

ElementsAttr Literal::toAttribute() const {
  auto shaped = RankedTensorType::get(extents, type);
  ArrayRef<char> bytes(data(), byteSize());
  if (storage.use_count() == 0 && size() > maxInlineElements)
    return DenseResourceElementsAttr::get(
        shaped, "weights",
        UnmanagedAsmResourceBlob::allocateWithAlign(bytes, 1));
  if (!type.isInteger(1))
    return DenseElementsAttr::getFromRawBuffer(shaped, bytes);
  SmallVector<bool> bits(bytes.begin(), bytes.end());
  return DenseElementsAttr::get(shaped, ArrayRef(bits));
}

TypedAttr Literal::splatValue() const {
  int64_t width = byteWidthOf(type);
  if (size() == 0 ||
      std::memcmp(data(), data() + width, byteSize() - width) != 0)
    return {};
  if (type.isFloat()) {
    double value = 0;
    read<double>(0, value);
    return scalarAttribute(type, value);
  }
  uint64_t bits = 0;
  read<uint64_t>(0, bits);
  return IntegerAttr::get(scalarTypeOf(type),
                          APInt(64, bits).trunc(type.getIntOrFloatBitWidth()));
}

double relativeError(const Literal &actual, const Literal &expected) {
  if (actual.tensorType() != expected.tensorType())
    return INFINITY;
  if (!expected.elementType().isFloat())
    return actual.values<int64_t>() == expected.values<int64_t>() ? 0
                                                                  : INFINITY;
  double worst = 0, largest = 0;
  // A block at a time, as the tuner checks each trial of a large kernel.
  constexpr int64_t blockLength = 4096;
  std::vector<double> gotBlock, wantedBlock;
  for (int64_t first = 0; first < expected.size(); first += blockLength) {
    gotBlock.resize(std::min(blockLength, expected.size() - first));
    wantedBlock.resize(gotBlock.size());
    actual.read<double>(first, gotBlock);
    expected.read<double>(first, wantedBlock);
    for (auto [got, wanted] : llvm::zip(gotBlock, wantedBlock)) {
      if (std::isfinite(got) && std::isfinite(wanted)) {
        worst = std::max(worst, std::abs(got - wanted));
        largest = std::max(largest, std::abs(wanted));
      } else if (got != wanted && !(std::isnan(got) && std::isnan(wanted))) {
        return INFINITY;
      }
    }
  }
  return worst == 0 ? 0 : worst / largest;
}

} // namespace kerf
