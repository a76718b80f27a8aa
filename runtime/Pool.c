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

/// Each helper watches a cache line of its own, so a job disturbs only those
/// that it invites.
typedef struct Helper {
  alignas(64) atomic_uint invitations;
  atomic_bool isAsleep;
  Pool *pool;
  pthread_t thread;
  int32_t number;
} Helper;

struct Pool {
  alignas(64) atomic_uint attendance;
  void (*work)(void *, int32_t);
  void *argument;
  int32_t count;       // Of the job's threads, with the caller.
  FloatMode floatMode; // The caller's.

  alignas(64) atomic_uint alarms; // Counts wake-ups. Helpers sleep on it.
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

/// One system call wakes any set of these. Helpers that share a bit wake
/// together, and those with no invitation go back to sleep.
static uint32_t alarmBitOf(int32_t helper) { return 1U << helper % 32; }

/// To the helpers whose numbers are below `count`.
static void invite(Pool *pool, int32_t count) {
  for (int32_t i = 0; i < count - 1; ++i) {
    atomic_uint *word = &pool->helpers[i].invitations;
    atomic_store_explicit(word,
                          atomic_load_explicit(word, memory_order_relaxed) + 1,
                          memory_order_release);
  }
  // Either a helper sees its invitation, or this sees that it sleeps.
  atomic_thread_fence(memory_order_seq_cst);
  uint32_t sleepers = 0;
  for (int32_t i = 0; i < count - 1; ++i)
    if (atomic_load(&pool->helpers[i].isAsleep))
      sleepers |= alarmBitOf(i + 1);
  if (sleepers == 0)
    return;
  atomic_fetch_add(&pool->alarms, 1);
  syscall(SYS_futex, &pool->alarms, FUTEX_WAKE_BITSET_PRIVATE, INT_MAX, NULL,
          NULL, sleepers);
}

static void sleepUnlessInvited(Helper *helper, unsigned seen) {
  unsigned alarms = atomic_load(&helper->pool->alarms);
  atomic_store(&helper->isAsleep, true);
  if (atomic_load(&helper->invitations) == seen)
    syscall(SYS_futex, &helper->pool->alarms, FUTEX_WAIT_BITSET_PRIVATE, alarms,
            NULL, NULL, alarmBitOf(helper->number));
  atomic_store(&helper->isAsleep, false);
}

static unsigned awaitInvitationAfter(Helper *helper, unsigned seen) {
  int64_t deadline = 0;
  for (unsigned spins = 0;;) {
    unsigned invitations = atomic_load(&helper->invitations);
    if (invitations != seen)
      return invitations;
    if (!spin(&spins))
      continue;
    if (deadline == 0)
      deadline = now() + spinNanoseconds;
    else if (now() > deadline)
      sleepUnlessInvited(helper, seen);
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
  Helper *helper = argument;
  Pool *pool = helper->pool;
  for (unsigned seen = 0;;) {
    seen = awaitInvitationAfter(helper, seen);
    if (atomic_load(&pool->isClosing))
      return NULL;
    if (!joinJob(pool))
      continue;
    // A helper that comes late may find a smaller job than it was invited to.
    if (helper->number < pool->count) {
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
    helper->pool = pool;
    helper->number = pool->helperCount + 1;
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
  kerfPoolGrow(pool, threads);
  return pool;
}

bool kerfPoolIsInherited(const Pool *pool) { return pool->process != getpid(); }

void kerfPoolClose(Pool *pool) {
  if (pool && !kerfPoolIsInherited(pool)) {
    atomic_store(&pool->isClosing, true);
    invite(pool, pool->helperCount + 1);
    for (int32_t i = 0; i < pool->helperCount; ++i)
      pthread_join(pool->helpers[i].thread, NULL);
  }
  free(pool);
}

bool kerfPoolAcquire(Pool *pool) {
  return !atomic_flag_test_and_set(&pool->isTaken);
}

void kerfPoolRelease(Pool *pool) { atomic_flag_clear(&pool->isTaken); }

void kerfPoolRun(Pool *pool, void (*work)(void *, int32_t), void *argument,
                 int32_t count) {
  pool->count = count;
  pool->work = work;
  pool->argument = argument;
  pool->floatMode = kerfFloatMode();
  atomic_store_explicit(&pool->attendance, isOpen, memory_order_release);
  invite(pool, count);
  work(argument, 0);
  atomic_fetch_and(&pool->attendance, ~isOpen);
  for (unsigned spins = 0; atomic_load(&pool->attendance) != 0;)
    spin(&spins);
}
