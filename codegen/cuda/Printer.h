// Prints an emitted kernel as CUDA C++, in terms of the prelude.

#pragma once

#include "codegen/emit/Emitter.h"

namespace kerf::cuda {

/// The address spaces of the prelude's `Global`, if it is an input and if not,
/// and `Shared`.
enum AddressSpace : uint8_t {
  InputSpace = 4,
  GlobalSpace = 1,
  SharedSpace = 3
};

/// Changes `function`, by sharing equal operations and dropping dead ones.
Expected<std::string> printKernel(LLVM::LLVMFuncOp function,
                                  ArrayRef<std::string> parameters,
                                  int64_t threads);

// Expressions.cpp

/// The prelude's name for a scalar, a vector or a pointer.
std::string typeName(Type type);
std::string literalText(TypedAttr scalar);
/// One lane of the pure, elementwise `op`, given that lane of its operands.
/// Each is a primary expression, as the result is. Empty for any other `op`.
std::string expressionFor(Operation *op, ArrayRef<std::string> operands);

} // namespace kerf::cuda
