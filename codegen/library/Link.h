// Makes the library.

#pragma once

#include "ir/Dialect.h"
#include "support/Files.h"
#include "support/Progress.h"
#include "target/Target.h"

namespace kerf {

struct LinkOptions {
  /// The library also exports its `kerf_open` as `kerf_open_<name>`.
  std::string name;
  /// An archive, of which a program may link several.
  bool isStatic = false;
  /// The model with other typical sizes. Their kernels run where those are
  /// nearer.
  SmallVector<func::FuncOp> versions;
  Progress progress;
  /// What a program that links the shared library looks for as it starts.
  std::string soname;
};

/// Generates the planned `model`, and links it with its weights and the
/// runtime.
Error writeLibrary(func::FuncOp model, const Target &target,
                   const LinkOptions &options, PendingFile &library);

} // namespace kerf
