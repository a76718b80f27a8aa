// What a program's `kernels` are in a library for CUDA.

#pragma once

#include <stdint.h>

/// With these, a kernel's blocks count their arrivals. They are int32, and 0
/// between kernels.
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

enum { MaxViews = 3, MaxViewRank = 5 };

typedef struct ViewAxis {
  int64_t extent, stride; // The latter in bytes.
  int64_t box;            // How much of it one copy takes.
  /// Of a conv's windows: from one to the next, and where the first and the
  /// last may start, counted from the first element and from the last.
  int64_t step, lower, upper;
} ViewAxis;

/// Part of a kernel's input, as sm_90a's copy engine reads it.
typedef struct TensorView {
  int64_t input, offset; // The latter in bytes.
  int64_t rank;
  /// If it is of a conv's windows, how many of them one copy takes; else 0.
  int64_t pixels;
  ViewAxis axes[MaxViewRank]; // From the innermost.
} TensorView;

/// Its parameters are the addresses of its inputs, its results, the scratch
/// memory, the counters and its first fault; its phase and the model's
/// dimensions, as int64; and a tensor map for each view. All addresses are
/// multiples of 16.
typedef struct DeviceKernel {
  const char *name;
  int64_t threads, sharedBytes, firstFault, clusterBlocks;
  /// How often it is launched. Its scratch lasts from one phase to the next.
  int64_t phases;
  /// Whether fewer blocks than tasks will do, as each goes on to others.
  int64_t isPersistent;
  int64_t viewCount;
  /// Null if it has none.
  void (*describeViews)(const int64_t *dimensions, TensorView *views);
  const DeviceImage *cubin;
  const DeviceImage *ptx; // Only the oldest program has any.
} DeviceKernel;

typedef struct DeviceProgram {
  int64_t kernelCount;
  int64_t architecture; // 86 is sm_86.
  /// Whether it runs on no later architecture, even from PTX.
  int64_t isSpecific;
  /// Whether each kernel may start before the one before it has ended, as it
  /// waits for that itself.
  int64_t startsEarly;
  int64_t faultCount;
  const DeviceKernel *kernels;
  const char *const *faultNodes;
} DeviceProgram;
