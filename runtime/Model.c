// Opens the model, and answers questions about it.

#include "runtime/Model.h"

#include "runtime/Cpu.h"
#include "runtime/Random.h"
#include "runtime/Session.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

static void closeModel(kerf_model *model) {
  kerfResourcesClose(model->resources);
  free(model);
}

static size_t inputCount(const kerf_model *model) {
  return kerfManifest.inputCount;
}

static size_t outputCount(const kerf_model *model) {
  return kerfManifest.outputCount;
}

static const kerf_tensor_info *inputInfo(const kerf_model *model,
                                         size_t position) {
  return position < inputCount(model) ? &kerfManifest.inputs[position] : NULL;
}

static const kerf_tensor_info *outputInfo(const kerf_model *model,
                                          size_t position) {
  return position < outputCount(model) ? &kerfManifest.outputs[position] : NULL;
}

static int32_t threadCount(const kerf_model *model) {
  return model->options.threads;
}

kerf_status kerfOutputShapes(const kerf_model *model, const kerf_tensor *inputs,
                             size_t inputCount, kerf_tensor *outputs,
                             size_t outputCount, kerf_error *error) {
  int64_t dimensions[kerfManifest.allDimensionCount + 1],
      sizes[kerfSizeCount()];
  kerf_status status = kerfMeasure(model, inputs, inputCount, outputs,
                                   outputCount, dimensions, sizes, error);
  if (status != KERF_OK)
    return status;
  kerfDescribeOutputs(sizes, outputs);
  for (size_t i = 0; i < outputCount; ++i) {
    outputs[i].bytes = kerfBytesOf(&outputs[i]);
    if (outputs[i].bytes == SIZE_MAX)
      return kerfFail(error, KERF_OUT_OF_MEMORY, "output '%.200s' is too large",
                      kerfManifest.outputs[i].name);
  }
  return KERF_OK;
}

static void observe(kerf_context *context, kerf_observer *observer,
                    void *user) {
  ((ContextHeader *)context)->observer = observer;
  ((ContextHeader *)context)->observerUser = user;
}

static void timeKernels(kerf_context *context, double *seconds) {
  ((ContextHeader *)context)->kernelSeconds = seconds;
}

static size_t kernelCount(const kerf_model *model) {
  return kerfManifest.kernelCount;
}

static const char *architecture(const kerf_model *model) {
  return model->program->architecture;
}

static void seed(kerf_model *model, uint64_t value) {
  model->seed = value;
  model->isSeeded = true;
  model->runs = 0;
}

static size_t stateCount(const kerf_model *model) {
  return kerfManifest.partCount;
}

static const kerf_part_info *stateInfo(const kerf_model *model,
                                       size_t position) {
  return position < stateCount(model) ? &kerfManifest.parts[position].info
                                      : NULL;
}

static kerf_status run(kerf_context *context, const kerf_tensor *inputs,
                       size_t inputCount, kerf_tensor *outputs,
                       size_t outputCount, kerf_error *error) {
  return (kerfManifest.partCount > 0 ? kerfRunWithState : kerfRun)(
      context, inputs, inputCount, outputs, outputCount, error);
}

static kerf_status enqueue(kerf_context *context, void *stream,
                           const kerf_tensor *inputs, size_t inputCount,
                           kerf_tensor *outputs, size_t outputCount,
                           kerf_error *error) {
  if (kerfManifest.partCount == 0)
    return kerfEnqueue(context, stream, inputs, inputCount, outputs,
                       outputCount, error);
  kerf_status status = kerfWaitForStream(context, stream, error);
  return status == KERF_OK ? kerfRunWithState(context, inputs, inputCount,
                                              outputs, outputCount, error)
                           : status;
}

static const Implementation implementation = {
    .abiVersion = KERF_ABI_VERSION,
    .close = closeModel,
    .inputCount = inputCount,
    .outputCount = outputCount,
    .inputInfo = inputInfo,
    .outputInfo = outputInfo,
    .threadCount = threadCount,
    .outputShapes = kerfOutputShapes,
    .contextOpen = kerfContextOpen,
    .contextClose = kerfContextClose,
    .run = run,
    .observe = observe,
    .enqueue = enqueue,
    .wait = kerfWait,
    .timeKernels = timeKernels,
    .kernelCount = kernelCount,
    .architecture = architecture,
    .seed = seed,
    .stateCount = stateCount,
    .stateInfo = stateInfo,
    .sessionOpen = kerfSessionOpen,
    .sessionClose = kerfSessionClose,
    .sessionCopy = kerfSessionCopy,
    .sessionOutputShapes = kerfSessionOutputShapes,
    .sessionRun = kerfSessionRun,
    .sessionReset = kerfSessionReset,
    .sessionLength = kerfSessionLength,
    .sessionTruncate = kerfSessionTruncate,
    .sessionGet = kerfSessionGet,
    .sessionSet = kerfSessionSet,
};

/// Null if the CPU has all that `program` needs.
static const char *lackingFeature(const ProgramTable *program) {
  const char *const *feature = program->cpuFeatures;
  while (*feature && kerfCpuHas(*feature))
    ++feature;
  return *feature;
}

/// The one that KERF_ARCH names, or else the first, of those that the CPU can
/// run. Null if it can run none.
static const ProgramTable *programForCpu(void) {
  const char *wanted = getenv("KERF_ARCH");
  const ProgramTable *chosen = NULL;
  for (int64_t i = 0; i < kerfManifest.programCount; ++i) {
    const ProgramTable *program = kerfManifest.programs[i];
    if (!lackingFeature(program) &&
        (!chosen || (wanted && strcmp(wanted, program->architecture) == 0)))
      chosen = program;
  }
  return chosen;
}

kerf_status kerf_open(uint32_t abi_version, const kerf_options *options,
                      kerf_model **model, kerf_error *error) {
  if (!model)
    return kerfFail(error, KERF_INVALID_ARGUMENT,
                    "the place for the model is NULL");
  *model = NULL;
  if (abi_version == 0 || abi_version > KERF_ABI_VERSION)
    return kerfFail(error, KERF_ABI_MISMATCH,
                    "the caller has ABI version %u, but the library has %d",
                    abi_version, KERF_ABI_VERSION);
  const ProgramTable *program = programForCpu();
  if (!program)
    return kerfFail(
        error, KERF_UNSUPPORTED_DEVICE,
        "the library needs %s, which this CPU lacks; compile it with another "
        "--arch",
        lackingFeature(kerfManifest.programs[kerfManifest.programCount - 1]));

  kerf_options given = options ? *options : (kerf_options){0};
  if (given.threads < 0 || given.threads > KERF_MAX_THREADS)
    return kerfFail(error, KERF_INVALID_ARGUMENT,
                    "threads is %d, but must be from 0 to %d", given.threads,
                    KERF_MAX_THREADS);
  kerf_model *opened = malloc(sizeof *opened);
  if (!opened)
    return kerfFail(error, KERF_OUT_OF_MEMORY, "no memory for the model");
  *opened = (kerf_model){&implementation, given, NULL, program};
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  opened->seed = kerfMix(kerfMix(now.tv_sec) ^ now.tv_nsec) ^ (uintptr_t)opened;
  kerf_status status = kerfResourcesOpen(opened, error);
  if (status == KERF_OK)
    *model = opened;
  else
    closeModel(opened);
  return status;
}
