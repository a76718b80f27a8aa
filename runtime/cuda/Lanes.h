// Puts a stretch of commands on the GPU. For a graph, it deals them out to a
// few streams, or lanes, so that branches of the model run side by side.

#pragma once

#include "runtime/cuda/Commands.h"

enum { LaneCount = 4 };

typedef struct Lanes {
  const Resources *resources;
  DeviceFault *faults;
  /// Each lane has `CounterBytes` of the first, and `scratchBytes` of the
  /// second.
  char *counters, *scratch;
  size_t scratchBytes;
  /// All but the first, which is the caller's. They are made as needed.
  CudaStream streams[LaneCount];
} Lanes;

/// One after another.
void kerfIssue(const Lanes *lanes, Calls *calls, const Commands *commands,
               CudaStream stream);
/// `stream` is being captured. All lanes have joined it again in the end.
void kerfIssueSideBySide(Lanes *lanes, Calls *calls, const Commands *commands,
                         CudaStream stream);
void kerfLanesClose(Lanes *lanes, Calls *calls);
