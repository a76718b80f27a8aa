// Opens the model, and answers questions about it.

#include "runtime/Model.h"

#include "runtime/Cpu.h"

#include <stdlib.h>

static void closeModel(kerf_model *model) {
  kerfResourcesClose(model->resources);
  free(model);
}

static size_t inputCount(const kerf_model *model) {
  return kerfProgram.inputCount;
}

static size_t outputCount(const kerf_model *model) {
  return kerfProgram.outputCount;
}

static const kerf_tensor_info *inputInfo(const kerf_model *model,
                                         size_t position) {
  return position < inputCount(model) ? &kerfProgram.inputs[position] : NULL;
}

static const kerf_tensor_info *outputInfo(const kerf_model *model,
                                          size_t position) {
  return position < outputCount(model) ? &kerfProgram.outputs[position] : NULL;
}

static int32_t threadCount(const kerf_model *model) {
  return model->options.threads;
}

static kerf_status outputShapes(const kerf_model *model,
                                const kerf_tensor *inputs, size_t inputCount,
                                kerf_tensor *outputs, size_t outputCount,
                                kerf_error *error) {
  int64_t dimensions[kerfProgram.allDimensionCount + 1], sizes[kerfSizeCount()];
  kerf_status status = kerfMeasure(inputs, inputCount, outputs, outputCount,
                                   dimensions, sizes, error);
  if (status != KERF_OK)
    return status;
  kerfDescribeOutputs(sizes, outputs);
  for (size_t i = 0; i < outputCount; ++i) {
    outputs[i].bytes = kerfBytesOf(&outputs[i]);
    if (outputs[i].bytes == SIZE_MAX)
      return kerfFail(error, KERF_OUT_OF_MEMORY, "output '%.200s' is too large",
                      kerfProgram.outputs[i].name);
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
  return kerfProgram.kernelCount;
}

static const Implementation implementation = {
    .abiVersion = KERF_ABI_VERSION,
    .close = closeModel,
    .inputCount = inputCount,
    .outputCount = outputCount,
    .inputInfo = inputInfo,
    .outputInfo = outputInfo,
    .threadCount = threadCount,
    .outputShapes = outputShapes,
    .contextOpen = kerfContextOpen,
    .contextClose = kerfContextClose,
    .run = kerfRun,
    .observe = observe,
    .enqueue = kerfEnqueue,
    .wait = kerfWait,
    .timeKernels = timeKernels,
    .kernelCount = kernelCount,
};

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
  for (const char *const *feature = kerfProgram.cpuFeatures; *feature;
       ++feature)
    if (!kerfCpuHas(*feature))
      return kerfFail(error, KERF_UNSUPPORTED_DEVICE,
                      "the library needs %s, which this CPU lacks; compile it "
                      "with another --arch",
                      *feature);

  kerf_options given = options ? *options : (kerf_options){0};
  if (given.threads < 0 || given.threads > KERF_MAX_THREADS)
    return kerfFail(error, KERF_INVALID_ARGUMENT,
                    "threads is %d, but must be from 0 to %d", given.threads,
                    KERF_MAX_THREADS);
  kerf_model *opened = malloc(sizeof *opened);
  if (!opened)
    return kerfFail(error, KERF_OUT_OF_MEMORY, "no memory for the model");
  *opened = (kerf_model){&implementation, given, NULL};
  kerf_status status = kerfResourcesOpen(opened, error);
  if (status == KERF_OK)
    *model = opened;
  else
    closeModel(opened);
  return status;
}
