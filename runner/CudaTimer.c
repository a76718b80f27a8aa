// Times with events, on the device. They resolve about half a microsecond, and
// a kernel may be shorter than its launch. So each time is that of many runs.

#include "runner/Timer.h"
#include "runtime/cuda/Driver.h"

#include <stdio.h>

/// What a sample must last for the events to resolve the tuner's margins: 1%
/// for a kernel, and 0.3% for a model.
static const double minKernelSeconds = 100e-6, minModelSeconds = 1e-3;
enum { MaxKernelRuns = 32, MaxModelRuns = 256 };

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

static void enqueue(Calls *calls, const Subject *subject, int runs) {
  for (int run = 0; run < runs && calls->status == KERF_OK; ++run)
    calls->status = kerf_enqueue(subject->context, stream, subject->inputs,
                                 subject->inputCount, subject->outputs,
                                 subject->outputCount, &kerfRunnerError);
}

/// The seconds from `before` until all that is queued has ended.
static double secondsSinceBefore(Calls *calls) {
  float milliseconds = 0;
  CU(calls, cuEventRecord, after, stream);
  CU(calls, cuEventSynchronize, after);
  CU(calls, cuEventElapsedTime, &milliseconds, before, after);
  return milliseconds * 1e-3;
}

/// Captures the runs of a kernel into one graph, as the kernels of a model are.
static double timeKernel(Calls *calls, const Subject *subject, int runs,
                         bool isCold) {
  CudaGraph recording = NULL;
  CudaExecutable graph = NULL;
  if (!CU(calls, cuStreamBeginCapture, stream, CudaCaptureThreadLocal))
    return 0;
  enqueue(calls, subject, isCold ? 1 : runs);
  CU_ANYWAY(calls, cuStreamEndCapture, stream, &recording);
  CU(calls, cuGraphInstantiateWithFlags, &graph, recording, 0);

  // The first launch uploads the graph. It, or the ballast, also keeps the
  // device busy while the timed launch is queued.
  CU(calls, cuGraphLaunch, graph, stream);
  double seconds = 0;
  // The ballast must come between cold runs, so each of those is timed apart.
  for (int launch = 0; launch < (isCold ? runs : 1); ++launch) {
    if (isCold)
      CU(calls, cuMemsetD8Async, ballast, 0, ballastBytes, stream);
    CU(calls, cuEventRecord, before, stream);
    CU(calls, cuGraphLaunch, graph, stream);
    seconds += secondsSinceBefore(calls);
  }
  if (graph)
    CU_ANYWAY(calls, cuGraphExecDestroy, graph);
  if (recording)
    CU_ANYWAY(calls, cuGraphDestroy, recording);
  return seconds / runs;
}

/// A model launches its own graph, or else waits for data, and then no graph of
/// ours could capture it. One more run goes first, to keep the device busy.
static double timeModel(Calls *calls, const Subject *subject, int runs) {
  enqueue(calls, subject, 1);
  CU(calls, cuEventRecord, before, stream);
  enqueue(calls, subject, runs);
  return secondsSinceBefore(calls) / runs;
}

static double timeRuns(Calls *calls, const Subject *subject,
                       enum RunnerSampling sampling, int runs) {
  return sampling == RunnerWhole
             ? timeModel(calls, subject, runs)
             : timeKernel(calls, subject, runs, sampling == RunnerCold);
}

static bool sample(const Subject *subject, enum RunnerSampling sampling,
                   double *seconds) {
  Calls calls = newCalls();
  bool isModel = sampling == RunnerWhole;
  double wanted = isModel ? minModelSeconds : minKernelSeconds;
  int most = isModel ? MaxModelRuns : MaxKernelRuns;
  *seconds = timeRuns(&calls, subject, sampling, 1);
  if (*seconds < wanted) {
    // A warm kernel's first time is mostly its launch, and says too little.
    bool takesMost = sampling == RunnerWarm || *seconds * most < wanted;
    *seconds = timeRuns(&calls, subject, sampling,
                        takesMost ? most : (int)(wanted / *seconds) + 1);
  }
  return calls.status == KERF_OK;
}

const Timer kerfCudaTimer = {start, stop, allocate, release, copy, sample};
