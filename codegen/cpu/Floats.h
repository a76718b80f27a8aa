// A float or a vector of them, with the operators that a formula for a
// function is written in. Each adds an operation before the one being expanded.

#pragma once

#include "ir/Dialect.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace kerf::cpu {

/// An i1 for each lane.
struct Test {
  ImplicitLocOpBuilder *b;
  Value value;

  Test operator&(Test other) const {
    return {b, arith::AndIOp::create(*b, value, other.value)};
  }
  Test operator|(Test other) const {
    return {b, arith::OrIOp::create(*b, value, other.value)};
  }
};

class Floats {
public:
  Floats(ImplicitLocOpBuilder &b, Value value) : b(&b), value(value) {}
  operator Value() const { return value; }
  ImplicitLocOpBuilder &builder() const { return *b; }

  bool isDouble() const { return getElementTypeOrSelf(value).isF64(); }
  int fractionBits() const { return isDouble() ? 52 : 23; }
  int exponentBias() const { return isDouble() ? 1023 : 127; }
  /// From 1 to the next larger number.
  double epsilon() const { return std::ldexp(1, -fractionBits()); }
  /// Adding it rounds a small number to a whole one, which is then in the sum's
  /// lowest bits.
  double shifter() const { return std::ldexp(1.5, fractionBits()); }

  /// `number`, in as many lanes.
  Floats like(double number) const {
    return splat(b->getFloatAttr(getElementTypeOrSelf(value), number));
  }
  Floats widened() const {
    return of(arith::ExtFOp::create(*b, typeOf(b->getF64Type()), value));
  }
  Floats narrowed() const {
    return of(arith::TruncFOp::create(*b, typeOf(b->getF32Type()), value));
  }
  Floats rounded() const { return *this + shifter() - shifter(); }
  /// Towards 0. It must fit 32 bits.
  Floats truncated() const {
    Value whole = arith::FPToSIOp::create(*b, typeOf(b->getI32Type()), value);
    return of(arith::SIToFPOp::create(*b, value.getType(), whole));
  }

  /// Applies an integer operation to the bits of this and of `other`.
  template <typename Op> Floats onBits(Floats other) const {
    return fromBits(Op::create(*b, bits(), other.bits()));
  }
  template <typename Op> Floats onBits(int64_t other) const {
    return fromBits(Op::create(*b, bits(), integer(other)));
  }
  Test hasBit(int position) const {
    Value bit = arith::AndIOp::create(*b, bits(), integer(1LL << position));
    return {b, arith::CmpIOp::create(*b, arith::CmpIPredicate::ne, bit,
                                     integer(0))};
  }

#define KERF_ARITHMETIC(symbol, Op)                                            \
  friend Floats operator symbol(Floats x, Floats y) {                          \
    return x.of(arith::Op::create(*x.b, x.value, y.value));                    \
  }                                                                            \
  friend Floats operator symbol(Floats x, double y) {                          \
    return x symbol x.like(y);                                                 \
  }                                                                            \
  friend Floats operator symbol(double x, Floats y) {                          \
    return y.like(x) symbol y;                                                 \
  }
  KERF_ARITHMETIC(+, AddFOp)
  KERF_ARITHMETIC(-, SubFOp)
  KERF_ARITHMETIC(*, MulFOp)
  KERF_ARITHMETIC(/, DivFOp)
#undef KERF_ARITHMETIC
  Floats operator-() const { return of(arith::NegFOp::create(*b, value)); }

  // As in C, only `differs` holds of NaN.
  Test operator<(Floats y) const { return compare(OLT, y); }
  Test operator<(double y) const { return compare(OLT, like(y)); }
  Test operator>(Floats y) const { return compare(OGT, y); }
  Test operator>(double y) const { return compare(OGT, like(y)); }
  Test equals(double y) const { return compare(OEQ, like(y)); }
  Test differs(Floats y) const { return compare(UNE, y); }
  Test isNotBelow(double y) const { return compare(UGE, like(y)); }

  friend Floats where(Test test, Floats x, Floats y) {
    return x.of(arith::SelectOp::create(*x.b, test.value, x.value, y.value));
  }
  friend Floats where(Test test, double x, Floats y) {
    return where(test, y.like(x), y);
  }
  /// `x * y + z`, fused if the CPU can.
  friend Floats fma(Floats x, Floats y, Floats z) {
    return x.of(LLVM::FMulAddOp::create(*x.b, x.value, y.value, z.value));
  }
  friend Floats fma(Floats x, double y, Floats z) {
    return fma(x, x.like(y), z);
  }
  friend Floats abs(Floats x) {
    return x.of(math::AbsFOp::create(*x.b, x.value));
  }
  friend Floats sqrt(Floats x) {
    return x.of(math::SqrtOp::create(*x.b, x.value));
  }
  friend Floats copySign(Floats x, Floats sign) {
    return x.of(math::CopySignOp::create(*x.b, x.value, sign.value));
  }
  /// In the form that is one instruction a side on x86, and keeps NaN.
  friend Floats clamp(Floats x, double low, double high) {
    x = where(x.like(low) > x, low, x);
    return where(x.like(high) < x, high, x);
  }
  /// The `coefficients` start with the constant.
  friend Floats horner(Floats x, ArrayRef<double> coefficients) {
    Floats sum = x.like(coefficients.back());
    for (double coefficient : llvm::reverse(coefficients.drop_back()))
      sum = fma(sum, x, x.like(coefficient));
    return sum;
  }

private:
  using enum arith::CmpFPredicate;

  Floats of(Value other) const { return {*b, other}; }
  Type typeOf(Type scalar) const {
    auto vector = dyn_cast<VectorType>(value.getType());
    return vector ? vector.clone(scalar) : scalar;
  }
  Floats splat(TypedAttr scalar) const {
    if (auto vector = dyn_cast<VectorType>(typeOf(scalar.getType())))
      scalar = DenseElementsAttr::get(vector, scalar);
    return of(arith::ConstantOp::create(*b, scalar));
  }
  Type bitsType() const { return b->getIntegerType(isDouble() ? 64 : 32); }
  Value integer(int64_t number) const {
    return splat(b->getIntegerAttr(
        bitsType(), isDouble() ? number : int64_t(int32_t(number))));
  }
  Value bits() const {
    return arith::BitcastOp::create(*b, typeOf(bitsType()), value);
  }
  Floats fromBits(Value other) const {
    return of(arith::BitcastOp::create(*b, value.getType(), other));
  }
  Test compare(arith::CmpFPredicate predicate, Floats other) const {
    return {b, arith::CmpFOp::create(*b, predicate, value, other.value)};
  }

  ImplicitLocOpBuilder *b;
  Value value;
};

} // namespace kerf::cpu
