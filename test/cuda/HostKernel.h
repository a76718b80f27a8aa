// A kernel's source, compiled for this CPU against Twin.h.

#pragma once

#include "test/cuda/Grid.h"

#include <future>
#include <string>

namespace kerf::sim {

/// Compiles in the background, unless the cache has it. The future throws if
/// that fails.
std::shared_future<Code> compileForHost(const std::string &source,
                                        const std::string &name);

} // namespace kerf::sim
