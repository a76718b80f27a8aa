// All models of a Python process run on one pool of threads. With a pool each,
// the idle helpers of one model would spin against the busy ones of the next.

#pragma once

#include "driver/Library.h"
#include "runtime/Pool.h"

namespace kerf {

/// Another runtime's threads, which runs may use in place of that pool.
struct OpenMp {
  /// `GOMP_parallel`, which the runtimes of GCC, LLVM and Intel all have.
  void (*parallel)(void (*work)(void *), void *argument, unsigned threads,
                   unsigned flags);
  int (*threadNumber)();
};

/// While this lives, the calling thread's runs use `openMp` if it is not null.
class UsingOpenMp {
public:
  /// Every job takes all `threads`, as a smaller team would end the others.
  UsingOpenMp(const OpenMp *openMp, int64_t threads);
  ~UsingOpenMp();

  const OpenMp *const openMp;
  const int64_t threads;

private:
  const UsingOpenMp *outer;
};

struct PooledLibrary {
  /// Needs the GIL. `threads` is 0 for all of the process's CPUs.
  static PooledLibrary open(const std::string &path, int64_t threads);

  /// It closes with the last library that has it.
  std::shared_ptr<Pool> pool;
  std::shared_ptr<Library> library;
};

} // namespace kerf
