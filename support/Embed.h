// Puts a file into the compiler. Only a `kerf_embedding` source may use this.

#pragma once

#include "llvm/ADT/StringRef.h"

/// Defines the function `name`, which returns the bytes at `path`.
#define KERF_EMBED(name, path)                                                 \
  asm(".pushsection .rodata\n" #name "Begin: .incbin \"" path "\"\n" #name     \
      "End: .popsection");                                                     \
  extern "C" __attribute__((visibility("hidden"))) const char name##Begin[],   \
      name##End[];                                                             \
  static llvm::StringRef name() {                                              \
    return {name##Begin, size_t(name##End - name##Begin)};                     \
  }
