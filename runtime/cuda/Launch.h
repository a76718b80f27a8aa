// Puts one kernel on a stream.

#pragma once

#include "runtime/cuda/Device.h"

/// What a kernel is given; see `DeviceKernel`.
typedef struct Arguments {
  void *const *buffers;
  int64_t bufferCount;
  void *scratch;
  DeviceFault *faults;
  int64_t *dimensions;
} Arguments;

/// Launches kernel `number` of the program, unless it has no tasks.
void kerfLaunchOn(CudaStream stream, Calls *calls, const Resources *resources,
                  int64_t number, int64_t taskCount, Arguments arguments);
