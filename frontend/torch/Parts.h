// Which nodes and inputs of a program lie between named values.

#pragma once

#include "frontend/torch/Program.h"

namespace kerf::torch {

struct Part {
  /// Tensors and symbolic numbers. Each output comes with its name.
  std::vector<Argument> inputs;
  std::vector<std::pair<std::string, Argument>> outputs;
  std::vector<const Call *> calls;
};

Part wholeOf(const Program &program);

/// What computes the values `to`, or else the program's outputs, given the
/// values `from`.
Expected<Part> partBetween(const Program &program, ArrayRef<std::string> from,
                           ArrayRef<std::string> to);

} // namespace kerf::torch
