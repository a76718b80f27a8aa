#include "python/PooledLibrary.h"

#include "python/Errors.h"
#include "python/Unlocked.h"
#include "runtime/Cpu.h"

namespace kerf {

/// This makes fewer calls than `kerf_parallel_for` asks of a host: call 0
/// of a library's `work` finishes the kernel, so no helper is waited for.
static void runOnPool(void *user, void (*work)(void *, int32_t), void *argument,
                      int32_t count) {
  auto *pool = static_cast<Pool *>(user);
  if (!kerfPoolAcquire(pool))
    return work(argument, 0);
  kerfPoolRun(pool, work, argument, count);
  kerfPoolRelease(pool);
}

static std::shared_ptr<Pool> poolOfThisProcess() {
  static std::weak_ptr<Pool> current; // The GIL guards it.
  std::shared_ptr<Pool> pool = current.lock();
  if (!pool || kerfPoolIsInherited(pool.get()))
    current = pool = std::shared_ptr<Pool>(kerfPoolOpen(1), kerfPoolClose);
  if (!pool)
    check(makeError("no memory for the threads"));
  return pool;
}

PooledLibrary PooledLibrary::open(const std::string &path, int64_t threads) {
  PooledLibrary opened{poolOfThisProcess()};
  {
    Unlocked unlocked;
    // A library of the first release would count only its caller's CPUs.
    opened.library =
        take(Library::open(path, threads ? threads : kerfCpuCount(), runOnPool,
                           opened.pool.get()));
  }
  kerfPoolGrow(opened.pool.get(), opened.library->threads());
  return opened;
}

} // namespace kerf
