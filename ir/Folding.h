// Local rewrites. Each is a folder or a canonicalization pattern, so `kerf-opt
// --canonicalize` has them all. The builder applies most of them as it goes.

#pragma once

#include "ir/Dialect.h"

namespace kerf {

/// A simpler value equal to `op`'s result, or null. It leaves `op` and its uses
/// alone. New operations are made before `op`, and may fold further.
Value fold(OpBuilder &builder, Operation *op);

std::shared_ptr<FoldingPatterns> makeFoldingPatterns(MLIRContext *context);

bool isSmallEnoughToFold(Value value);
/// The result of `op` as `kerf.sizes`, if it is arithmetic on shapes; or null.
Value foldSizes(OpBuilder &builder, Operation *op);

} // namespace kerf
