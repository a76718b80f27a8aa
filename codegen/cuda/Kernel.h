// A model's kernels on their way to a GPU: as CUDA C++, and then compiled.

#pragma once

#include "codegen/cuda/BlockEmitter.h"
#include "support/Progress.h"

namespace kerf::cuda {

struct Kernel {
  std::string name;
  /// Lacks the prelude.
  std::string source;
  Launch launch;
  BlockShape block;
  SmallVector<View> views;
  /// What to call each gather, when it meets a bad index.
  SmallVector<std::string> faultNodes;

  std::string cubin, ptx;
  /// Of a thread.
  int64_t registers = 0, spillBytes = 0;
  bool isSerialized = false;

  /// The host's function that describes `views`.
  std::string describer() const { return name + ".views"; }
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
