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

enum { CacheLine = 64 };

// The libraries share one pool. With one each, idle helpers would spin against
// busy ones.
static Pool *pool;
static int32_t threadCount;
/// Twice the largest L2 of x86.
static volatile char crowd[4 << 20];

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
  for (size_t i = 0; i < sizeof crowd; i += CacheLine)
    crowd[i] = 1; // Pages that were never written would all be one.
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

/// Fills this thread's own caches with something else.
static void crowdOut(void *argument, int32_t thread) {
  for (size_t i = 0; i < sizeof crowd; i += CacheLine)
    (void)crowd[i];
}

/// Writes each input again, as the kernel before would have: a large one in a
/// part for each thread, and a small one on the caller's. So its lines are in
/// that core's cache alone.
static void rewriteInputs(void *argument, int32_t thread) {
  enum { LargeBytes = 32 << 10 };
  const Subject *subject = argument;
  for (size_t number = 0; number < subject->inputCount; ++number) {
    const kerf_tensor *input = &subject->inputs[number];
    size_t parts = input->bytes < LargeBytes ? 1 : threadCount;
    volatile char *bytes = input->data;
    for (size_t i = input->bytes * thread / parts;
         (size_t)thread < parts && i < input->bytes * (thread + 1) / parts;
         i += CacheLine)
      bytes[i] = bytes[i];
  }
}

static bool run(const Subject *subject) {
  return kerf_run(subject->context, subject->inputs, subject->inputCount,
                  subject->outputs, subject->outputCount,
                  &kerfRunnerError) == KERF_OK;
}

static bool sampleModel(const Subject *subject, double *seconds) {
  double begin = kerfNow();
  for (int runs = 1; run(subject); ++runs) {
    double elapsed = kerfNow() - begin;
    *seconds = elapsed / runs;
    if (elapsed >= minSampleSeconds)
      return true;
  }
  return false;
}

/// The other slot has just had the caches. A short model is timed a second
/// time, when it finds its weights where it left them, as it does for its
/// users.
static bool sampleWarmModel(const Subject *subject, double *seconds) {
  const double shortSeconds = 2e-3;
  return sampleModel(subject, seconds) &&
         (*seconds > shortSeconds || sampleModel(subject, seconds));
}

static bool sample(const Subject *subject, enum RunnerSampling sampling,
                   double *seconds) {
  if (sampling == RunnerCold)
    evictWeights(subject->library);
  wakeHelpers();
  if (sampling == RunnerWhole)
    return sampleWarmModel(subject, seconds);
  if (sampling == RunnerCrowded)
    parallelFor(NULL, crowdOut, NULL, threadCount);
  double total = 0;
  for (int runs = 1;; ++runs) {
    parallelFor(NULL, rewriteInputs, (void *)subject, threadCount);
    double begin = kerfNow();
    if (!run(subject))
      return false;
    total += kerfNow() - begin;
    *seconds = total / runs;
    if (sampling != RunnerWarm || total >= minSampleSeconds / 4)
      return true;
  }
}

const Timer kerfCpuTimer = {start, stop, allocate, free, copy, sample};
