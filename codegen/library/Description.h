// What a library says of itself: the JSON that `kerf inspect` shows, and the
// header.

#pragma once

#include "codegen/cuda/Kernel.h"

#include "llvm/Support/JSON.h"

namespace kerf {

/// `model` has been scheduled and planned. `compiled` are its distinct kernels,
/// if they have been compiled for a GPU.
llvm::json::Object describeModel(func::FuncOp model, const Target &target,
                                 ArrayRef<cuda::Kernel> compiled = {});

/// Beside `tunedAttribute`, marks a kernel whose record has the default
/// schedule as its winner.
inline constexpr StringLiteral keptDefaultAttribute = "kerf.kept_default";
/// Whether tuning has given the kernel another schedule than its default.
bool isTuned(KernelOp kernel);

/// What a kernel does, such as "conv 3x3 + add + max".
std::string labelOf(KernelOp kernel);

/// What profilers call the code of distinct kernel `number`.
std::string symbolOf(KernelOp kernel, size_t number);

/// A JSON string. Names from a model need not be UTF-8, but JSON must.
std::string toJsonText(StringRef text);

/// The C header of the library whose entry is `kerf_open_<name>`.
std::string headerFor(func::FuncOp model, StringRef name);

} // namespace kerf
