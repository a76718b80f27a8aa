// Runs PTX, as NVRTC or any other compiler wrote it, on the machine of
// Machine.h.

#pragma once

#include "test/cuda/Grid.h"

#include <string>

namespace kerf::sim::ptx {

/// Throws if `text` has any instruction or modifier that is not simulated.
Code interpret(const std::string &text);

} // namespace kerf::sim::ptx
