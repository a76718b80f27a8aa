// Times with events, on the device. A warm kernel is shorter than a launch, so
// many runs are captured into one graph, as the kernels of a model are.

#include "autotune/Timer.h"
#include "runtime/cuda/Driver.h"

#include <stdio.h>

/// Events resolve about half a microsecond.
static const double minGraphSeconds = 100e-6;
enum { MaxRunsPerGraph = 32 };

static Driver driver;
static CudaStream stream;
static CudaEvent before, after;
static CudaAddress ballast; // Writing it all empties the L2 cache.
static size_t ballastBytes;

static Calls newCalls(void) {
  return (Calls){&driver, &kerfRunnerError, KERF_OK};
}

static bool start(int32_t threads, kerf_options *options,
                  RunnerDevice *device) {
  Calls calls = newCalls();
  CudaContext context = NULL;
  int cacheBytes = 0;
  calls.status = kerfDriverOpen(&driver, 0, &kerfRunnerError);
  *device =
      (RunnerDevice){.threads = 1, .capability = (int32_t)driver.capability};
  snprintf(device->name, sizeof device->name, "%s", driver.name);
  CU(&calls, cuDevicePrimaryCtxRetain, &context, driver.device);
  CU(&calls, cuCtxPushCurrent, context);
  CU(&calls, cuStreamCreate, &stream, CudaStreamNonBlocking);
  CU(&calls, cuEventCreate, &before, 0);
  CU(&calls, cuEventCreate, &after, 0);
  CU(&calls, cuDeviceGetAttribute, &cacheBytes, CudaL2Bytes, driver.device);
  ballastBytes = 2 * (size_t)cacheBytes;
  return CU(&calls, cuMemAlloc, &ballast, ballastBytes);
}

/// The driver takes everything back when the process ends.
static void stop(void) {}

static void *allocate(size_t bytes) {
  Calls calls = newCalls();
  CudaAddress memory = NULL;
  return CU(&calls, cuMemAlloc, &memory, bytes + 1) ? memory : NULL;
}

static void release(void *memory) {
  Calls calls = newCalls();
  if (memory)
    CU(&calls, cuMemFree, memory);
}

static bool copy(void *to, const void *from, size_t bytes) {
  Calls calls = newCalls();
  CU(&calls, cuMemcpyAsync, to, from, bytes, stream);
  return CU(&calls, cuStreamSynchronize, stream);
}

static bool timeRuns(const Subject *subject, int runs, bool isCold,
                     double *seconds) {
  Calls calls = newCalls();
  CudaGraph recording = NULL;
  CudaExecutable graph = NULL;
  if (!CU(&calls, cuStreamBeginCapture, stream, CudaCaptureThreadLocal))
    return false;
  for (int run = 0; run < runs && calls.status == KERF_OK; ++run)
    calls.status = kerf_enqueue(subject->context, stream, subject->inputs,
                                subject->inputCount, subject->outputs,
                                subject->outputCount, &kerfRunnerError);
  CU_ANYWAY(&calls, cuStreamEndCapture, stream, &recording);
  CU(&calls, cuGraphInstantiateWithFlags, &graph, recording, 0);

  // The first launch uploads the graph. It, or the ballast, also keeps the
  // device busy while the timed launch is queued.
  float milliseconds = 0;
  CU(&calls, cuGraphLaunch, graph, stream);
  if (isCold)
    CU(&calls, cuMemsetD8Async, ballast, 0, ballastBytes, stream);
  CU(&calls, cuEventRecord, before, stream);
  CU(&calls, cuGraphLaunch, graph, stream);
  CU(&calls, cuEventRecord, after, stream);
  CU(&calls, cuEventSynchronize, after);
  CU(&calls, cuEventElapsedTime, &milliseconds, before, after);
  *seconds = milliseconds * 1e-3 / runs;
  if (graph)
    CU_ANYWAY(&calls, cuGraphExecDestroy, graph);
  if (recording)
    CU_ANYWAY(&calls, cuGraphDestroy, recording);
  return calls.status == KERF_OK;
}

static bool sample(const Subject *subject, bool isCold, double *seconds) {
  return timeRuns(subject, 1, isCold, seconds) &&
         (isCold || *seconds >= minGraphSeconds ||
          timeRuns(subject, MaxRunsPerGraph, false, seconds));
}

const Timer kerfCudaTimer = {start, stop, allocate, release, copy, sample};
