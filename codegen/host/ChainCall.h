// Describes a chain to the runtime, as the `ChainCall` of runtime/Program.h.

#pragma once

#include "codegen/emit/Emitter.h"
#include "ir/Chain.h"

namespace kerf {

/// Its size in 64-bit words, with all that it points at.
int64_t wordsOfChainCall(const Chain &chain);

/// Writes that into `room`, and returns its address. `codeOf` gives a kernel's
/// number among the distinct ones, and `addressOf` that of a tensor in memory.
Value emitChainCall(Emitter &e, const Chain &chain, Value room,
                    function_ref<Value(KernelOp)> codeOf,
                    function_ref<Value(KernelOp, Value tensor)> addressOf);

} // namespace kerf
