// Kerf's own quantiser: a product of floats as one of bytes.

#pragma once

#include "passes/precision/Formats.h"

namespace kerf {

/// The weight gets a scale for each column. A matmul's lhs gets one for each
/// row, as the model runs. A conv's gets one for each image, unless it is
/// calibrated: then it has a fixed one, and whatever computes it can round it.
Tensor multiplyBytes(ProductOp product, GraphBuilder &graph,
                     const ByteOptions &options);

/// Whether its weight is rounded so as to have small pairs.
bool getsSmallPairs(ProductOp product, const ByteOptions &options);

/// Whether no element of `value` can be below zero, as after a ReLU. Its bytes
/// then need no sign.
bool isNonNegative(Value value);

} // namespace kerf
