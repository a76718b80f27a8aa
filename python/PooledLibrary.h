// All models of a Python process run on one pool of threads. With a pool each,
// the idle helpers of one model would spin against the busy ones of the next.

#pragma once

#include "driver/Library.h"
#include "runtime/Pool.h"

namespace kerf {

struct PooledLibrary {
  /// Needs the GIL. `threads` is 0 for all of the process's CPUs.
  static PooledLibrary open(const std::string &path, int64_t threads);

  /// It closes with the last library that has it.
  std::shared_ptr<Pool> pool;
  std::shared_ptr<Library> library;
};

} // namespace kerf
