// The host functions and the tables of runtime/Program.h.

#pragma once

#include "codegen/host/MemoryLayout.h"
#include "codegen/host/Program.h"

namespace kerf {

/// Defines `measure`, which sees to all that the inputs' shapes decide.
void emitMeasure(ModuleContext &context, func::FuncOp model,
                 const KernelCode &code);
/// Defines `execute`, which sees to the rest as it comes to it.
void emitExecute(ModuleContext &context, func::FuncOp model,
                 const KernelCode &code, const WeightBlock &weights);

/// Defines the library's `ProgramTable` of that `number`.
void addProgramTable(llvm::Module &module, size_t number, const Target &target,
                     const KernelCode &code);
/// Defines `kerfManifest` and the description section, once `module` has all
/// programs.
void addManifest(llvm::Module &module, ArrayRef<Program> programs,
                 ArrayRef<KernelCode> code, const WeightBlock &weights);

// The checks that either function may have to make.

/// Whether it can be checked before anything runs.
bool isEarly(RequireOp require, func::FuncOp model);
Value emitRelation(Emitter &e, RequireOp require);
/// For one of a launch's `int32Sizes`.
std::string int32SizeMessage(const SymInt &size);

} // namespace kerf
