// Opens the model, and answers questions about it.

#include "runtime/Model.h"

#include "runtime/Cpu.h"

#include <stdlib.h>

static void closeModel(kerf_model *model) {
  kerfPoolClose(model->pool);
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
  int64_t dimensions[kerfProgram.dimensionCount + 1], sizes[kerfSizeCount()];
  kerf_status status = kerfMeasure(inputs, inputCount, outputs, outputCount,
                                   dimensions, sizes, error);
  if (status != KERF_OK)
    return status;
  kerfDescribeOutputs(sizes, outputs);
  for (size_t i = 0; i < outputCount; ++i) {
    outputs[i].bytes = kerfBytesOf(&outputs[i]);
    if (outputs[i].bytes == SIZE_MAX)
      return kerfFail(error, KERF_OUT_OF_MEMORY, "output '%s' is too large",
                      kerfProgram.outputs[i].name);
  }
  return KERF_OK;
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
    .observe = kerfObserve,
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

  kerf_model opened = {&implementation, options ? *options : (kerf_options){0},
                       NULL};
  int32_t *threads = &opened.options.threads;
  if (*threads < 0 || *threads > KERF_MAX_THREADS)
    return kerfFail(error, KERF_INVALID_ARGUMENT,
                    "threads is %d, but must be from 0 to %d", *threads,
                    KERF_MAX_THREADS);
  if (*threads == 0)
    *threads = kerfCpuCount();
  bool needsPool = *threads > 1 && !opened.options.parallel_for;
  if (needsPool)
    opened.pool = kerfPoolOpen(*threads);
  if (opened.pool || !needsPool)
    *model = malloc(sizeof opened);
  if (!*model) {
    kerfPoolClose(opened.pool);
    return kerfFail(error, KERF_OUT_OF_MEMORY, "no memory for the model");
  }
  **model = opened;
  return KERF_OK;
}
