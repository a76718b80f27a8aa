// The parameters of quantised tensors.

#pragma once

#include "frontend/formulas/Axes.h"
#include "ir/build/Packed.h"
#include "ir/build/Quantized.h"

namespace kerf {

/// A scale or a zero point, shaped to broadcast against `x`. It is one number,
/// or has one for each element or each block of `axis`.
Tensor spreadOver(Tensor x, Tensor parameter, int64_t axis,
                  int64_t blockSize = 0);

/// The sums of the products of the centered values: in int32 if that holds
/// them, and else in f32.
Tensor centeredMatmul(const Quantized &a, const Quantized &b);

/// The reals of a constant's unsigned `codes`, which stay as narrow as they
/// are. The scales and the zero points of `form` are as for `spreadOver`.
Tensor dequantizePacked(Tensor codes, int64_t axis, Packed form,
                        Type elementType);

/// Unsigned bytes that span the range of `x`, and hold 0 exactly.
Quantized quantizeDynamically(Tensor x);

} // namespace kerf
