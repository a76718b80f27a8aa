// The coefficients are minimax fits of the relative error, by Lawson's
// iteration. test/e2e/test_cpu_arithmetic.py holds the results to their bounds.

#include "codegen/cpu/Polynomials.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

#include <numbers>

namespace kerf::cpu {
namespace {

class Expansion {
public:
  explicit Expansion(Operation *op)
      : b(op->getLoc(), op), type(op->getResult(0).getType()) {}

  /// exp(x) = 2^n exp(r), with r = x - n ln 2 as small as can be. It is
  /// computed as 2^(n - 1) times twice that, as n may be 128. So a result below
  /// 2^-125.5 is 0, and none is denormal, which would be slow to work with.
  Value exp(Value x) {
    // Adding this leaves the exponent field of 2^(n - 1) in the lowest bits.
    constexpr double shifter = 0x1.8p23 + 126;
    constexpr int fractionBits = 23;
    x = clamp(x, -87.4, 89);
    Value shifted = fma(x, number(std::numbers::log2e), number(shifter));
    Value n = arith::SubFOp::create(b, shifted, number(shifter));
    Value r = fma(n, number(-std::numbers::ln2), x);
    // In pairs of terms, as the length of the chain is what limits the speed.
    Value square = arith::MulFOp::create(b, r, r);
    Value twice = horner(r, {2 * 0.0418981016, 2 * 0.00829028431});
    twice = fma(twice, square, horner(r, {2 * 0.499991477, 2 * 0.166676372}));
    twice = fma(twice, square, horner(r, {2, 2 * 0.999999702}));
    Value bits = arith::ShLIOp::create(
        b, arith::BitcastOp::create(b, like(b.getI32Type()), shifted),
        splat(b.getI32IntegerAttr(fractionBits)));
    return arith::MulFOp::create(b, twice,
                                 arith::BitcastOp::create(b, type, bits));
  }

  /// x P(x^2) / Q(x^2). It passes 1 before the ends of its range, so that
  /// GELU's tails are exact.
  Value erf(Value x) {
    x = clamp(x, -4.2, 4.2);
    Value square = arith::MulFOp::create(b, x, x);
    Value p = horner(square, {1.12837911, 0.187562332, 0.0524448305,
                              0.00366187096, 0.000285825168, 2.11669408e-06});
    Value q = horner(square, {1, 0.499555677, 0.112998903, 0.014760741,
                              0.00114333676, 3.88260996e-05});
    return clamp(arith::DivFOp::create(b, arith::MulFOp::create(b, x, p), q),
                 -1, 1);
  }

private:
  Type like(Type scalar) const {
    auto vector = dyn_cast<VectorType>(type);
    return vector ? vector.clone(scalar) : scalar;
  }
  Value splat(TypedAttr value) {
    if (auto vector = dyn_cast<VectorType>(like(value.getType())))
      value = DenseElementsAttr::get(vector, value);
    return arith::ConstantOp::create(b, value);
  }
  Value number(double value) { return splat(b.getF32FloatAttr(float(value))); }
  Value fma(Value x, Value y, Value z) {
    return LLVM::FMulAddOp::create(b, x, y, z);
  }

  /// In the form that is one instruction a side on x86, and keeps NaN.
  Value clamp(Value x, double low, double high) {
    for (auto [predicate, value] :
         {std::pair(arith::CmpFPredicate::OGT, low),
          std::pair(arith::CmpFPredicate::OLT, high)}) {
      Value limit = number(value);
      x = arith::SelectOp::create(
          b, arith::CmpFOp::create(b, predicate, limit, x), limit, x);
    }
    return x;
  }

  Value horner(Value x, ArrayRef<double> coefficients) {
    Value sum = number(coefficients.back());
    for (double coefficient : llvm::reverse(coefficients.drop_back()))
      sum = fma(sum, x, number(coefficient));
    return sum;
  }

  ImplicitLocOpBuilder b;
  Type type;
};

} // namespace

void expandPolynomials(ModuleOp code) {
  code.walk([](Operation *op) {
    if (!isa<math::ExpOp, math::ErfOp>(op) ||
        !getElementTypeOrSelf(op->getResult(0)).isF32())
      return;
    Expansion expansion(op);
    Value x = op->getOperand(0);
    op->getResult(0).replaceAllUsesWith(
        isa<math::ExpOp>(op) ? expansion.exp(x) : expansion.erf(x));
    op->erase();
  });
}

} // namespace kerf::cpu
