// Tells which kernels can share code, and tuning records.

#pragma once

#include "ir/Dialect.h"

namespace kerf {

/// Text that is the same for two kernels just if their code can be.
std::string signatureOf(KernelOp kernel);

/// The kernels of a scheduled model. Those that differ only in their buffers
/// share their code.
struct DistinctKernels {
  explicit DistinctKernels(func::FuncOp model);

  SmallVector<KernelOp> kernels;
  /// For each kernel of the model, the one of `kernels` that stands for it.
  SmallVector<size_t> numbers;
};

} // namespace kerf
