// Prints an emitted kernel as CUDA C++, in terms of the prelude.

#pragma once

#include "codegen/cuda/Prelude.h"
#include "codegen/emit/Emitter.h"

namespace kerf::cuda {

/// Changes `function`, by sharing equal operations and dropping dead ones.
Expected<std::string> printKernel(LLVM::LLVMFuncOp function,
                                  ArrayRef<std::string> parameters,
                                  int64_t threads);

// Expressions.cpp

std::string literalText(TypedAttr scalar);
/// One lane of the pure, elementwise `op`, given that lane of its operands.
/// Each is a primary expression, as the result is. Empty for any other `op`.
std::string expressionFor(Operation *op, ArrayRef<std::string> operands);

} // namespace kerf::cuda
