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

/// The terms that a weight has in one sum of a product.
struct Column {
  double largest = 0, length = 0; // The greatest magnitude; the Euclidean norm.
  /// The greatest magnitude of the sum of rows 2k and 2k + 1 of the last of the
  /// depth's axes.
  double largestPair = 0;
};
/// A scale for each column of a constant f32 `weight`, with extent 1 along its
/// adjacent `depthAxes`. All are at least FLT_MIN. They are worked out at once,
/// as both the rounded weight and its reader need them.
Tensor scalesOfColumns(Tensor weight, ArrayRef<int64_t> depthAxes,
                       function_ref<double(const Column &)> scaleOf);
/// `x / scales`, rounded to the signed integer `type`. It is one map, so that a
/// large constant is gone through once.
Tensor roundedQuotient(Tensor x, Tensor scales, Type type);

/// Whether int32 holds any sum of `depth` products of bytes less zero points.
bool fitsInt32(const SymInt &depth);
/// The int32 sums of the products of the centered values. The zero points must
/// not vary along the depth.
Tensor integerMatmul(const Quantized &lhs, const Quantized &rhs);
/// Likewise, in the layouts of `conv`. The input has one zero point.
Tensor integerConv(const Quantized &input, const Quantized &filter,
                   Window window);

} // namespace kerf
