// What kerf-runner does differently for each kind of device. A function that
// fails returns false or null, and says why in `kerfRunnerError`.

#pragma once

#include "runner/Protocol.h"
#include "runtime/Loader.h"

#include <stdbool.h>

/// Seconds on a steady clock.
double kerfNow(void);

extern kerf_error kerfRunnerError;

/// A loaded candidate, and the tensors that it runs on.
typedef struct Subject {
  const LoadedLibrary *library;
  kerf_context *context;
  const kerf_tensor *inputs;
  kerf_tensor *outputs;
  size_t inputCount, outputCount;
} Subject;

typedef struct Timer {
  /// Sets the options to open libraries with, and describes the device.
  bool (*start)(int32_t threads, kerf_options *options, RunnerDevice *device);
  void (*stop)(void);
  /// Memory where a model's arena would be.
  void *(*allocate)(size_t bytes);
  void (*release)(void *memory);
  /// Between such memory and the host's, either way.
  bool (*copy)(void *to, const void *from, size_t bytes);
  /// Finds the time of one run.
  bool (*sample)(const Subject *subject, enum RunnerSampling sampling,
                 double *seconds);
} Timer;

extern const Timer kerfCpuTimer, kerfCudaTimer;
