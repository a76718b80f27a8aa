// A tensor's elements in memory.

#pragma once

#include "ir/Dialect.h"
#include "support/NarrowFloats.h"

#include <cstring>
#include <vector>

namespace kerf {

/// Calls `body` with a value of the C++ type that stores `elementType`.
template <typename Body> auto withStorageType(Type elementType, Body &&body) {
  if (isNarrowFloat(elementType))
    return elementType.isF16() ? body(Float16()) : body(BFloat16());
  if (elementType.isFloat())
    return elementType.isF32() ? body(float()) : body(double());
  bool isUnsigned = elementType.isUnsignedInteger();
  switch (elementType.getIntOrFloatBitWidth()) {
  case 1:
    return body(bool());
  case 8:
    return isUnsigned ? body(uint8_t()) : body(int8_t());
  case 16:
    return isUnsigned ? body(uint16_t()) : body(int16_t());
  case 32:
    return isUnsigned ? body(uint32_t()) : body(int32_t());
  default:
    return isUnsigned ? body(uint64_t()) : body(int64_t());
  }
}

/// Copies share their elements, which need not be aligned: weights stay where
/// the model file has them.
class Literal {
public:
  Literal() = default;
  /// All zeros.
  Literal(Type elementType, ArrayRef<int64_t> shape);

  /// Refers to `data`, which must outlive the result and never be written.
  static Literal borrow(Type elementType, ArrayRef<int64_t> shape,
                        const void *data);
  static Literal splat(Type elementType, ArrayRef<int64_t> shape,
                       TypedAttr value);
  static Expected<Literal> fromAttribute(ElementsAttr elements);
  template <typename T>
  static Literal from(Type elementType, ArrayRef<int64_t> shape,
                      const std::vector<T> &values) {
    Literal literal(elementType, shape);
    literal.write<T>(0, values);
    return literal;
  }

  Type elementType() const { return type; }
  ArrayRef<int64_t> shape() const { return extents; }
  TensorType tensorType() const { return TensorType::get(type, join(extents)); }
  int64_t size() const;
  int64_t byteSize() const { return size() * byteWidthOf(type); }
  char *data() const { return storage.get(); }

  /// A literal that owns its elements, and has them aligned.
  Literal copy() const;
  /// Rounds f32 to a narrow float, or the reverse.
  Literal converted(Type elementType) const;
  Literal reshaped(ArrayRef<int64_t> shape) const;
  /// Refers to borrowed elements if there are many, and copies otherwise.
  ElementsAttr toAttribute() const;
  /// The value of all elements, if they have one.
  TypedAttr splatValue() const;

  /// Converts elements, from `first` on, to `T`.
  template <typename T> void read(int64_t first, MutableArrayRef<T> to) const {
    withStorageType(type, [&]<typename Stored>(Stored) {
      const char *from = data() + first * sizeof(Stored);
      for (size_t i = 0; i < to.size(); ++i) {
        std::conditional_t<std::is_same_v<Stored, bool>, uint8_t, Stored> raw;
        std::memcpy(&raw, from + i * sizeof raw, sizeof raw);
        to[i] = T(Stored(raw));
      }
    });
  }
  template <typename T> void write(int64_t first, ArrayRef<T> from) {
    withStorageType(type, [&]<typename Stored>(Stored) {
      auto *to = reinterpret_cast<Stored *>(data()) + first;
      for (size_t i = 0; i < from.size(); ++i)
        to[i] = Stored(from[i]);
    });
  }
  template <typename T> std::vector<T> values() const {
    std::vector<T> all(size());
    read<T>(0, all);
    return all;
  }

private:
  Type type;
  SmallVector<int64_t, 4> extents;
  std::shared_ptr<char[]> storage;
};

/// How far `actual` is from `expected`, as a share of the largest finite
/// expected magnitude. Infinite if the types, any integer, or the places of NaN
/// and infinities differ.
double relativeError(const Literal &actual, const Literal &expected);

} // namespace kerf
