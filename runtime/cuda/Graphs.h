// The CUDA graphs of one context: one for each shape that it has seen lately.

#pragma once

#include "runtime/cuda/Driver.h"

/// Beyond this many, the graph that was used longest ago makes way.
enum { MaxGraphs = 256 };

typedef struct Graphs {
  CudaStream recorder;
  struct Graph *latest[MaxGraphs]; // The most recent first; then nulls.
} Graphs;

/// All that the launches of a run depend on. The counts never change.
typedef struct GraphKey {
  const int64_t *dimensions;
  void *const *addresses;
  size_t dimensionCount, addressCount;
} GraphKey;

/// The graph of what `launch` puts on the stream that it is given. That is
/// called only if the key is new. Null after a failure.
CudaExecutable kerfGraphFor(Graphs *graphs, Calls *calls, GraphKey key,
                            void (*launch)(void *user, CudaStream), void *user);
void kerfGraphsClose(Graphs *graphs, Calls *calls);
