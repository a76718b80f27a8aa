// Makes the library.

#pragma once

#include "codegen/host/Program.h"
#include "support/Files.h"
#include "support/Progress.h"
#include "target/Target.h"

namespace kerf {

struct LinkOptions {
  /// The library also exports its `kerf_open` as `kerf_open_<name>`.
  std::string name;
  /// An archive, of which a program may link several.
  bool isStatic = false;
  Progress progress;
  /// What a program that links the shared library looks for as it starts.
  std::string soname;
};

/// Generates `programs`, and links them with their weights and the runtime.
Error writeLibrary(ArrayRef<Program> programs, const LinkOptions &options,
                   PendingFile &library);

} // namespace kerf
