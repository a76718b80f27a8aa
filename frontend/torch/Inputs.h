// A program's inputs and weights, and what PyTorch assumed of them.

#pragma once

#include "frontend/Interface.h"
#include "frontend/torch/Scope.h"

#include "llvm/ADT/StringSet.h"

namespace kerf::torch {

/// Defines `inputs` in `scope`, and binds the symbols that their sizes give.
/// The program's ranges become requirements.
Error addInputs(const Program &program, ArrayRef<Argument> inputs,
                Interface &interface, Scope &scope);

/// Makes requirements of the program's guards. Unless all inputs are there,
/// those on the others are passed over.
Error addGuards(const Program &program, Scope &scope, bool hasAllInputs);

/// A weight that the module changes, which is state.
struct HeldWeight {
  const Argument *input;
  std::string name;
  BlockArgument argument;
  Literal initial;
};

/// Defines each weight that is used: as a constant, or if it is among the
/// inputs that are `changed`, as an argument.
Expected<std::vector<HeldWeight>> addWeights(const Program &program,
                                             const llvm::StringSet<> &changed,
                                             Interface &interface,
                                             Scope &scope);

} // namespace kerf::torch
