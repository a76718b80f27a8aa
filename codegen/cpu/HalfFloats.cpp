// As `Float16` of support/NarrowFloats.h does it, with selects for its
// branches.

#include "codegen/cpu/HalfFloats.h"

namespace kerf::cpu {
namespace {

class HalfConversion {
public:
  explicit HalfConversion(Operation *op)
      : b(op->getLoc(), op), type(op->getResult(0).getType()) {}

  Value widen(Value half) {
    Value bits = arith::ExtUIOp::create(b, like(b.getI32Type()),
                                        cast(half, b.getI16Type()));
    Value magnitude = apply<arith::AndIOp>(bits, ~sign),
          shifted = apply<arith::ShLIOp>(magnitude, extraBits);
    Value subnormal = arith::MulFOp::create(
        b, arith::SIToFPOp::create(b, like(b.getF32Type()), magnitude),
        real(0x1p-24F));
    Value result =
        below(magnitude, infinity, apply<arith::AddIOp>(shifted, extraBias),
              apply<arith::OrIOp>(shifted, bitsOf(INFINITY)));
    result = below(magnitude, one, cast(subnormal, b.getI32Type()), result);
    return cast(arith::OrIOp::create(
                    b, result,
                    apply<arith::ShLIOp>(apply<arith::AndIOp>(bits, sign), 16)),
                b.getF32Type());
  }

  Value round(Value value) {
    Value bits = cast(value, b.getI32Type()),
          magnitude = apply<arith::AndIOp>(bits, INT32_MAX);
    Value isOdd =
        apply<arith::AndIOp>(apply<arith::ShRUIOp>(magnitude, extraBits), 1);
    Value raised =
        apply<arith::AddIOp>(arith::AddIOp::create(b, magnitude, isOdd),
                             (1 << (extraBits - 1)) - 1 - extraBias);
    // The sum is rounded to the subnormals' step.
    Value sum =
        arith::AddFOp::create(b, cast(magnitude, b.getF32Type()), real(0.5F));
    Value result = below(magnitude, bitsOf(INFINITY) + 1, number(infinity),
                         number(infinity | one >> 1));
    result = below(magnitude, bitsOf(0x1p16F),
                   apply<arith::ShRUIOp>(raised, extraBits), result);
    result = below(
        magnitude, bitsOf(0x1p-14F),
        apply<arith::SubIOp>(cast(sum, b.getI32Type()), bitsOf(0.5F)), result);
    result = arith::OrIOp::create(
        b, result, apply<arith::AndIOp>(apply<arith::ShRUIOp>(bits, 16), sign));
    return cast(arith::TruncIOp::create(b, like(b.getI16Type()), result),
                b.getF16Type());
  }

private:
  static constexpr int32_t sign = 0x8000, infinity = 0x7c00, one = 0x0400;
  /// f32 has this many more bits of fraction, and this much more bias.
  static constexpr int32_t extraBits = 13, extraBias = (127 - 15) << 23;

  static int32_t bitsOf(float value) { return std::bit_cast<int32_t>(value); }

  Type like(Type scalar) const {
    auto vector = dyn_cast<VectorType>(type);
    return vector ? vector.clone(scalar) : scalar;
  }
  Value cast(Value value, Type scalar) {
    return arith::BitcastOp::create(b, like(scalar), value);
  }
  Value number(int32_t value) {
    TypedAttr scalar = b.getI32IntegerAttr(value);
    auto vector = dyn_cast<VectorType>(like(b.getI32Type()));
    return arith::ConstantOp::create(
        b, vector ? DenseElementsAttr::get(vector, scalar) : scalar);
  }
  Value real(float value) {
    return cast(number(bitsOf(value)), b.getF32Type());
  }
  template <typename Op> Value apply(Value value, int32_t other) {
    return Op::create(b, value, number(other));
  }
  Value below(Value value, int32_t limit, Value then, Value otherwise) {
    return arith::SelectOp::create(
        b,
        arith::CmpIOp::create(b, arith::CmpIPredicate::slt, value,
                              number(limit)),
        then, otherwise);
  }

  ImplicitLocOpBuilder b;
  Type type;
};

} // namespace

void expandHalfFloats(ModuleOp code) {
  code.walk([](Operation *op) {
    bool widens = isa<arith::ExtFOp>(op) &&
                  getElementTypeOrSelf(op->getOperand(0)).isF16();
    bool rounds = isa<arith::TruncFOp>(op) &&
                  getElementTypeOrSelf(op->getResult(0)).isF16();
    if (!widens && !rounds)
      return;
    HalfConversion conversion(op);
    op->getResult(0).replaceAllUsesWith(
        widens ? conversion.widen(op->getOperand(0))
               : conversion.round(op->getOperand(0)));
    op->erase();
  });
}

} // namespace kerf::cpu
