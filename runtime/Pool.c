#include "runtime/Pool.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/// Longer than the gaps within a run and between back-to-back runs, and several
/// times the cost of a wake-up.
static const int64_t spinNanoseconds = 300000;
/// Spins between looks at the clock, or between offers of the CPU to others.
enum { SpinsPerPause = 256 };
/// The bit of `Pool.attendance` that lets helpers in. The rest counts them.
static const uint32_t isOpen = 1U << 31;

typedef struct Helper {
  Pool *pool;
  pthread_t thread;
  int32_t number;
} Helper;

struct Pool {
  alignas(64) atomic_uint epoch; // Counts jobs. Helpers sleep on it.
  atomic_uint attendance;
  void (*work)(void *, int32_t);
  void *argument;

  alignas(64) atomic_uint sleepers;
  atomic_bool isClosing;
  atomic_flag isTaken;
  pid_t process;
  int32_t helperCount;
  Helper helpers[];
};

/// Returns true now and then, after letting another thread have this CPU.
static bool spin(unsigned *count) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  __asm__ volatile("isb");
#endif
  if (++*count % SpinsPerPause != 0)
    return false;
  sched_yield();
  return true;
}

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void announce(Pool *pool) {
  atomic_fetch_add(&pool->epoch, 1);
  if (atomic_load(&pool->sleepers) > 0)
    syscall(SYS_futex, &pool->epoch, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL,
            0);
}

static unsigned awaitEpochAfter(Pool *pool, unsigned seen) {
  int64_t deadline = 0;
  for (unsigned spins = 0;;) {
    unsigned epoch = atomic_load(&pool->epoch);
    if (epoch != seen)
      return epoch;
    if (!spin(&spins))
      continue;
    if (deadline == 0) {
      deadline = now() + spinNanoseconds;
    } else if (now() > deadline) {
      atomic_fetch_add(&pool->sleepers, 1);
      syscall(SYS_futex, &pool->epoch, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
      atomic_fetch_sub(&pool->sleepers, 1);
    }
  }
}

static bool joinJob(Pool *pool) {
  unsigned attendance = atomic_load(&pool->attendance);
  while (attendance & isOpen)
    if (atomic_compare_exchange_weak(&pool->attendance, &attendance,
                                     attendance + 1))
      return true;
  return false;
}

static void *help(void *argument) {
  const Helper *helper = argument;
  Pool *pool = helper->pool;
  for (unsigned epoch = 0;;) {
    epoch = awaitEpochAfter(pool, epoch);
    if (atomic_load(&pool->isClosing))
      return NULL;
    if (joinJob(pool)) {
      pool->work(pool->argument, helper->number);
      atomic_fetch_sub(&pool->attendance, 1);
    }
  }
}

Pool *kerfPoolOpen(int32_t threads) {
  size_t bytes = (sizeof(Pool) + threads * sizeof(Helper) + 63) / 64 * 64;
  Pool *pool = aligned_alloc(alignof(Pool), bytes);
  if (!pool)
    return NULL;
  memset(pool, 0, bytes);
  pool->process = getpid();

  // Helpers inherit this mask, so that the host's signals go to its own
  // threads.
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  while (pool->helperCount < threads - 1) {
    Helper *helper = &pool->helpers[pool->helperCount];
    *helper = (Helper){.pool = pool, .number = pool->helperCount + 1};
    if (pthread_create(&helper->thread, NULL, help, helper) != 0)
      break;
    ++pool->helperCount;
  }
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  return pool;
}

void kerfPoolClose(Pool *pool) {
  if (pool && pool->process == getpid()) { // A forked child has no helpers.
    atomic_store(&pool->isClosing, true);
    announce(pool);
    for (int32_t i = 0; i < pool->helperCount; ++i)
      pthread_join(pool->helpers[i].thread, NULL);
  }
  free(pool);
}

bool kerfPoolAcquire(Pool *pool) {
  return !atomic_flag_test_and_set(&pool->isTaken);
}

void kerfPoolRelease(Pool *pool) { atomic_flag_clear(&pool->isTaken); }

void kerfPoolRun(Pool *pool, void (*work)(void *, int32_t), void *argument) {
  pool->work = work;
  pool->argument = argument;
  atomic_store_explicit(&pool->attendance, isOpen, memory_order_release);
  announce(pool);
  work(argument, 0);
  atomic_fetch_and(&pool->attendance, ~isOpen);
  for (unsigned spins = 0; atomic_load(&pool->attendance) != 0;)
    spin(&spins);
}
