// A program's inputs and weights, and what PyTorch assumed of them.

#pragma once

#include "frontend/Interface.h"
#include "frontend/torch/Scope.h"

namespace kerf::torch {

/// Defines `inputs` in `scope`, and binds the symbols that their sizes give.
/// The program's ranges become requirements.
Error addInputs(const Program &program, ArrayRef<Argument> inputs,
                Interface &interface, Scope &scope);

/// Makes requirements of the program's guards. Unless all inputs are there,
/// those on the others are passed over.
Error addGuards(const Program &program, Scope &scope, bool hasAllInputs);

Error addWeights(const Program &program, Interface &interface, Scope &scope);

} // namespace kerf::torch
