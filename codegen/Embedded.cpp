#include "codegen/Embedded.h"

#define KERF_EMBED(name, path)                                                 \
  asm(".pushsection .rodata\n" #name "Begin: .incbin \"" path "\"\n" #name     \
      "End: .popsection");                                                     \
  extern "C" __attribute__((visibility("hidden"))) const char name##Begin[],   \
      name##End[];                                                             \
  static llvm::StringRef name() {                                              \
    return {name##Begin, size_t(name##End - name##Begin)};                     \
  }

KERF_EMBED(x86Runtime, KERF_BINARY_DIR "/runtime/x86_64/runtime.o")
KERF_EMBED(x86Libc, KERF_BINARY_DIR "/runtime/x86_64/libc.so")
KERF_EMBED(x86Libm, KERF_BINARY_DIR "/runtime/x86_64/libm.so")
KERF_EMBED(armRuntime, KERF_BINARY_DIR "/runtime/aarch64/runtime.o")
KERF_EMBED(armLibc, KERF_BINARY_DIR "/runtime/aarch64/libc.so")
KERF_EMBED(armLibm, KERF_BINARY_DIR "/runtime/aarch64/libm.so")
KERF_EMBED(header, KERF_SOURCE_DIR "/runtime/kerf.h")

namespace kerf {

RuntimeFiles runtimeFilesFor(const Target &target) {
  return target.isX86() ? RuntimeFiles{x86Runtime(), x86Libc(), x86Libm()}
                        : RuntimeFiles{armRuntime(), armLibc(), armLibm()};
}

StringRef apiHeader() { return header(); }

} // namespace kerf
