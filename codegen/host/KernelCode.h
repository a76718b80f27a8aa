// Generates all kernels of one program.

#pragma once

#include "codegen/cuda/Kernel.h"

namespace kerf {

/// What was generated for each distinct kernel.
struct KernelCode {
  DistinctKernels distinct;
  SmallVector<Launch> launches;
  /// Empty for a CPU, whose kernels are functions beside the host's.
  std::vector<cuda::Kernel> onDevice;
  SmallVector<std::string> symbols; // Of those functions.

  /// For the number of code that has assumptions, that of its general form.
  std::map<size_t, size_t> generalForms;

  /// Code that stands in at other sizes. It follows the model's own, above.
  struct Version {
    Bound applies;
    SmallVector<size_t> numbers;
  };
  SmallVector<Version> versions;
};

/// `versions` are as a `Program` has them. A CPU's kernels go into `host`.
Expected<KernelCode> generateKernels(ArrayRef<func::FuncOp> versions,
                                     const Target &target, ModuleContext &host);

} // namespace kerf
