// The dialect of Prelude.td.

#pragma once

#include "support/Support.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "codegen/PreludeDialect.h.inc"
#include "codegen/PreludeInterfaces.h.inc"
#define GET_OP_CLASSES
#include "codegen/PreludeOps.h.inc"

namespace kerf::cuda {

/// The prelude's `Global` is in one of the first three.
enum AddressSpace : uint8_t {
  ConstantSpace = 5,
  InputSpace = 4,
  GlobalSpace = 1,
  SharedSpace = 3,
  TensorMapSpace = 6
};

/// The prelude's name for a scalar, a vector or a pointer.
std::string typeName(Type type);

} // namespace kerf::cuda
