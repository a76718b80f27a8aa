#include "runner/Server.h"

#include "runner/Timer.h"
#include "runtime/Handles.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct Slot {
  LoadedLibrary library;
  kerf_context *context;
  bool hasRun;
} Slot;

static Slot slots[RunnerSlots];
static kerf_tensor *tensors; // The inputs, and then the outputs.
static size_t inputCount, tensorCount;
static const Timer *timer;
static kerf_options options;
kerf_error kerfRunnerError;

static bool fail(const char *message) {
  kerfFail(&kerfRunnerError, KERF_INVALID_ARGUMENT, "%s", message);
  return false;
}

/// No handler of a signal returns, so it is never interrupted.
static bool writeAll(int file, const void *data, size_t length) {
  for (const char *bytes = data; length > 0;) {
    ssize_t written = write(file, bytes, length);
    if (written <= 0)
      return false;
    bytes += written;
    length -= written;
  }
  return true;
}

/// It is safe in a signal handler.
static bool reply(uint32_t code, const void *bytes, size_t length) {
  alarm(0);
  RunnerHeader header = {RunnerMagic, code, .length = length};
  if (!writeAll(STDOUT_FILENO, &header, sizeof header) ||
      !writeAll(STDOUT_FILENO, bytes, length))
    _exit(1);
  return true;
}

void kerfReportStrike(const char *message) {
  reply(RunnerStruck, message, strlen(message));
}

static bool start(int32_t threads) {
  if (timer || threads < RunnerOnGpu || threads > KERF_MAX_THREADS)
    return fail("already started, or the number of threads is out of range");
  const Timer *chosen = threads == RunnerOnGpu ? &kerfCudaTimer : &kerfCpuTimer;
  RunnerDevice device = {0};
  if (!chosen->start(threads, &options, &device))
    return false;
  timer = chosen;
  return reply(RunnerDone, &device, sizeof device);
}

static void unload(Slot *slot) {
  kerf_context_close(slot->context);
  slot->context = NULL;
  slot->hasRun = false;
  kerfUnload(&slot->library);
}

static bool load(Slot *slot, const char *bytes, size_t length) {
  unload(slot);
  int file = memfd_create("candidate", MFD_CLOEXEC);
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", file);
  bool loaded = file >= 0 && writeAll(file, bytes, length)
                    ? kerfLoad(path, &options, &slot->library,
                               &kerfRunnerError) == KERF_OK
                    : fail("cannot store the library");
  if (file >= 0)
    close(file);
  return loaded &&
         kerf_context_open(slot->library.model, &slot->context,
                           &kerfRunnerError) == KERF_OK &&
         reply(RunnerDone, "", 0);
}

static bool allocate(kerf_tensor *tensor) {
  tensor->data = timer->allocate(tensor->bytes);
  return tensor->data;
}

static void releaseTensors(void) {
  while (tensorCount > 0)
    timer->release(tensors[--tensorCount].data);
  free(tensors);
  tensors = NULL;
}

/// They are for the model in slot 0, so the other slot is emptied.
static bool setInputs(const char *bytes, size_t length) {
  const kerf_model *model = slots[0].library.model;
  if (!slots[0].context)
    return fail("slot 0 is empty");
  unload(&slots[1]);
  releaseTensors();
  inputCount = kerf_input_count(model);
  size_t outputCount = kerf_output_count(model);
  tensors = calloc(inputCount + outputCount, sizeof *tensors);
  if (!tensors)
    return fail("out of memory");
  while (tensorCount < inputCount) {
    const kerf_tensor_info *info = kerf_input_info(model, tensorCount);
    kerf_tensor *input = &tensors[tensorCount++];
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
  if (kerf_output_shapes(model, tensors, inputCount, tensors + inputCount,
                         outputCount, &kerfRunnerError) != KERF_OK)
    return false;
  // One whose size depends on the data has no bytes yet, and gets no memory.
  for (; tensorCount < inputCount + outputCount; ++tensorCount)
    if (tensors[tensorCount].bytes > 0 && !allocate(&tensors[tensorCount]))
      return false;
  return reply(RunnerDone, "", 0);
}

/// Runs the slot once, or has the timer take a sample if `seconds` is given.
static bool invoke(Slot *slot, enum RunnerSampling sampling, double *seconds) {
  if (!slot->context || tensorCount <= inputCount)
    return fail("the slot is empty, or there are no inputs");
  size_t outputCount = tensorCount - inputCount;
  kerf_tensor outputs[outputCount]; // A run may point them at its own memory.
  memcpy(outputs, tensors + inputCount, sizeof outputs);
  Subject subject = {&slot->library, slot->context, tensors,
                     outputs,        inputCount,    outputCount};
  if (seconds)
    return timer->sample(&subject, sampling, seconds);
  slot->hasRun = kerf_run(slot->context, tensors, inputCount, outputs,
                          outputCount, &kerfRunnerError) == KERF_OK;
  return slot->hasRun;
}

/// Copies between the outputs and `elements`, which has them one after another.
static bool copyOutputs(char *elements, bool isToOutputs) {
  for (size_t i = inputCount; i < tensorCount; elements += tensors[i++].bytes) {
    char *data = tensors[i].data;
    if (data && !timer->copy(isToOutputs ? data : elements,
                             isToOutputs ? elements : data, tensors[i].bytes))
      return false;
  }
  return true;
}

static bool run(Slot *slot) {
  size_t bytes = 0;
  for (size_t i = inputCount; i < tensorCount; ++i)
    bytes += tensors[i].bytes;
  char *elements = tensorCount > inputCount ? malloc(bytes + 1) : NULL;
  if (!elements)
    return fail("there are no inputs, or no memory");
  // An element that is never written must not pass as right.
  memset(elements, 0xff, bytes);
  bool isDone = copyOutputs(elements, true) && invoke(slot, RunnerWarm, NULL) &&
                copyOutputs(elements, false) &&
                reply(RunnerDone, elements, bytes);
  free(elements);
  return isDone;
}

static bool timeSlot(Slot *slot, RunnerTiming timing, double *seconds) {
  // A first run allocates, which is slow, and which no CUDA graph can capture.
  if (!slot->hasRun && !invoke(slot, RunnerWarm, NULL))
    return false;
  if (timing.kernels == 0)
    return invoke(slot, timing.sampling, seconds);
  kerf_time_kernels(slot->context, seconds);
  bool isDone = invoke(slot, RunnerWarm, NULL);
  kerf_time_kernels(slot->context, NULL);
  return isDone;
}

static bool timeRound(RunnerTiming timing, size_t each, double *seconds) {
  static uint32_t first; // The slots take turns at going first.
  ++first;
  for (uint32_t turn = 0; turn < RunnerSlots; ++turn) {
    uint32_t slot = (first + turn) % RunnerSlots;
    if (slots[slot].context &&
        !timeSlot(&slots[slot], timing, seconds + slot * each))
      return false;
  }
  return true;
}

static bool timeSlots(const char *bytes, size_t length) {
  // A core that has been idle, or compiling, runs a third slower at first.
  const double warm = kerfNow() + 3e-3;
  RunnerTiming timing = {0};
  memcpy(&timing, bytes, length == sizeof timing ? length : 0);
  size_t mostKernels = 0;
  for (size_t slot = 0; slot < RunnerSlots; ++slot) {
    size_t own = kerf_kernel_count(slots[slot].library.model);
    mostKernels = own > mostKernels ? own : mostKernels;
  }
  if (timing.kernels && timing.kernels != mostKernels)
    return fail("the model has another number of kernels");
  size_t each = timing.kernels ? timing.kernels : 1,
         count = each * RunnerSlots * timing.rounds;
  double *seconds = timing.rounds > 0 && timing.rounds <= RunnerMaxRounds
                        ? calloc(count, sizeof *seconds)
                        : NULL;
  bool isDone = seconds || fail("the number of rounds is out of range");
  for (size_t round = 0; isDone && round < timing.rounds;) {
    isDone = timeRound(timing, each, seconds + round * RunnerSlots * each);
    round += kerfNow() > warm;
  }
  isDone = isDone && reply(RunnerDone, seconds, count * sizeof *seconds);
  free(seconds);
  return isDone;
}

static bool serve(RunnerHeader request, const char *bytes) {
  if (request.code == RunnerStart)
    return start(request.argument);
  if (!timer || request.argument < 0 || request.argument >= RunnerSlots)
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

bool kerfServe(FILE *requests) {
  bool isWhole = true;
  for (RunnerHeader request;
       isWhole && fread(&request, sizeof request, 1, requests) == 1;) {
    char *bytes = request.magic == RunnerMagic && request.length < PTRDIFF_MAX
                      ? malloc(request.length + 1)
                      : NULL;
    isWhole =
        bytes && fread(bytes, 1, request.length, requests) == request.length;
    alarm(request.patience);
    if (!(isWhole ? serve(request, bytes)
                  : fail("the request is cut off, too large, or of another "
                         "version of Kerf")))
      reply(RunnerRefused, kerfRunnerError.message,
            strlen(kerfRunnerError.message));
    free(bytes);
  }
  for (size_t slot = 0; slot < RunnerSlots; ++slot)
    unload(&slots[slot]);
  releaseTensors();
  if (timer)
    timer->stop();
  timer = NULL;
  return isWhole;
}
