// The CUDA graphs of one context: one for each shape, or each stretch, that it
// has seen lately.

#pragma once

#include "runtime/cuda/Driver.h"

/// Beyond this many, the graph that was used longest ago makes way.
enum { MaxGraphs = 256 };

typedef struct Graphs {
  CudaStream recorder;
  struct Graph *latest[MaxGraphs]; // The most recent first; then nulls.
} Graphs;

typedef struct Bytes {
  const void *data;
  size_t size;
} Bytes;

/// All that some launches depend on.
typedef struct GraphKey {
  /// Each `identity` has a graph, which is updated when its `details` change.
  Bytes identity, details;
  /// Whether it gets one only once it has come twice.
  bool waitsForRepeat;
} GraphKey;

/// The graph of what `launch` puts on the stream that it is given. That is
/// called only if the key is new. Null while it waits, and after a failure.
CudaExecutable kerfGraphFor(Graphs *graphs, Calls *calls, GraphKey key,
                            void (*launch)(void *user, CudaStream), void *user);
void kerfGraphsClose(Graphs *graphs, Calls *calls);
