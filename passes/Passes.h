// The passes. Passes.td says what each assumes and guarantees.

#pragma once

#include "ir/Dialect.h"

#include "mlir/Pass/Pass.h"

namespace kerf {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "passes/Passes.h.inc"

} // namespace kerf
