// Runs and times candidate kernels for the tuner; see Protocol.h. It is a
// process of its own so that a bad candidate harms nothing, and it needs libc
// alone.

#include "autotune/Protocol.h"
#include "autotune/Timer.h"
#include "runtime/Handles.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct Slot {
  LoadedLibrary library;
  kerf_context *context;
} Slot;

static Slot slots[RunnerSlots];
static kerf_tensor *inputs, output;
static size_t inputCount;
static const Timer *timer;
static kerf_options options;
kerf_error kerfRunnerError;

static bool fail(const char *message) {
  kerfFail(&kerfRunnerError, KERF_INVALID_ARGUMENT, "%s", message);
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
  if (timer || threads > KERF_MAX_THREADS)
    return fail("already started, or the number of threads is out of range");
  const Timer *chosen = threads == RunnerOnGpu ? &kerfCudaTimer : &kerfCpuTimer;
  char name[128];
  if (!chosen->start((int32_t)threads, &options, name, sizeof name))
    return false;
  timer = chosen;
  return reply(0, name, strlen(name));
}

static bool load(Slot *slot, const char *bytes, size_t length) {
  kerf_context_close(slot->context);
  slot->context = NULL;
  kerfUnload(&slot->library);
  int file = memfd_create("candidate", MFD_CLOEXEC);
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", file);
  bool loaded = file >= 0 && write(file, bytes, length) == (ssize_t)length
                    ? kerfLoad(path, &options, &slot->library,
                               &kerfRunnerError) == KERF_OK
                    : fail("cannot store the library");
  if (file >= 0)
    close(file);
  return loaded &&
         kerf_context_open(slot->library.model, &slot->context,
                           &kerfRunnerError) == KERF_OK &&
         reply(0, "", 0);
}

static bool allocate(kerf_tensor *tensor) {
  tensor->data = timer->allocate(tensor->bytes);
  return tensor->data;
}

static bool setInputs(const char *bytes, size_t length) {
  const kerf_model *model = slots[0].library.model;
  while (inputCount > 0)
    timer->release(inputs[--inputCount].data);
  free(inputs);
  timer->release(output.data);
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
    if (!allocate(input) || !timer->copy(input->data, bytes, input->bytes))
      return false;
    bytes += input->bytes;
    length -= input->bytes;
  }
  return kerf_output_shapes(model, inputs, inputCount, &output, 1,
                            &kerfRunnerError) == KERF_OK &&
         allocate(&output) && reply(0, "", 0);
}

static bool run(const Slot *slot) {
  char *elements = output.data ? malloc(output.bytes + 1) : NULL;
  if (!elements)
    return fail("there are no inputs, or no memory");
  // An element that is never written must not pass as right.
  memset(elements, 0xff, output.bytes);
  bool isDone = timer->copy(output.data, elements, output.bytes) &&
                kerf_run(slot->context, inputs, inputCount, &output, 1,
                         &kerfRunnerError) == KERF_OK &&
                timer->copy(elements, output.data, output.bytes) &&
                reply(0, elements, output.bytes);
  free(elements);
  return isDone;
}

static bool sample(const Slot *slot, bool isCold, double *seconds) {
  Subject subject = {&slot->library, slot->context, inputs, inputCount,
                     &output};
  return slot->context ? timer->sample(&subject, isCold, seconds)
                       : fail("a slot is empty");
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
  if (!timer || request.argument >= RunnerSlots)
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
      reply(1, kerfRunnerError.message, strlen(kerfRunnerError.message));
    free(bytes);
    if (!isWhole)
      return 1;
  }
  return 0;
}
