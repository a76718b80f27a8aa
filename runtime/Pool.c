#include "runtime/Pool.h"

#include "runtime/Affinity.h"
#include "runtime/FloatMode.h"
#include "runtime/kerf.h"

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
  FloatMode floatMode; // The caller's.
  atomic_uint limit; // Helpers of this number or more sit out, and sleep on it.

  alignas(64) atomic_uint sleepers;
  atomic_bool isClosing;
  atomic_flag isTaken;
  pid_t process;
  int32_t helperCount;
  Helper helpers[KERF_MAX_THREADS];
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

/// Returns at once unless `word` is still `seen`.
static void sleepOn(atomic_uint *word, unsigned seen) {
  syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
}

static void wakeAllOn(atomic_uint *word) {
  syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static void announce(Pool *pool) {
  atomic_fetch_add(&pool->epoch, 1);
  if (atomic_load(&pool->sleepers) > 0)
    wakeAllOn(&pool->epoch);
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
      sleepOn(&pool->epoch, seen);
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
  const unsigned number = helper->number;
  for (unsigned epoch = 0;;) {
    for (unsigned limit; (limit = atomic_load(&pool->limit)) <= number;)
      sleepOn(&pool->limit, limit);
    epoch = awaitEpochAfter(pool, epoch);
    if (atomic_load(&pool->isClosing))
      return NULL;
    if (!joinJob(pool))
      continue;
    // The limit may have fallen while this helper waited for a job.
    if (number < atomic_load(&pool->limit)) {
      kerfSetFloatMode(pool->floatMode);
      pool->work(pool->argument, helper->number);
    }
    atomic_fetch_sub(&pool->attendance, 1);
  }
}

/// Signals for the process should go to the host's own threads. But a fault
/// goes to the thread that caused it, and if it is blocked there, Linux kills
/// the process without calling the host's handler.
static sigset_t signalsToBlock(void) {
  static const int faults[] = {SIGSEGV, SIGBUS,  SIGILL,
                               SIGFPE,  SIGTRAP, SIGSYS};
  sigset_t signals;
  sigfillset(&signals);
  for (size_t i = 0; i < sizeof faults / sizeof *faults; ++i)
    sigdelset(&signals, faults[i]);
  return signals;
}

void kerfPoolGrow(Pool *pool, int32_t threads) {
  if (pool->helperCount >= threads - 1)
    return;
  // A new thread inherits its maker's signal mask, and also its affinity, which
  // may be a single CPU.
  CpuSet cpus = kerfProcessCpus();
  sigset_t blocked = signalsToBlock(), previous;
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  while (pool->helperCount < threads - 1) {
    Helper *helper = &pool->helpers[pool->helperCount];
    *helper = (Helper){.pool = pool, .number = pool->helperCount + 1};
    if (pthread_create(&helper->thread, NULL, help, helper) != 0)
      break;
    pthread_setaffinity_np(helper->thread, sizeof cpus, cpus.parts);
    ++pool->helperCount;
  }
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

Pool *kerfPoolOpen(int32_t threads) {
  Pool *pool = aligned_alloc(alignof(Pool), sizeof(Pool));
  if (!pool)
    return NULL;
  memset(pool, 0, sizeof(Pool));
  pool->process = getpid();
  pool->limit = KERF_MAX_THREADS;
  kerfPoolGrow(pool, threads);
  return pool;
}

bool kerfPoolIsInherited(const Pool *pool) { return pool->process != getpid(); }

void kerfPoolClose(Pool *pool) {
  if (pool && !kerfPoolIsInherited(pool)) {
    atomic_store(&pool->isClosing, true);
    kerfPoolLimit(pool, KERF_MAX_THREADS);
    announce(pool);
    for (int32_t i = 0; i < pool->helperCount; ++i)
      pthread_join(pool->helpers[i].thread, NULL);
  }
  free(pool);
}

void kerfPoolLimit(Pool *pool, int32_t threads) {
  unsigned previous = atomic_load(&pool->limit);
  if (previous != (unsigned)threads)
    atomic_store(&pool->limit, threads);
  if (previous < (unsigned)threads)
    wakeAllOn(&pool->limit);
}

bool kerfPoolAcquire(Pool *pool) {
  return !atomic_flag_test_and_set(&pool->isTaken);
}

void kerfPoolRelease(Pool *pool) { atomic_flag_clear(&pool->isTaken); }

void kerfPoolRun(Pool *pool, void (*work)(void *, int32_t), void *argument) {
  pool->work = work;
  pool->argument = argument;
  pool->floatMode = kerfFloatMode();
  atomic_store_explicit(&pool->attendance, isOpen, memory_order_release);
  announce(pool);
  work(argument, 0);
  atomic_fetch_and(&pool->attendance, ~isOpen);
  for (unsigned spins = 0; atomic_load(&pool->attendance) != 0;)
    spin(&spins);
}
