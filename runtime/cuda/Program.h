// What a program's `kernels` are in a library for CUDA.

#pragma once

#include <stdint.h>

/// A kernel's scratch memory starts with these, as int32. They are 0 between
/// kernels.
enum { MaxCounters = 4096, CounterBytes = 4 * MaxCounters };

/// One for each gather, in host memory that the device can write.
typedef struct DeviceFault {
  int64_t index;
  int64_t extentPlusOne; // 0 if there was none.
} DeviceFault;

/// A cubin, or PTX. Its bytes follow it, and then a zero.
typedef struct DeviceImage {
  /// What it was compiled from, less the prelude. The simulator runs this.
  const char *source;
  int64_t size;
} DeviceImage;

/// Its parameters are the addresses of its inputs, its results, the scratch
/// memory and its first fault, and then the model's dimensions as int64. All
/// addresses are multiples of 16.
typedef struct DeviceKernel {
  const char *name;
  int64_t threads, sharedBytes, firstFault;
  const DeviceImage *cubin;
  const DeviceImage *ptx; // Only the oldest program has any.
} DeviceKernel;

typedef struct DeviceProgram {
  int64_t kernelCount;
  int64_t architecture; // 86 is sm_86.
  int64_t faultCount;
  const DeviceKernel *kernels;
  const char *const *faultNodes;
} DeviceProgram;
