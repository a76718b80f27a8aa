// What `execute` calls to launch and to copy. See Commands.h.

#include "runtime/cuda/Context.h"

/// A graph of fewer commands saves nothing. A loop that never waits for data
/// may have any number.
enum { MinGraphCommands = 2, MaxStretchCommands = 4096 };

bool kerfIsOnDevice(Calls *calls, const void *data) {
  // For memory that the driver does not know, it succeeds with a type of 0.
  int wanted[] = {CudaPointerMemoryType, CudaPointerDevice}, type = 0,
      device = -1;
  void *answers[] = {&type, &device};
  return CU(calls, cuPointerGetAttributes, 2, wanted, answers, data) &&
         type == CudaDeviceMemory && device == calls->driver->ordinal;
}

static void record(void *user, CudaStream stream) {
  kerf_context *context = user;
  kerfIssueSideBySide(&context->lanes, context->calls, &context->commands,
                      stream);
}

/// To make a graph takes longer than to launch its kernels, and some stretches
/// never come again: each step of a cache that grows has other sizes.
static CudaExecutable graphOfStretch(kerf_context *context) {
  const Lanes *lanes = &context->lanes;
  uintptr_t memory[] = {(uintptr_t)lanes->scratch, lanes->scratchBytes};
  GraphKey key = {{context->commands.bytes, context->commands.open},
                  {memory, sizeof memory},
                  .waitsForRepeat = true};
  return kerfGraphFor(&context->graphs, context->calls, key, record, context);
}

void kerfEndStretch(kerf_context *context) {
  Commands *commands = &context->commands;
  CudaExecutable graph =
      !context->isCapturing && commands->count >= MinGraphCommands
          ? graphOfStretch(context)
          : NULL;
  if (context->isCapturing)
    record(context, context->stream);
  else if (graph)
    CU(context->calls, cuGraphLaunch, graph, context->stream);
  else
    kerfIssue(&context->lanes, context->calls, commands, context->stream);
  kerfClearCommands(commands);
}

static void add(kerf_context *context, Command command, void *const *buffers) {
  kerfAddCommand(&context->commands, context->calls, command, buffers,
                 context->dimensions);
  if (context->commands.count == MaxStretchCommands)
    kerfEndStretch(context);
}

void kerfTouch(kerf_context *context, const char *first, int64_t count,
               int64_t bytes, int64_t pitch, int64_t isWritten) {
  kerfAddRegion(&context->commands, context->calls,
                (Region){first, count, bytes, pitch, isWritten});
}

void kerfReserveScratch(kerf_context *context, int64_t bytes) {
  if ((size_t)bytes <= context->lanes.scratchBytes)
    return;
  // It is called for each form that the kernel may take, and the largest
  // counts.
  if ((size_t)bytes > context->largeScratch.bytes)
    context->nextScratch = kerfGrow(context, &context->lateScratch, bytes, 0);
  else if (!context->nextScratch)
    context->nextScratch = context->largeScratch.memory;
}

void kerfLaunch(kerf_context *context, int64_t position, int64_t kernel,
                int64_t taskCount, void *const *buffers, int64_t bufferCount) {
  Calls *calls = context->calls;
  double *seconds = context->header.kernelSeconds;
  if (seconds) {
    kerfEndStretch(context);
    CU(calls, cuEventRecord, context->before, context->stream);
  }
  if (context->nextScratch)
    kerfTouch(context, context->nextScratch, 1, 1, 1, /*isWritten=*/1);
  add(context,
      (Command){.kernel = kernel,
                .taskCount = taskCount,
                .bufferCount = bufferCount,
                .scratch = context->nextScratch},
      buffers);
  context->nextScratch = NULL;
  if (seconds) {
    float milliseconds = 0;
    kerfEndStretch(context);
    CU(calls, cuEventRecord, context->after, context->stream);
    CU(calls, cuEventSynchronize, context->after);
    CU(calls, cuEventElapsedTime, &milliseconds, context->before,
       context->after);
    seconds[position] += milliseconds * 1e-3;
  }
}

void kerfCopy(kerf_context *context, void *to, const void *from,
              int64_t bytes) {
  Calls *calls = context->calls;
  if (to == from || bytes <= 0)
    return;
  // The host's memory may be gone, or be read, before a later launch.
  if (!context->dimensions || !kerfIsOnDevice(calls, to) ||
      !kerfIsOnDevice(calls, from)) {
    kerfEndStretch(context);
    CU(calls, cuMemcpyAsync, to, from, bytes, context->stream);
    return;
  }
  kerfTouch(context, from, 1, bytes, bytes, /*isWritten=*/0);
  kerfTouch(context, to, 1, bytes, bytes, /*isWritten=*/1);
  add(context, (Command){.kernel = CopyCommand, .taskCount = 1}, NULL);
}

void kerfDeviceFinish(kerf_context *context) {
  kerfEndStretch(context);
  CU(context->calls, cuStreamSynchronize, context->stream);
}
