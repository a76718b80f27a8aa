#include "ir/Dialect.h"
#include "runtime/kerf.h"

namespace kerf {

Type scalarTypeOf(Type elementType) {
  if (isNarrowFloat(elementType))
    return Float32Type::get(elementType.getContext());
  if (!elementType.isUnsignedInteger())
    return elementType;
  return IntegerType::get(elementType.getContext(),
                          elementType.getIntOrFloatBitWidth());
}

Type sumTypeOf(Type factor) {
  return factor.isInteger(8) ? IntegerType::get(factor.getContext(), 32)
                             : scalarTypeOf(factor);
}

int64_t byteWidthOf(Type elementType) {
  return llvm::divideCeil(elementType.getIntOrFloatBitWidth(), 8);
}

bool isCodedType(int64_t code) {
  return code >= KERF_FLOAT8_E4M3FN && code <= KERF_INT2;
}

Type storedTypeOfCode(int64_t code, MLIRContext *context) {
  return elementTypeOfCode(isCodedType(code) ? KERF_UINT8 : code, context);
}

Type elementTypeOfCode(int64_t code, MLIRContext *context) {
  if (code < 0 || code > INT32_MAX || !kerf_dtype_name(int32_t(code)) ||
      isCodedType(code))
    return {};
  Builder types(context);
  StringRef name = kerf_dtype_name(int32_t(code));
  unsigned width = 8 * kerf_dtype_bytes(int32_t(code));
  if (name.starts_with("float"))
    return width == 16   ? types.getF16Type()
           : width == 32 ? types.getF32Type()
                         : types.getF64Type();
  if (name.starts_with("uint"))
    return types.getIntegerType(width, /*isSigned=*/false);
  if (code == KERF_BFLOAT16)
    return types.getBF16Type();
  return types.getIntegerType(code == KERF_BOOL ? 1 : width);
}

/// The first code that `matches`, or else 0, which has no type.
static int32_t findCode(function_ref<bool(int32_t)> matches) {
  constexpr int32_t codeLimit = 64;
  for (int32_t code = 1; code < codeLimit; ++code)
    if (kerf_dtype_name(code) && matches(code))
      return code;
  return 0;
}

int32_t dtypeCode(Type elementType) {
  return findCode([&](int32_t code) {
    return elementTypeOfCode(code, elementType.getContext()) == elementType;
  });
}

std::string dtypeName(Type elementType) {
  const char *name = kerf_dtype_name(dtypeCode(elementType));
  return name ? name : formatText("{}", elementType);
}

Type elementTypeNamed(StringRef name, MLIRContext *context) {
  return elementTypeOfCode(
      findCode([&](int32_t code) { return name == kerf_dtype_name(code); }),
      context);
}

TypedAttr scalarAttribute(Type elementType, double value) {
  if (elementType.isFloat())
    return FloatAttr::get(
        scalarTypeOf(elementType),
        FloatAttr::get(elementType, value).getValueAsDouble());
  APSInt bits(64, /*isUnsigned=*/false);
  bool isExact = false;
  APFloat(value).convertToInteger(bits, APFloat::rmTowardZero, &isExact);
  return IntegerAttr::get(scalarTypeOf(elementType),
                          bits.trunc(elementType.getIntOrFloatBitWidth()));
}

TypedAttr identityOf(Combiner combiner, Type elementType) {
  if (combiner == Combiner::Sum || combiner == Combiner::Product)
    return scalarAttribute(elementType, combiner == Combiner::Sum ? 0 : 1);
  bool lowest = combiner == Combiner::Max;
  if (elementType.isFloat())
    return scalarAttribute(elementType, lowest ? -INFINITY : INFINITY);
  unsigned width = elementType.getIntOrFloatBitWidth();
  return IntegerAttr::get(
      scalarTypeOf(elementType),
      lowest ? APSInt::getMinValue(width, isUnsigned(elementType))
             : APSInt::getMaxValue(width, isUnsigned(elementType)));
}

} // namespace kerf
