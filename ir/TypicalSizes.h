// The same model, to be scheduled for other sizes.

#pragma once

#include "ir/Dialect.h"

#include "mlir/IR/BuiltinOps.h"

namespace kerf {

/// The most tokens for which a decoder runs its kernels for a single step.
inline constexpr int64_t maxStepLength = 3;

/// `value`, with those of `dimensions` in place of any that have their names.
SymInt withDimensions(const SymInt &value, ArrayRef<SymInt> dimensions);
/// A copy of `module`, likewise.
OwningOpRef<ModuleOp> withDimensions(ModuleOp module,
                                     ArrayRef<SymInt> dimensions);
/// A copy of `module`, with what `replace` makes of each symbolic integer.
OwningOpRef<ModuleOp> withSizes(ModuleOp module,
                                function_ref<SymInt(const SymInt &)> replace);

} // namespace kerf
