#include "codegen/library/Embedded.h"

#include "support/Embed.h"

KERF_EMBED(x86Runtime, KERF_BINARY_DIR "/runtime/x86_64/cpu.o")
KERF_EMBED(x86CudaRuntime, KERF_BINARY_DIR "/runtime/x86_64/cuda.o")
KERF_EMBED(x86Libc, KERF_BINARY_DIR "/runtime/x86_64/libc.so")
KERF_EMBED(x86Libdl, KERF_BINARY_DIR "/runtime/x86_64/libdl.so")
KERF_EMBED(x86Libm, KERF_BINARY_DIR "/runtime/x86_64/libm.so")
KERF_EMBED(x86Libpthread, KERF_BINARY_DIR "/runtime/x86_64/libpthread.so")
KERF_EMBED(armRuntime, KERF_BINARY_DIR "/runtime/aarch64/cpu.o")
KERF_EMBED(armCudaRuntime, KERF_BINARY_DIR "/runtime/aarch64/cuda.o")
KERF_EMBED(armLibc, KERF_BINARY_DIR "/runtime/aarch64/libc.so")
KERF_EMBED(armLibdl, KERF_BINARY_DIR "/runtime/aarch64/libdl.so")
KERF_EMBED(armLibm, KERF_BINARY_DIR "/runtime/aarch64/libm.so")
KERF_EMBED(armLibpthread, KERF_BINARY_DIR "/runtime/aarch64/libpthread.so")
KERF_EMBED(header, KERF_SOURCE_DIR "/runtime/kerf.h")
KERF_EMBED(portable, KERF_SOURCE_DIR "/codegen/cuda/Portable.cuh")
KERF_EMBED(intrinsics, KERF_SOURCE_DIR "/codegen/cuda/Intrinsics.cuh")
KERF_EMBED(hopper, KERF_SOURCE_DIR "/codegen/cuda/Hopper.cuh")

namespace kerf {

RuntimeFiles runtimeFilesFor(const Target &target) {
  if (target.isX86())
    return {target.gpu ? x86CudaRuntime() : x86Runtime(),
            {x86Libc(), x86Libdl(), x86Libm(), x86Libpthread()}};
  return {target.gpu ? armCudaRuntime() : armRuntime(),
          {armLibc(), armLibdl(), armLibm(), armLibpthread()}};
}

std::string cudaPrelude(const Gpu &gpu) {
  return (portable() + "\n" + intrinsics() +
          (gpu.hasWarpgroups ? "\n" + hopper() : ""))
      .str();
}

StringRef apiHeader() { return header(); }

} // namespace kerf
