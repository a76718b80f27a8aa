// Runs the model on the GPU. A context has one block of device memory: the
// counters, the scratch, the arena, and a copy of each tensor that kernels
// cannot use where it is.

#include "runtime/cuda/Context.h"

#include <stdlib.h>
#include <string.h>

enum { TensorAlignment = 16, BlockAlignment = 256 };
/// Enough for the partial sums of a kernel that is too small to fill the GPU.
enum { MaxLaneScratch = 8 << 20 };

static const Resources *resourcesOf(const kerf_context *context) {
  return context->header.model->resources;
}

static size_t tensorCount(void) {
  return kerfManifest.inputCount + kerfManifest.outputCount;
}

//===- Opening ------------------------------------------------------------===//

static void createEvent(Calls *calls, CudaEvent *event, unsigned flags) {
  if (!CU(calls, cuEventCreate, event, flags))
    *event = NULL;
}

kerf_status kerfContextOpen(const kerf_model *model, kerf_context **context,
                            kerf_error *error) {
  kerf_context *opened = calloc(1, sizeof *opened);
  if (!opened)
    return kerfFail(error, KERF_OUT_OF_MEMORY, "no memory for the context");
  opened->header = (ContextHeader){model->implementation, model};
  opened->lanes.resources = model->resources;
  Calls calls;
  if (kerfEnter(&calls, model->resources, error)) {
    createEvent(&calls, &opened->done, CudaEventNoTiming);
    createEvent(&calls, &opened->before, 0);
    createEvent(&calls, &opened->after, 0);
    size_t bytes =
        resourcesOf(opened)->program->faultCount * sizeof(DeviceFault);
    void *faults = NULL;
    if (bytes > 0 && CU(&calls, cuMemHostAlloc, &faults, bytes, CudaHostMapped))
      opened->lanes.faults = memset(faults, 0, bytes);
    kerfLeave(&calls);
  }
  if (calls.status == KERF_OK)
    *context = opened;
  else
    kerfContextClose(opened);
  return calls.status;
}

void kerfContextClose(kerf_context *context) {
  Calls calls;
  bool isEntered = kerfEnter(&calls, resourcesOf(context), NULL);
  if (context->isPending)
    CU(&calls, cuEventSynchronize, context->done);
  context->calls = &calls;
  context->stream = CUDA_THREAD_STREAM;
  kerfReleaseSlots(context);
  kerfDeviceFree(context, context->lateScratch.memory);
  kerfGraphsClose(&context->graphs, &calls);
  kerfLanesClose(&context->lanes, &calls);
  free(context->commands.bytes);
  CudaEvent events[] = {context->done, context->before, context->after};
  for (size_t i = 0; i < sizeof events / sizeof(CudaEvent); ++i)
    if (events[i])
      CU_ANYWAY(&calls, cuEventDestroy, events[i]);
  if (context->lanes.faults)
    CU_ANYWAY(&calls, cuMemFreeHost, context->lanes.faults);
  if (context->memory)
    CU_ANYWAY(&calls, cuMemFree, context->memory);
  if (isEntered)
    kerfLeave(&calls);
  free(context);
}

//===- Memory -------------------------------------------------------------===//

static bool isUsableInPlace(Calls *calls, const void *data) {
  return (uintptr_t)data % TensorAlignment == 0 && kerfIsOnDevice(calls, data);
}

/// Returns the offset of `bytes` more, or leaves `end` at SIZE_MAX.
static size_t append(size_t *end, size_t bytes) {
  size_t offset = *end;
  *end = offset > PTRDIFF_MAX || bytes > PTRDIFF_MAX
             ? SIZE_MAX
             : offset + (bytes + BlockAlignment - 1) / BlockAlignment *
                            BlockAlignment;
  return offset;
}

static void reserve(kerf_context *context, size_t bytes) {
  Calls *calls = context->calls;
  if (bytes <= context->capacity)
    return;
  if (bytes > PTRDIFF_MAX)
    kerfDriverFail(calls, KERF_OUT_OF_MEMORY,
                   "inputs of these shapes are too large");
  if (context->isCapturing || context->isCaptured)
    kerfDriverFail(
        calls, KERF_INVALID_ARGUMENT,
        "a context's memory cannot grow during or after a stream capture; "
        "run it on its largest tensors first");
  if (context->isPending)
    CU(calls, cuEventSynchronize, context->done);
  if (calls->status != KERF_OK ||
      (context->memory && !CU(calls, cuMemFree, context->memory)))
    return;
  context->memory = NULL;
  context->capacity = 0;
  kerfAllocate(calls, &context->memory, bytes, "working memory");
  if (CU(calls, cuMemsetD8Async, context->memory, 0,
         (size_t)LaneCount * CounterBytes, context->stream))
    context->capacity = bytes;
}

/// Finds where kernels will have each of `tensors`, the arena and the scratch.
static void place(kerf_context *context, const kerf_tensor *const *tensors,
                  const int64_t *sizes, void **addresses, size_t *bytes) {
  size_t count = tensorCount(), offsets[count + 1];
  size_t end = (size_t)LaneCount * CounterBytes, laneBytes = 0,
         scratchBytes = sizes[ScratchBytesSlot],
         largeBytes = scratchBytes > MaxLaneScratch ? scratchBytes : 0;
  append(&laneBytes, largeBytes ? MaxLaneScratch : scratchBytes);
  size_t lanesAt = append(&end, LaneCount * laneBytes),
         largeAt = append(&end, largeBytes);
  offsets[count] = append(&end, sizes[ArenaBytesSlot]);
  addresses[count] = NULL;
  for (size_t i = 0; i < count; ++i) {
    bytes[i] = kerfManifest.partOfTensor[i] < 0 ? kerfBytesOf(tensors[i]) : 0;
    addresses[i] =
        bytes[i] > 0 && isUsableInPlace(context->calls, tensors[i]->data)
            ? tensors[i]->data
            : NULL;
    offsets[i] = append(&end, addresses[i] ? 0 : bytes[i]);
  }
  reserve(context, end);
  if (context->calls->status != KERF_OK)
    return;
  for (size_t i = 0; i <= count; ++i)
    if (!addresses[i])
      addresses[i] = context->memory + offsets[i];
  context->lanes.counters = context->memory;
  context->lanes.scratch = context->memory + lanesAt;
  context->lanes.scratchBytes = laneBytes;
  context->largeScratch = (Slot){context->memory + largeAt, largeBytes};
}

void *kerfDeviceAllocate(kerf_context *context, size_t bytes) {
  CudaAddress memory = NULL;
  kerfAllocate(context->calls, &memory, bytes, "working memory");
  return memory;
}

const bool kerfDeviceIsHost = false;

void kerfDeviceFree(kerf_context *context, void *memory) {
  if (!memory)
    return;
  kerfEndStretch(context);
  CU_ANYWAY(context->calls, cuStreamSynchronize, context->stream);
  CU_ANYWAY(context->calls, cuMemFree, memory);
}

kerf_status kerfWithDevice(kerf_context *context,
                           void (*work)(kerf_context *, void *), void *user,
                           kerf_error *error) {
  Calls calls;
  if (!kerfEnter(&calls, resourcesOf(context), error))
    return calls.status;
  context->calls = &calls;
  context->header.status = &calls.status;
  context->header.error = error;
  context->stream = CUDA_THREAD_STREAM;
  work(context, user);
  CU_ANYWAY(&calls, cuStreamSynchronize, context->stream);
  context->calls = NULL;
  context->header.status = NULL;
  return kerfLeave(&calls);
}

kerf_status kerfWaitForStream(kerf_context *context, void *stream,
                              kerf_error *error) {
  Calls calls;
  if (!kerfEnter(&calls, resourcesOf(context), error))
    return calls.status;
  int isCapturing = 0;
  CU(&calls, cuStreamIsCapturing, stream, &isCapturing);
  if (isCapturing)
    kerfDriverFail(&calls, KERF_INVALID_ARGUMENT,
                   "a model with state cannot be captured");
  CU(&calls, cuStreamSynchronize, stream);
  return kerfLeave(&calls);
}

//===- Running ------------------------------------------------------------===//

static void execute(kerf_context *context, int64_t *dimensions) {
  context->dimensions = dimensions;
  context->header.model->program->execute(
      context, context->addresses, dimensions,
      context->addresses[tensorCount()], resourcesOf(context)->weights);
  kerfEndStretch(context);
  context->dimensions = NULL;
}

typedef struct Run {
  kerf_context *context;
  int64_t *dimensions;
} Run;

static void recordRun(void *user, CudaStream stream) {
  const Run *run = user;
  kerf_context *context = run->context;
  CudaStream callers = context->stream;
  context->stream = stream;
  context->isCapturing = true;
  execute(context, run->dimensions);
  context->isCapturing = false;
  context->stream = callers;
}

/// A model that never waits for data is one graph, which its shapes and its
/// addresses identify.
static void launchWhole(kerf_context *context, int64_t *dimensions) {
  GraphKey key = {
      {dimensions, kerfManifest.dimensionCount * sizeof *dimensions},
      {(const void *)context->addresses, (tensorCount() + 1) * sizeof(void *)}};
  CudaExecutable graph = kerfGraphFor(&context->graphs, context->calls, key,
                                      recordRun, &(Run){context, dimensions});
  CU(context->calls, cuGraphLaunch, graph, context->stream);
}

static void submit(kerf_context *context, const kerf_tensor *const *tensors,
                   int64_t *dimensions, const int64_t *sizes) {
  Calls *calls = context->calls;
  size_t count = tensorCount(), inputCount = kerfManifest.inputCount;
  void *addresses[count + 1];
  size_t bytes[count]; // 0 for the state and late outputs: `execute` has those.
  int isCapturing = 0;
  CU(calls, cuStreamIsCapturing, context->stream, &isCapturing);
  context->isCapturing = isCapturing != 0;
  if (isCapturing && kerfManifest.waitsForData)
    kerfDriverFail(
        calls, KERF_INVALID_ARGUMENT,
        "a model with random operators, or whose sizes or flow depend on data, "
        "cannot be captured");
  // The last run may be on another stream.
  if (context->isPending && !isCapturing)
    CU(calls, cuStreamWaitEvent, context->stream, context->done, 0);
  place(context, tensors, sizes, addresses, bytes);
  if (calls->status != KERF_OK)
    return;
  context->addresses = addresses;
  context->isCaptured |= isCapturing != 0;

  for (size_t i = 0; i < inputCount; ++i)
    kerfCopy(context, addresses[i], tensors[i]->data, bytes[i]);
  if (isCapturing || kerfManifest.waitsForData || context->header.observer ||
      context->header.kernelSeconds)
    execute(context, dimensions);
  else
    launchWhole(context, dimensions);
  for (size_t i = inputCount; i < count; ++i)
    kerfCopy(context, tensors[i]->data, addresses[i], bytes[i]);
  context->addresses = NULL;

  if (isCapturing)
    return;
  if (CU(calls, cuEventRecord, context->done, context->stream))
    context->isPending = true;
  else // The caller will take its tensors back, so nothing may still use them.
    CU_ANYWAY(calls, cuStreamSynchronize, context->stream);
}

kerf_status kerfEnqueue(kerf_context *context, void *stream,
                        const kerf_tensor *inputs, size_t inputCount,
                        kerf_tensor *outputs, size_t outputCount,
                        kerf_error *error) {
  int64_t dimensions[kerfManifest.allDimensionCount + 1],
      sizes[kerfSizeCount()];
  kerf_status status =
      kerfPrepare(&context->header, inputs, inputCount, outputs, outputCount,
                  dimensions, sizes, error);
  if (status != KERF_OK)
    return status;
  const kerf_tensor *tensors[inputCount + outputCount];
  for (size_t i = 0; i < inputCount + outputCount; ++i)
    tensors[i] = i < inputCount ? &inputs[i] : &outputs[i - inputCount];

  Calls calls;
  if (!kerfEnter(&calls, resourcesOf(context), error))
    return calls.status;
  context->calls = &calls;
  context->header.status = &calls.status;
  context->stream = stream;
  submit(context, tensors, dimensions, sizes);
  context->calls = NULL;
  context->header.status = NULL;
  context->isCapturing = false;
  return kerfLeave(&calls);
}

kerf_status kerfWait(kerf_context *context, kerf_error *error) {
  Calls calls;
  if (!kerfEnter(&calls, resourcesOf(context), error))
    return calls.status;
  if (context->isPending && CU(&calls, cuEventSynchronize, context->done))
    context->isPending = false;
  kerf_status status = kerfLeave(&calls);
  for (int64_t i = 0; i < resourcesOf(context)->program->faultCount; ++i) {
    DeviceFault fault = context->lanes.faults[i];
    context->lanes.faults[i] = (DeviceFault){0};
    if (status == KERF_OK && fault.extentPlusOne != 0)
      status =
          kerfReportFault(&(Fault){resourcesOf(context)->program->faultNodes[i],
                                   fault.index, fault.extentPlusOne - 1},
                          error);
  }
  return status;
}

kerf_status kerfRun(kerf_context *context, const kerf_tensor *inputs,
                    size_t inputCount, kerf_tensor *outputs, size_t outputCount,
                    kerf_error *error) {
  kerf_status status = kerfEnqueue(context, CUDA_THREAD_STREAM, inputs,
                                   inputCount, outputs, outputCount, error);
  // A bad index is the cause of any size that came out wrong after it.
  bool yields = status == KERF_OK || status == KERF_INVALID_ARGUMENT;
  kerf_status ending = kerfWait(context, yields ? error : NULL);
  return yields && ending != KERF_OK ? ending : status;
}
