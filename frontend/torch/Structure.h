// A module's containers: what their leaves are called, and how to put them
// together again.

#pragma once

#include "frontend/torch/Program.h"

namespace kerf::torch {

/// For each of `program.inputs`, the Python that reaches it, such as
/// "inputs.mask". Empty where the program does not say.
std::vector<std::string> inputPaths(const Program &program);

/// For each of `program.outputs`, a name of its own. One within a dict takes
/// the keys and positions from there on, such as "hidden_states.0".
std::vector<std::string> outputNames(const Program &program);

/// The JSON from which the Python package makes a module of the library.
std::string describeSignature(const Program &program,
                              ArrayRef<std::string> changedInputs);

} // namespace kerf::torch
