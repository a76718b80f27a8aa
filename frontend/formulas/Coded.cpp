#include "frontend/formulas/Coded.h"

#include "frontend/formulas/Functions.h"
#include "ir/build/Quantized.h"
#include "runtime/kerf.h"

namespace kerf {
namespace {

/// A float with a sign, which is its top bit.
struct Format {
  int32_t bits, fractionBits, bias;
  /// The code of the largest number. Those above it are infinity or NaN.
  int32_t largest;
  bool hasInfinity = false;
  /// Whether NaN has the code of -0.
  bool hasUnsignedZero = false;

  int32_t sign() const { return 1 << (bits - 1); }
};

Format formatOf(int32_t dtype) {
  switch (dtype) {
  case KERF_FLOAT8_E4M3FN:
    return {8, 3, 7, 0x7e};
  case KERF_FLOAT8_E4M3FNUZ:
    return {8, 3, 8, 0x7f, false, true};
  case KERF_FLOAT8_E5M2:
    return {8, 2, 15, 0x7b, true};
  case KERF_FLOAT8_E5M2FNUZ:
    return {8, 2, 16, 0x7f, false, true};
  default:
    return {4, 1, 1, 7};
  }
}

// Of an f32.
constexpr int32_t fractionBits = 23, bias = 127, infinityBits = 0x7f800000,
                  nanBits = 0x7fc00000;

/// Scalar arithmetic on i32. A weight must be widened by one map, as one that
/// is made of several would be stored wide.
struct Bits {
  OpBuilder &ops;
  Location at;

  Value number(int32_t value) const {
    return arith::ConstantOp::create(ops, at, ops.getI32IntegerAttr(value));
  }
  template <typename Op> Value apply(Value x, int32_t value) const {
    return Op::create(ops, at, x, number(value));
  }
  Value where(Value x, arith::CmpIPredicate is, int32_t value, Value then,
              Value otherwise) const {
    return arith::SelectOp::create(
        ops, at, arith::CmpIOp::create(ops, at, is, x, number(value)), then,
        otherwise);
  }
};

using enum arith::CmpIPredicate;

Value bitsOfFloat(const Bits &b, Value code, const Format &format) {
  Value size = b.apply<arith::AndIOp>(code, format.sign() - 1);
  Value normal = b.apply<arith::AddIOp>(
      b.apply<arith::ShLIOp>(size, fractionBits - format.fractionBits),
      (bias - format.bias) << fractionBits);
  Value step = arith::ConstantOp::create(
      b.ops, b.at,
      b.ops.getF32FloatAttr(
          std::ldexp(1.0F, 1 - format.bias - format.fractionBits)));
  Value subnormal = arith::BitcastOp::create(
      b.ops, b.at, code.getType(),
      arith::MulFOp::create(
          b.ops, b.at,
          arith::SIToFPOp::create(b.ops, b.at, step.getType(), size), step));
  Value bits = b.where(size, slt, 1 << format.fractionBits, subnormal, normal);
  bits = b.where(size, sgt, format.largest, b.number(nanBits), bits);
  if (format.hasInfinity)
    bits = b.where(size, eq, format.largest + 1, b.number(infinityBits), bits);
  if (format.hasUnsignedZero)
    bits = b.where(code, eq, format.sign(), b.number(nanBits), bits);
  return arith::OrIOp::create(
      b.ops, b.at, bits,
      b.apply<arith::ShLIOp>(b.apply<arith::AndIOp>(code, format.sign()),
                             32 - format.bits));
}

Value bitsOfPowerOfTwo(const Bits &b, Value code) {
  Value bits = b.where(code, eq, 0, b.number(1 << (fractionBits - 1)),
                       b.apply<arith::ShLIOp>(code, fractionBits));
  return b.where(code, eq, UINT8_MAX, b.number(nanBits), bits);
}

Tensor bitsOfMagnitude(Tensor x) {
  return bitCast(abs(x), x.graph().ops.getI32Type());
}

Tensor encodePowerOfTwo(Tensor x, const Encoding &how) {
  constexpr int32_t one = 1 << fractionBits;
  int32_t nudge = how.rounding == Encoding::Up     ? one - 1
                  : how.rounding == Encoding::Down ? 0
                                                   : one / 2;
  Tensor code = (minimum(bitsOfMagnitude(x), infinityBits) + nudge) / one;
  return where(isNaN(x), UINT8_MAX,
               minimum(code, UINT8_MAX - double(how.saturates)));
}

Tensor encodeFloat(Tensor x, const Format &format, bool saturates) {
  // Subnormal numbers have the steps of the least exponent.
  constexpr int32_t one = 1 << fractionBits, beyondAll = bias + 20;
  int32_t least = bias + 1 - format.bias;
  Tensor exponent = clamp(bitsOfMagnitude(x) / one, least, beyondAll);
  Tensor perStep = bitCast((2 * bias + format.fractionBits - exponent) * one,
                           x.elementType());
  Tensor code = asInt32(minimum(round(abs(x) * perStep), UINT8_MAX + 1)) +
                (exponent - least) * (1 << format.fractionBits);
  bool hasNaN = format.bits == 8;
  int32_t nan = format.hasUnsignedZero ? format.sign() : format.sign() - 1;
  code = where(code > format.largest,
               saturates || !hasNaN ? format.largest
               : format.hasInfinity ? format.largest + 1
                                    : nan,
               code);
  code = where(isNaN(x), nan, code);
  Tensor isNegative =
      format.hasUnsignedZero ? signBit(x) & notEqual(code, 0) : signBit(x);
  return where(isNegative, code | format.sign(), code);
}

} // namespace

int64_t bitsOfCoded(int32_t dtype) {
  if (dtype == KERF_UINT2 || dtype == KERF_INT2)
    return 2;
  return isCodedInteger(dtype) || dtype == KERF_FLOAT4_E2M1FN ? 4 : 8;
}

bool isCodedInteger(int32_t dtype) {
  return llvm::is_contained({KERF_UINT4, KERF_INT4, KERF_UINT2, KERF_INT2},
                            dtype);
}

Interval rangeOfCoded(int32_t dtype) {
  int64_t count = int64_t(1) << bitsOfCoded(dtype),
          least = dtype == KERF_INT4 || dtype == KERF_INT2 ? -count / 2 : 0;
  return {least, least + count - 1};
}

Tensor decode(Tensor codes, int32_t dtype) {
  OpBuilder &types = codes.graph().ops;
  if (isCodedInteger(dtype)) {
    auto [least, most] = rangeOfCoded(dtype);
    Tensor own = codes & double(most - least);
    return least == 0 ? own
                      : convert(own ^ double(-least), types.getI8Type()) +
                            double(least);
  }
  return map(codes, types.getF32Type(),
             [&](OpBuilder &ops, Location at, ValueRange byte) -> Value {
               Bits b{ops, at};
               Value code =
                   arith::ExtUIOp::create(ops, at, ops.getI32Type(), byte[0]);
               return arith::BitcastOp::create(
                   ops, at, ops.getF32Type(),
                   dtype == KERF_FLOAT8_E8M0FNU
                       ? bitsOfPowerOfTwo(b, code)
                       : bitsOfFloat(b, code, formatOf(dtype)));
             });
}

Tensor encode(Tensor x, int32_t dtype, const Encoding &how) {
  if (isCodedInteger(dtype) && x.elementType().isFloat()) {
    auto [least, most] = rangeOfCoded(dtype);
    x = where((x > double(least - 1)) & (x < double(most + 1)), x, 0);
  }
  Tensor code = isCodedInteger(dtype)
                    ? asInt32(x) & double((1 << bitsOfCoded(dtype)) - 1)
                : dtype == KERF_FLOAT8_E8M0FNU
                    ? encodePowerOfTwo(asFloat(x), how)
                    : encodeFloat(asFloat(x), formatOf(dtype), how.saturates);
  return convert(code, x.graph().ops.getIntegerType(8, false));
}

ArrayRef<float> levelsOfFloat4() {
  static constexpr float levels[] = {0,     0.5,  1,  1.5,  2,  3,  4,  6,
                                     -0.0F, -0.5, -1, -1.5, -2, -3, -4, -6};
  return levels;
}

} // namespace kerf
