// What a library says of itself: the JSON that `kerf inspect` shows, and the
// header.

#pragma once

#include "codegen/host/Program.h"

#include "llvm/Support/JSON.h"

namespace kerf {

/// It is of the first program. Under "programs", each has its architecture, its
/// target, and the fields in which each of its kernels differs. `code` is that
/// of each program, if it has been generated.
llvm::json::Object describeLibrary(ArrayRef<Program> programs,
                                   const WeightBlock &weights,
                                   ArrayRef<KernelCode> code = {});

/// Beside `tunedAttribute`, marks a kernel whose record has the default
/// schedule as its winner.
inline constexpr StringLiteral keptDefaultAttribute = "kerf.kept_default";
/// Whether tuning has given the kernel another schedule than its default.
bool isTuned(KernelOp kernel);

/// What a kernel does, such as "conv 3x3 + add + max".
std::string labelOf(KernelOp kernel);
/// That, and the shape of its first result.
std::string labelWithShapeOf(KernelOp kernel);
/// The format that `lower-precision` has given its product, as far as its
/// schedule makes use of that; else "f32".
StringRef formatOf(KernelOp kernel);

/// What profilers call the code of distinct kernel `number`.
std::string symbolOf(KernelOp kernel, size_t number);

/// A JSON string. Names from a model need not be UTF-8, but JSON must.
std::string toJsonText(StringRef text);

/// The C header of the library whose entry is `kerf_open_<name>`.
std::string headerFor(func::FuncOp model, StringRef name);

} // namespace kerf
