// A kernel's source, compiled for this CPU against Twin.h.

#pragma once

#include "test/cuda/Grid.h"

#include <future>
#include <string>

namespace kerf::sim {

struct HostKernel {
  void (*entry)(const u64 *parameters);
  int parameterCount, maxThreads;

  /// Compiles in the background, unless the cache has it. The future throws if
  /// that fails.
  static std::shared_future<HostKernel> build(const std::string &source,
                                              const std::string &name);
};

} // namespace kerf::sim
