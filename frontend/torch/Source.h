// PyTorch's exported programs as a source of models.

#pragma once

#include "frontend/ModelSource.h"
#include "frontend/torch/Program.h"

namespace kerf::torch {

/// Of a .pt2 file.
Expected<std::unique_ptr<ModelSource>>
sourceOf(std::unique_ptr<llvm::MemoryBuffer> file, StringRef path);

Expected<OwningOpRef<ModuleOp>> importProgram(const Program &program,
                                              const ImportOptions &options,
                                              MLIRContext *context);

/// Whether Kerf has an entry for `target`, such as "aten.add_.Tensor".
bool hasOperator(StringRef target, bool isComplex);
/// The names of all entries, sorted.
std::vector<std::string> supportedOperators();

} // namespace kerf::torch
