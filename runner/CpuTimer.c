// Times with the host's clock, in the state that a kernel finds within a model.

#include "runner/Device.h"
#include "runner/Timer.h"
#include "runtime/Cpu.h"
#include "runtime/Handles.h"
#include "runtime/Pool.h"

#include <dlfcn.h>
#include <elf.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

/// A warm run that is shorter than this is repeated, to outlast the clock's
/// noise.
static const double minSampleSeconds = 50e-6;

// The libraries share one pool. With one each, idle helpers would spin against
// busy ones.
static Pool *pool;
static int32_t threadCount;

//===- Threads ------------------------------------------------------------===//

typedef struct Job {
  void (*work)(void *, int32_t);
  void *argument;
  atomic_bool *isTaken;
} Job;

static void takeShare(void *argument, int32_t share) {
  const Job *job = argument;
  if (!atomic_exchange(&job->isTaken[share], true))
    job->work(job->argument, share);
}

static void parallelFor(void *user, void (*work)(void *, int32_t),
                        void *argument, int32_t count) {
  atomic_bool isTaken[count];
  memset(isTaken, 0, sizeof isTaken);
  Job job = {work, argument, isTaken};
  kerfPoolRun(pool, takeShare, &job, count);
  for (int32_t share = 1; share < count; ++share) // Of helpers that never came.
    takeShare(&job, share);
}

double kerfNow(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

typedef struct RollCall {
  atomic_int awake;
  double giveUp; // One time for all, as threads may outnumber the CPUs.
} RollCall;

static void awaitOthers(void *argument, int32_t thread) {
  RollCall *call = argument;
  ++call->awake;
  while (call->awake < threadCount && kerfNow() < call->giveUp)
    ;
}

/// Within a model, a kernel finds the helpers awake.
static void wakeHelpers(void) {
  RollCall call = {0, kerfNow() + 2e-3};
  kerfPoolRun(pool, awaitOthers, &call, threadCount);
}

//===- Timing -------------------------------------------------------------===//

static void *checked(void *memory) {
  if (!memory)
    kerfFail(&kerfRunnerError, KERF_OUT_OF_MEMORY, "out of memory");
  return memory;
}

static bool start(int32_t threads, kerf_options *options,
                  RunnerDevice *device) {
  threads = threads ? threads : kerfCpuCount();
  device->threads = threadCount = threads;
  pool = checked(kerfPoolOpen(threads));
  *options = (kerf_options){threads, parallelFor};
  kerfDeviceName(device->name, sizeof device->name);
  return pool;
}

static void stop(void) { kerfPoolClose(pool); }

/// Aligned and paged as a model's arena is.
static void *allocate(size_t bytes) {
  const size_t hugePage = 2 << 20, rounded = (bytes / hugePage + 1) * hugePage;
  void *memory = checked(aligned_alloc(hugePage, rounded));
  if (memory)
    madvise(memory, rounded, MADV_HUGEPAGE);
  return memory;
}

static bool copy(void *to, const void *from, size_t bytes) {
  memcpy(to, from, bytes);
  return true;
}

/// The weights are in the library's read-only segment.
static void evictWeights(const LoadedLibrary *library) {
  Dl_info where;
  if (!dladdr(dlsym(library->handle, "kerf_open"), &where))
    return;
  const char *base = where.dli_fbase;
  const Elf64_Ehdr *header = where.dli_fbase;
  const Elf64_Phdr *segments = (const Elf64_Phdr *)(base + header->e_phoff);
  for (size_t i = 0; i < header->e_phnum; ++i)
    if (segments[i].p_type == PT_LOAD && segments[i].p_flags == PF_R)
      kerfEvict(base + segments[i].p_vaddr, segments[i].p_memsz);
}

static bool sample(const Subject *subject, enum RunnerSampling sampling,
                   double *seconds) {
  bool isCold = sampling == RunnerCold;
  if (isCold)
    evictWeights(subject->library);
  wakeHelpers();
  double begin = kerfNow();
  for (int runs = 1;
       kerf_run(subject->context, subject->inputs, subject->inputCount,
                subject->outputs, subject->outputCount,
                &kerfRunnerError) == KERF_OK;
       ++runs) {
    double elapsed = kerfNow() - begin;
    *seconds = elapsed / runs;
    if (isCold || elapsed >= minSampleSeconds)
      return true;
  }
  return false;
}

const Timer kerfCpuTimer = {start, stop, allocate, free, copy, sample};
