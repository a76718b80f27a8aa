// Puts one kernel on a stream.

#pragma once

#include "runtime/cuda/Device.h"

/// What a kernel is given; see `DeviceKernel`.
typedef struct Arguments {
  void *const *buffers;
  int64_t bufferCount;
  void *scratch, *counters;
  DeviceFault *faults;
  const int64_t *dimensions;
  /// Whether it may start while the kernel before it runs, if it can.
  bool mayStartEarly;
} Arguments;

/// Launches kernel `number` of the program, once for each of its phases.
void kerfLaunchOn(CudaStream stream, Calls *calls, const Resources *resources,
                  int64_t number, int64_t taskCount, Arguments arguments);
