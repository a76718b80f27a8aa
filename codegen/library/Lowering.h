// From emitted MLIR, through LLVM, to machine code.

#pragma once

#include "target/Target.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/CodeGen.h"

namespace kerf {

void loadCodegenDialects(MLIRContext *context);

Expected<std::unique_ptr<llvm::Module>>
translateToLLVM(ModuleOp code, const Target &target,
                llvm::LLVMContext &context);

/// Also gives each function the target's features, so that one module may come
/// to hold code for several.
Error optimizeFor(llvm::Module &module, const Target &target);

/// An object file, or assembly text, for any `target` of the functions' triple.
Expected<std::string> emitMachineCode(llvm::Module &module,
                                      const Target &target,
                                      llvm::CodeGenFileType type);

} // namespace kerf
