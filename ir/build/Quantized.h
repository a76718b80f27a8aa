// Arithmetic on bytes that stand for reals. Each product becomes a contraction
// of the stored integers, corrected for their zero points in int32.

#pragma once

#include "ir/build/Builder.h"

namespace kerf {

/// Integer `values` that stand for `(values - zero) * scale`. The other two
/// broadcast against them.
struct Quantized {
  Tensor values, scale, zero;
};

inline Tensor asInt32(Tensor x) {
  return convert(x, x.graph().ops.getI32Type());
}
inline Tensor asFloat(Tensor x) {
  return convert(x, x.graph().ops.getF32Type());
}
/// The values less their zero points, in int32.
inline Tensor centered(const Quantized &x) {
  return asInt32(x.values) - asInt32(x.zero);
}
/// Whether all elements are known to be.
bool isZero(Tensor x);

/// The reals. For bytes it is a `kerf.dequantize`, which products can see
/// through.
Tensor dequantize(const Quantized &x, Type elementType);
/// The same, by maps.
Tensor spellOut(const Quantized &x, Type elementType);
/// Rounds `steps`, which are reals over their scale, to the type of `zero`.
Tensor requantize(Tensor steps, Tensor zero);

/// Whether int32 holds any sum of `depth` products of bytes less zero points.
bool fitsInt32(const SymInt &depth);
/// The int32 sums of the products of the centered values. The zero points must
/// not vary along the depth.
Tensor integerMatmul(const Quantized &lhs, const Quantized &rhs);
/// Likewise, in the layouts of `conv`. The input has one zero point.
Tensor integerConv(const Quantized &input, const Quantized &filter,
                   Window window);

} // namespace kerf
