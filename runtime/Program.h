// The contract between generated code and the runtime that is linked with it.
// Both come from one build of Kerf, so it may change freely.

#pragma once

#include "runtime/kerf.h"

/// The section that holds a library's description, as JSON.
#define KERF_DESCRIPTION_SECTION ".kerf"

/// Starts each thread's scratch memory. A kernel that meets a bad index notes
/// it here and goes on with a good one.
typedef struct Fault {
  const char *place; // Null if there was none.
  int64_t index, extent;
} Fault;
enum { ScratchHeaderBytes = 64 };

/// Computes one of a kernel's independent tasks. `buffers` are its inputs and
/// then its result.
typedef void Kernel(void *const *buffers, const int64_t *dimensions,
                    void *scratch, int64_t task);

typedef struct Dimension {
  const char *name;
  int64_t min, max;
} Dimension;

/// What `measure` writes, followed by the extents of all outputs.
enum { ArenaBytesSlot, ScratchBytesSlot, FirstExtentSlot };

typedef struct Program {
  int64_t inputCount, outputCount, dimensionCount;
  const kerf_tensor_info *inputs, *outputs;
  const Dimension *dimensions;
  const char *const *cpuFeatures; // Ends with null.
  const char *weights;
  int64_t weightBytes;
  /// The distinct kernels: an array of `Kernel *`, or a `DeviceProgram`.
  const void *kernels;
  /// Returns the message of a requirement that fails, or else null.
  const char *(*measure)(const int64_t *dimensions, int64_t *sizes);
  /// `tensors` are the inputs and then the outputs.
  void (*execute)(kerf_context *context, void *const *tensors,
                  const int64_t *dimensions, void *arena, const void *weights);
} Program;

extern const Program kerfProgram;

/// Called by `execute` for each kernel.
void kerfLaunch(kerf_context *context, int64_t kernel, int64_t taskCount,
                void *const *buffers, int64_t bufferCount, int64_t resultBytes);
