// Runs and times candidate kernels for the tuner; see Protocol.h. It is a
// process of its own so that a bad candidate harms nothing, and it needs libc
// alone.

#include "autotune/Device.h"
#include "autotune/Protocol.h"
#include "runtime/Handles.h"
#include "runtime/Loader.h"
#include "runtime/Pool.h"

#include <dlfcn.h>
#include <elf.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

/// A warm run that is shorter than this is repeated, to outlast the clock's
/// noise.
static const double minSampleSeconds = 50e-6;

typedef struct Slot {
  LoadedLibrary library;
  kerf_context *context;
} Slot;

static Slot slots[RunnerSlots];
static kerf_tensor *inputs, output;
static size_t inputCount;
static kerf_error error;
// The slots share one pool. With one each, idle helpers would spin against busy
// ones.
static Pool *pool;
static kerf_options options;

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
  kerfPoolRun(pool, takeShare, &job);
  for (int32_t share = 1; share < count; ++share) // Of helpers that never came.
    takeShare(&job, share);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void awaitOthers(void *awake, int32_t thread) {
  atomic_fetch_add((atomic_int *)awake, 1);
  for (double giveUp = now() + 2e-3;
       *(atomic_int *)awake < options.threads && now() < giveUp;)
    ;
}

/// Within a model, a kernel finds the helpers awake.
static void wakeHelpers(void) {
  atomic_int awake = 0;
  kerfPoolRun(pool, awaitOthers, &awake);
}

//===- Requests -----------------------------------------------------------===//

static bool fail(const char *message) {
  kerfFail(&error, KERF_INVALID_ARGUMENT, "%s", message);
  return false;
}

static bool reply(uint32_t code, const void *bytes, size_t length) {
  RunnerHeader header = {code, 0, length};
  fwrite(&header, sizeof header, 1, stdout);
  fwrite(bytes, 1, length, stdout);
  fflush(stdout);
  return true;
}

static bool start(uint32_t threads) {
  if (pool || threads == 0 || threads > KERF_MAX_THREADS)
    return fail("already started, or the number of threads is out of range");
  pool = kerfPoolOpen((int32_t)threads);
  if (!pool)
    return fail("out of memory");
  options = (kerf_options){(int32_t)threads, parallelFor, NULL};
  char name[128];
  kerfDeviceName(name, sizeof name);
  return reply(0, name, strlen(name));
}

static bool load(Slot *slot, const char *bytes, size_t length) {
  kerf_context_close(slot->context);
  slot->context = NULL;
  kerfUnload(&slot->library);
  int file = memfd_create("candidate", MFD_CLOEXEC);
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", file);
  bool loaded =
      file >= 0 && write(file, bytes, length) == (ssize_t)length
          ? kerfLoad(path, &options, &slot->library, &error) == KERF_OK
          : fail("cannot store the library");
  if (file >= 0)
    close(file);
  return loaded &&
         kerf_context_open(slot->library.model, &slot->context, &error) ==
             KERF_OK &&
         reply(0, "", 0);
}

/// Aligned and paged as a model's arena is.
static bool allocate(kerf_tensor *tensor) {
  const size_t hugePage = 2 << 20,
               bytes = (tensor->bytes / hugePage + 1) * hugePage;
  tensor->data = aligned_alloc(hugePage, bytes);
  if (!tensor->data)
    return fail("out of memory");
  madvise(tensor->data, bytes, MADV_HUGEPAGE);
  return true;
}

static bool setInputs(const char *bytes, size_t length) {
  const kerf_model *model = slots[0].library.model;
  while (inputCount > 0)
    free(inputs[--inputCount].data);
  free(inputs);
  free(output.data);
  output.data = NULL;
  inputs = calloc(kerf_input_count(model) + 1, sizeof *inputs);
  while (inputs && inputCount < kerf_input_count(model)) {
    const kerf_tensor_info *info = kerf_input_info(model, inputCount);
    kerf_tensor *input = &inputs[inputCount++];
    *input = (kerf_tensor){NULL, kerf_dtype_bytes(info->dtype), info->dtype,
                           info->rank};
    for (int32_t axis = 0; axis < info->rank; ++axis)
      input->bytes *= input->shape[axis] = info->typical_shape[axis];
    if (input->bytes > length)
      return fail("the inputs are too short");
    if (!allocate(input))
      return false;
    memcpy(input->data, bytes, input->bytes);
    bytes += input->bytes;
    length -= input->bytes;
  }
  return kerf_output_shapes(model, inputs, inputCount, &output, 1, &error) ==
             KERF_OK &&
         allocate(&output) && reply(0, "", 0);
}

static bool execute(const Slot *slot) {
  return kerf_run(slot->context, inputs, inputCount, &output, 1, &error) ==
         KERF_OK;
}

static bool run(const Slot *slot) {
  if (output.data) // An element that is never written must not pass as right.
    memset(output.data, 0xff, output.bytes);
  return execute(slot) && reply(0, output.data, output.bytes);
}

/// The weights are in the library's read-only segment.
static void evictWeights(const Slot *slot) {
  Dl_info where;
  if (!dladdr(dlsym(slot->library.handle, "kerf_open"), &where))
    return;
  const char *base = where.dli_fbase;
  const Elf64_Ehdr *header = where.dli_fbase;
  const Elf64_Phdr *segments = (const Elf64_Phdr *)(base + header->e_phoff);
  for (size_t i = 0; i < header->e_phnum; ++i)
    if (segments[i].p_type == PT_LOAD && segments[i].p_flags == PF_R)
      kerfEvict(base + segments[i].p_vaddr, segments[i].p_memsz);
}

static bool sample(const Slot *slot, bool isCold, double *seconds) {
  if (!slot->context)
    return fail("a slot is empty");
  if (isCold)
    evictWeights(slot);
  wakeHelpers();
  double begin = now();
  for (int runs = 1; execute(slot); ++runs) {
    double elapsed = now() - begin;
    *seconds = elapsed / runs;
    if (isCold || elapsed >= minSampleSeconds)
      return true;
  }
  return false;
}

static bool timeSlots(const char *bytes, size_t length) {
  enum { MaxRounds = 256 };
  RunnerTiming timing = {0};
  memcpy(&timing, bytes, length == sizeof timing ? length : 0);
  if (timing.rounds == 0 || timing.rounds > MaxRounds)
    return fail("the number of rounds is out of range");
  double seconds[MaxRounds][RunnerSlots];
  for (uint32_t round = 0; round < timing.rounds; ++round) {
    for (uint32_t turn = 0; turn < RunnerSlots; ++turn) {
      uint32_t slot =
          (round + turn) % RunnerSlots; // Take turns at going first.
      if (!sample(&slots[slot], timing.isCold, &seconds[round][slot]))
        return false;
    }
  }
  return reply(0, seconds, timing.rounds * sizeof *seconds);
}

static bool serve(RunnerHeader request, const char *bytes) {
  if (request.code == RunnerStart)
    return start(request.argument);
  if (!pool || request.argument >= RunnerSlots)
    return fail("not started, or no such slot");
  switch (request.code) {
  case RunnerLoad:
    return load(&slots[request.argument], bytes, request.length);
  case RunnerSetInputs:
    return setInputs(bytes, request.length);
  case RunnerRun:
    return run(&slots[request.argument]);
  case RunnerTime:
    return timeSlots(bytes, request.length);
  default:
    return fail("unknown request");
  }
}

int main(int argc, char **argv) {
  if (argc > 1 || isatty(STDIN_FILENO)) {
    fputs("kerf-runner times kernels for `kerf tune`, which starts it.\n",
          stderr);
    return 2;
  }
  for (RunnerHeader request; fread(&request, sizeof request, 1, stdin) == 1;) {
    char *bytes =
        request.length < PTRDIFF_MAX ? malloc(request.length + 1) : NULL;
    bool isWhole =
        bytes && fread(bytes, 1, request.length, stdin) == request.length;
    if (isWhole && !serve(request, bytes))
      reply(1, error.message, strlen(error.message));
    free(bytes);
    if (!isWhole)
      return 1;
  }
  return 0;
}
