// Runs the model on the GPU. A context has one block of device memory: the
// scratch, the arena, and a copy of each tensor that kernels cannot use where
// it is.

#include "runtime/cuda/Graphs.h"
#include "runtime/cuda/Launch.h"

#include <stdlib.h>
#include <string.h>

enum { TensorAlignment = 16, BlockAlignment = 256 };

struct kerf_context {
  ContextHeader header;
  Graphs graphs;
  CudaAddress memory;
  size_t capacity;
  DeviceFault *faults;
  /// `done` follows the latest run. The others surround a kernel that is timed.
  CudaEvent done, before, after;
  bool isPending;
  /// Whether a graph of the caller's has addresses in `memory`.
  bool isCaptured;

  // Of the run in progress.
  Calls *calls;
  CudaStream stream;
  int64_t *dimensions;
  void *const *addresses; // The tensors, the arena and the scratch.
};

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
  Calls calls;
  if (kerfEnter(&calls, model->resources, error)) {
    createEvent(&calls, &opened->done, CudaEventNoTiming);
    createEvent(&calls, &opened->before, 0);
    createEvent(&calls, &opened->after, 0);
    size_t bytes =
        resourcesOf(opened)->program->faultCount * sizeof(DeviceFault);
    void *faults = NULL;
    if (bytes > 0 && CU(&calls, cuMemHostAlloc, &faults, bytes, CudaHostMapped))
      opened->faults = memset(faults, 0, bytes);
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
  kerfGraphsClose(&context->graphs, &calls);
  CudaEvent events[] = {context->done, context->before, context->after};
  for (size_t i = 0; i < sizeof events / sizeof(CudaEvent); ++i)
    if (events[i])
      CU_ANYWAY(&calls, cuEventDestroy, events[i]);
  if (context->faults)
    CU_ANYWAY(&calls, cuMemFreeHost, context->faults);
  if (context->memory)
    CU_ANYWAY(&calls, cuMemFree, context->memory);
  if (isEntered)
    kerfLeave(&calls);
  free(context);
}

//===- Memory -------------------------------------------------------------===//

static bool isUsableInPlace(Calls *calls, const void *data) {
  // For memory that the driver does not know, it succeeds with a type of 0.
  int wanted[] = {CudaPointerMemoryType, CudaPointerDevice}, type = 0,
      device = -1;
  void *answers[] = {&type, &device};
  return (uintptr_t)data % TensorAlignment == 0 &&
         CU(calls, cuPointerGetAttributes, 2, wanted, answers, data) &&
         type == CudaDeviceMemory && device == calls->driver->ordinal;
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

static void reserve(kerf_context *context, size_t bytes, bool isCapturing) {
  Calls *calls = context->calls;
  if (bytes <= context->capacity)
    return;
  if (bytes > PTRDIFF_MAX)
    kerfDriverFail(calls, KERF_OUT_OF_MEMORY,
                   "inputs of these shapes are too large");
  if (isCapturing || context->isCaptured)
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
  if (CU(calls, cuMemsetD8Async, context->memory, 0, CounterBytes,
         context->stream))
    context->capacity = bytes;
}

/// Finds where kernels will have each of `tensors`, the arena and the scratch.
static void place(kerf_context *context, const kerf_tensor *const *tensors,
                  const int64_t *sizes, bool isCapturing, void **addresses,
                  size_t *bytes) {
  size_t count = tensorCount(), end = 0, offsets[count + 2];
  offsets[count + 1] = append(&end, sizes[ScratchBytesSlot] > CounterBytes ||
                                            sizes[ScratchBytesSlot] < 0
                                        ? sizes[ScratchBytesSlot]
                                        : CounterBytes);
  offsets[count] = append(&end, sizes[ArenaBytesSlot]);
  addresses[count] = addresses[count + 1] = NULL;
  for (size_t i = 0; i < count; ++i) {
    bytes[i] = kerfManifest.partOfTensor[i] < 0 ? kerfBytesOf(tensors[i]) : 0;
    addresses[i] =
        bytes[i] > 0 && isUsableInPlace(context->calls, tensors[i]->data)
            ? tensors[i]->data
            : NULL;
    offsets[i] = append(&end, addresses[i] ? 0 : bytes[i]);
  }
  reserve(context, end, isCapturing);
  for (size_t i = 0; i < count + 2 && context->calls->status == KERF_OK; ++i)
    if (!addresses[i])
      addresses[i] = context->memory + offsets[i];
}

void kerfCopy(kerf_context *context, void *to, const void *from,
              int64_t bytes) {
  if (to != from && bytes > 0)
    CU(context->calls, cuMemcpyAsync, to, from, bytes, context->stream);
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
  CU_ANYWAY(context->calls, cuStreamSynchronize, context->stream);
  CU_ANYWAY(context->calls, cuMemFree, memory);
}

void kerfDeviceFinish(kerf_context *context) {
  CU(context->calls, cuStreamSynchronize, context->stream);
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

//===- Launching ----------------------------------------------------------===//

void kerfLaunch(kerf_context *context, int64_t position, int64_t kernel,
                int64_t taskCount, void *const *buffers, int64_t bufferCount) {
  Calls *calls = context->calls;
  double *seconds = context->header.kernelSeconds;
  if (seconds)
    CU(calls, cuEventRecord, context->before, context->stream);
  const Resources *resources = resourcesOf(context);
  int64_t firstFault = resources->program->kernels[kernel].firstFault;
  kerfLaunchOn(
      context->stream, calls, resources, kernel, taskCount,
      (Arguments){buffers, bufferCount, context->addresses[tensorCount() + 1],
                  context->faults ? context->faults + firstFault : NULL,
                  context->dimensions});
  if (seconds) {
    float milliseconds = 0;
    CU(calls, cuEventRecord, context->after, context->stream);
    CU(calls, cuEventSynchronize, context->after);
    CU(calls, cuEventElapsedTime, &milliseconds, context->before,
       context->after);
    seconds[position] += milliseconds * 1e-3;
  }
}

static void launchAll(void *user, CudaStream stream) {
  kerf_context *context = user;
  CudaStream callers = context->stream;
  context->stream = stream;
  context->header.model->program->execute(
      context, context->addresses, context->dimensions,
      context->addresses[tensorCount()], resourcesOf(context)->weights);
  context->stream = callers;
}

//===- Running ------------------------------------------------------------===//

static void submit(kerf_context *context, const kerf_tensor *const *tensors,
                   const int64_t *sizes) {
  Calls *calls = context->calls;
  size_t count = tensorCount(), inputCount = kerfManifest.inputCount;
  void *addresses[count + 2];
  size_t bytes[count]; // 0 for the state and late outputs: `execute` has those.
  int isCapturing = 0;
  CU(calls, cuStreamIsCapturing, context->stream, &isCapturing);
  if (isCapturing && kerfManifest.waitsForData)
    kerfDriverFail(
        calls, KERF_INVALID_ARGUMENT,
        "a model with random operators, or whose sizes or flow depend on data, "
        "cannot be captured");
  if (context->isPending &&
      !isCapturing) // The last run may be on another stream.
    CU(calls, cuStreamWaitEvent, context->stream, context->done, 0);
  place(context, tensors, sizes, isCapturing, addresses, bytes);
  if (calls->status != KERF_OK)
    return;
  context->addresses = addresses;
  context->isCaptured |= isCapturing != 0;

  for (size_t i = 0; i < inputCount; ++i)
    kerfCopy(context, addresses[i], tensors[i]->data, bytes[i]);
  if (isCapturing || kerfManifest.waitsForData || context->header.observer ||
      context->header.kernelSeconds) {
    launchAll(context, context->stream);
  } else {
    GraphKey key = {context->dimensions, addresses, kerfManifest.dimensionCount,
                    count + 2};
    CudaExecutable graph =
        kerfGraphFor(&context->graphs, calls, key, launchAll, context);
    CU(calls, cuGraphLaunch, graph, context->stream);
  }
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
  context->dimensions = dimensions;
  submit(context, tensors, sizes);
  context->calls = NULL;
  context->header.status = NULL;
  context->dimensions = NULL;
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
    DeviceFault fault = context->faults[i];
    context->faults[i] = (DeviceFault){0};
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
