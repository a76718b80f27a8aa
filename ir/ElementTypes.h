// The types of tensors' elements. runtime/kerf.h has the one list of them.

#pragma once

#include "support/Support.h"

#include "mlir/IR/BuiltinAttributes.h"

namespace kerf {

enum class Combiner : uint32_t;

/// f16 and bf16 are only ways to store. They are widened as they are loaded.
inline bool isNarrowFloat(Type type) { return type.isF16() || type.isBF16(); }
/// The most terms that an f32 sum takes one after another: each costs up to
/// 2^-24 of it, and equal terms all round the same way.
inline constexpr int64_t maxSerialTerms = 256;
/// An element's type as scalar operations see it: without signedness, and f32
/// for a narrow float.
Type scalarTypeOf(Type elementType);
inline bool isUnsigned(Type type) {
  return type.isUnsignedInteger() || type.isInteger(1);
}
/// What a contraction sums factors of this type as, before it stores them.
Type sumTypeOf(Type factor);
int64_t byteWidthOf(Type elementType);
/// NumPy's name for an element type, as users read it.
std::string dtypeName(Type elementType);
/// The inverse; null for a type that kernels cannot compute with.
Type elementTypeNamed(StringRef name, MLIRContext *context);
/// The same two, for the values of `kerf_dtype`.
int32_t dtypeCode(Type elementType);
Type elementTypeOfCode(int64_t code, MLIRContext *context);
/// Whether that is a type of 8 bits or fewer that only a frontend knows. The
/// graph has its bits, as a `ui8` for each element.
bool isCodedType(int64_t code);
/// What the graph has for an input or an output of that type.
Type storedTypeOfCode(int64_t code, MLIRContext *context);
/// `value` as an attribute of `elementType`'s scalar type.
TypedAttr scalarAttribute(Type elementType, double value);
/// The element that `combiner` leaves others unchanged by.
TypedAttr identityOf(Combiner combiner, Type elementType);

} // namespace kerf
