// From emitted MLIR, through LLVM, to machine code.

#pragma once

#include "target/Target.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/CodeGen.h"

namespace kerf {

void loadCodegenDialects(MLIRContext *context);

Expected<std::unique_ptr<llvm::Module>>
translateToLLVM(ModuleOp code, llvm::LLVMContext &context);

Error optimizeFor(llvm::Module &module, const Target &target);

/// An object file, or assembly text.
Expected<std::string> emitMachineCode(llvm::Module &module,
                                      const Target &target,
                                      llvm::CodeGenFileType type);

} // namespace kerf
