#include "codegen/cuda/Gelu.h"

#include "codegen/cuda/Prelude.h"

namespace kerf::cuda {

/// log2 Phi(-a) for a >= 0, from the highest power down. The fit minimises the
/// largest error in Phi, which is 1.3e-8. It falls without end, so the tails
/// need no clamp.
static constexpr double tailExponent[] = {
    -2.83490976e-6, 3.93776572e-5, -1.86180085e-4,
    -1.36936724e-4, 7.06342049e-3, -5.24961799e-2,
    -0.45920819,    -1.15110517,   -1};

Value emitGelu(Real x) {
  Emitter &e = x.emitter();
  Value distance = e.create<math::AbsFOp>(x),
        exponent = e.constantLike(x, tailExponent[0]);
  for (double coefficient : llvm::drop_begin(tailExponent))
    exponent =
        emitMultiplyAdd(e, exponent, distance, e.constantLike(x, coefficient));
  Value tail = e.create<RoughExp2Op>(e.f32, exponent);
  Value isNegative = e.create<arith::CmpFOp>(arith::CmpFPredicate::OLT, x,
                                             e.constantLike(x, 0));
  return x *
         emitSelect(e, isNegative, tail, Real(e, e.constantLike(x, 1)) - tail);
}

} // namespace kerf::cuda
