#include "codegen/cuda/Prelude.h"

#include "codegen/PreludeDialect.cpp.inc"
#include "codegen/PreludeInterfaces.cpp.inc"
#define GET_OP_CLASSES
#include "codegen/PreludeOps.cpp.inc"

namespace kerf::cuda {

void PreludeDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "codegen/PreludeOps.cpp.inc"
      >();
}

std::string typeName(Type type) {
  if (auto vector = dyn_cast<VectorType>(type))
    return vector.getNumElements() == 1
               ? typeName(vector.getElementType())
               : formatText("Vec<{}, {}>", typeName(vector.getElementType()),
                            vector.getNumElements());
  if (auto pointer = dyn_cast<LLVM::LLVMPointerType>(type))
    return pointer.getAddressSpace() == 0                ? "char *"
           : pointer.getAddressSpace() == SharedSpace    ? "Shared"
           : pointer.getAddressSpace() == TensorMapSpace ? "KERF_TENSOR_MAP"
                                                         : "Global";
  if (type.isF32() || type.isF64())
    return type.isF32() ? "float" : "double";
  return type.isInteger(1) ? "bool" : formatText("{}", type);
}

} // namespace kerf::cuda
