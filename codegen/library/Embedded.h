// The files that the compiler carries inside itself, so that it needs no
// toolchain.

#pragma once

#include "target/Target.h"

namespace kerf {

/// What each model library is linked with.
struct RuntimeFiles {
  StringRef object;
  SmallVector<StringRef> glibcStubs;
};
RuntimeFiles runtimeFilesFor(const Target &target);

/// What each CUDA kernel is compiled with.
std::string cudaPrelude(const Gpu &gpu);

/// The text of runtime/kerf.h.
StringRef apiHeader();

} // namespace kerf
