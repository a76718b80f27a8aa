// The dialect of Prelude.td.

#pragma once

#include "support/Support.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/OpImplementation.h"

#include "codegen/PreludeDialect.h.inc"
#include "codegen/PreludeInterfaces.h.inc"
#define GET_OP_CLASSES
#include "codegen/PreludeOps.h.inc"

namespace kerf::cuda {

/// The address spaces of the prelude's `Global`, if it is an input and if not,
/// and `Shared`.
enum AddressSpace : uint8_t {
  InputSpace = 4,
  GlobalSpace = 1,
  SharedSpace = 3
};

/// The prelude's name for a scalar, a vector or a pointer.
std::string typeName(Type type);

} // namespace kerf::cuda
