// Tells which kernels can share code, and tuning records.

#pragma once

#include "ir/Dialect.h"
#include "target/Target.h"

namespace kerf {

/// Text that is the same for two kernels just if their code can be. A CPU's
/// code is given the address of a window itself, so where that starts is no
/// part of it.
std::string signatureOf(KernelOp kernel, const Target &target);

/// For each input, whether it is known before the model runs. A GPU's code
/// depends on that too.
SmallVector<bool> constantInputsOf(KernelOp kernel);

/// The kernels of a scheduled model. Those that differ only in their buffers
/// share their code.
struct DistinctKernels {
  DistinctKernels(func::FuncOp model, const Target &target);

  SmallVector<KernelOp> kernels;
  /// For each kernel of the model, the one of `kernels` that stands for it.
  SmallVector<size_t> numbers;
};

} // namespace kerf
