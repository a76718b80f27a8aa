// A model's kernels on their way to a GPU: as CUDA C++, and then compiled.

#pragma once

#include "codegen/schedule/Generator.h"
#include "support/Progress.h"

namespace kerf::cuda {

struct Kernel {
  std::string name;
  /// Lacks the prelude.
  std::string source;
  Launch launch;
  int64_t threads = 0, sharedBytes = 0;
  /// What to call each gather, when it meets a bad index.
  SmallVector<std::string> faultNodes;

  std::string cubin, ptx;
  /// Of a thread.
  int64_t registers = 0, spillBytes = 0;
};

/// The source of `op`, which has a schedule.
Expected<Kernel> generateKernel(KernelOp op, StringRef name,
                                ArrayRef<SymInt> dimensions,
                                const Target &target);
/// The source of each distinct kernel of the planned `model`.
Expected<std::vector<Kernel>> generateKernels(func::FuncOp model,
                                              const Target &target);

/// Fills in the rest, on all CPUs.
Error compileKernels(MutableArrayRef<Kernel> kernels, const Gpu &gpu,
                     const Progress &progress = {});

} // namespace kerf::cuda
