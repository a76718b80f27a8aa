// Makes the shared library.

#pragma once

#include "ir/Dialect.h"
#include "ir/Files.h"
#include "ir/Target.h"

namespace kerf {

/// Generates the planned `model`, and links it with its weights and the
/// runtime. The library also exports its `kerf_open` as `kerf_open_<name>`.
/// `versions` are the model with other typical sizes, whose kernels run where
/// those are nearer.
Error writeLibrary(func::FuncOp model, const Target &target, StringRef name,
                   PendingFile &library, ArrayRef<func::FuncOp> versions = {});

} // namespace kerf
