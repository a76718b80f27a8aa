#include "python/PooledLibrary.h"

#include "python/Errors.h"
#include "python/Unlocked.h"
#include "runtime/Cpu.h"

namespace kerf {

static thread_local const UsingOpenMp *current = nullptr;

UsingOpenMp::UsingOpenMp(const OpenMp *openMp, int64_t threads)
    : openMp(openMp), threads(threads), outer(std::exchange(current, this)) {}

UsingOpenMp::~UsingOpenMp() { current = outer; }

static void runOnOpenMp(void (*work)(void *, int32_t), void *argument,
                        int32_t count) {
  auto job = [=, threadNumber = current->openMp->threadNumber] {
    if (int number = threadNumber(); number < count)
      work(argument, number);
  };
  current->openMp->parallel(
      [](void *any) { (*static_cast<decltype(job) *>(any))(); }, &job,
      current->threads, 0);
}

/// This makes fewer calls than `kerf_parallel_for` asks of a host: call 0
/// of a library's `work` finishes the kernel, so no helper is waited for.
static void runOnPool(void *user, void (*work)(void *, int32_t), void *argument,
                      int32_t count) {
  if (current && current->openMp)
    return runOnOpenMp(work, argument, count);
  auto *pool = static_cast<Pool *>(user);
  if (!kerfPoolAcquire(pool))
    return work(argument, 0);
  kerfPoolRun(pool, work, argument, count);
  kerfPoolRelease(pool);
}

static std::shared_ptr<Pool> poolOfThisProcess() {
  static std::weak_ptr<Pool> latest; // The GIL guards it.
  std::shared_ptr<Pool> pool = latest.lock();
  if (!pool || kerfPoolIsInherited(pool.get()))
    latest = pool = std::shared_ptr<Pool>(kerfPoolOpen(1), kerfPoolClose);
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
