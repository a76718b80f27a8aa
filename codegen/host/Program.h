// Generates the code of a whole library: for each program its kernels and the
// host functions that size and launch them, and the tables that describe it all
// to the runtime.

#pragma once

#include "codegen/host/KernelCode.h"
#include "codegen/host/WeightBlock.h"

#include "llvm/IR/Module.h"

namespace kerf {

/// A model for one target. A library has one or more, which list the same
/// kernels, and chooses among them when it is opened.
struct Program {
  Target target;
  /// The planned model, and then the same with other typical sizes. Their
  /// kernels run where those are nearer.
  SmallVector<func::FuncOp, 1> versions;

  func::FuncOp model() const { return versions.front(); }
};

WeightBlock weightsOf(ArrayRef<Program> programs);

/// The first of `programs` that a CPU can run is the one that it takes. For
/// GPUs, the oldest comes first.
Expected<std::unique_ptr<llvm::Module>>
generateLibrary(ArrayRef<Program> programs, const WeightBlock &weights,
                llvm::LLVMContext &context, const Progress &progress = {});

} // namespace kerf
