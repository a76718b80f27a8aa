#include "runtime/cuda/Graphs.h"

#include <stdlib.h>
#include <string.h>

typedef struct Graph {
  CudaExecutable executable; // Null if it could not be made.
  int64_t key[];             // The dimensions, and then the addresses.
} Graph;

static void discard(Graph *graph, Calls *calls) {
  if (graph && graph->executable) {
    CU_ANYWAY(calls, cuGraphExecDestroy, graph->executable);
    graph->executable = NULL;
  }
}

/// Moves the graph for the key's dimensions to the front. It may be a blank
/// one.
static Graph *promote(Graphs *graphs, Calls *calls, GraphKey key) {
  size_t bytes = key.dimensionCount * sizeof(int64_t), found = 0;
  while (found < MaxGraphs - 1 && graphs->latest[found] &&
         memcmp(graphs->latest[found]->key, key.dimensions, bytes) != 0)
    ++found;
  Graph *graph = graphs->latest[found];
  if (!graph)
    graph =
        calloc(1, sizeof *graph + bytes + key.addressCount * sizeof(void *));
  if (!graph) {
    kerfDriverFail(calls, KERF_OUT_OF_MEMORY, "no memory for a graph");
    return NULL;
  }
  if (memcmp(graph->key, key.dimensions, bytes) != 0)
    discard(graph, calls);
  memcpy(graph->key, key.dimensions, bytes);
  for (; found > 0; --found)
    graphs->latest[found] = graphs->latest[found - 1];
  return graphs->latest[0] = graph;
}

/// Updating is much cheaper than instantiating, and leaves earlier launches be.
static void adopt(Graph *graph, Calls *calls, CudaGraph recording) {
  if (graph->executable && calls->status == KERF_OK) {
    CudaUpdateResult details;
    int result = calls->driver->cuGraphExecUpdate(graph->executable, recording,
                                                  &details);
    if (result != CudaUpdateFailure &&
        kerfDriverCheck(calls, "cuGraphExecUpdate", result))
      return;
  }
  discard(graph, calls);
  if (!CU(calls, cuGraphInstantiateWithFlags, &graph->executable, recording, 0))
    graph->executable = NULL;
}

CudaExecutable kerfGraphFor(Graphs *graphs, Calls *calls, GraphKey key,
                            void (*launch)(void *, CudaStream), void *user) {
  Graph *graph = calls->status == KERF_OK ? promote(graphs, calls, key) : NULL;
  if (!graph)
    return NULL;
  void *addresses = graph->key + key.dimensionCount;
  size_t bytes = key.addressCount * sizeof(void *);
  if (graph->executable &&
      memcmp(addresses, (const void *)key.addresses, bytes) == 0)
    return graph->executable;

  // The caller's stream may be one that cannot be captured. Ours is
  // non-blocking, so that other threads can go on using the default stream
  // meanwhile.
  if (!graphs->recorder &&
      !CU(calls, cuStreamCreate, &graphs->recorder, CudaStreamNonBlocking))
    graphs->recorder = NULL;
  CudaGraph recording = NULL;
  if (CU(calls, cuStreamBeginCapture, graphs->recorder,
         CudaCaptureThreadLocal)) {
    launch(user, graphs->recorder);
    if (!CU_ANYWAY(calls, cuStreamEndCapture, graphs->recorder, &recording))
      recording = NULL;
  }
  adopt(graph, calls, recording);
  memcpy(addresses, (const void *)key.addresses, bytes);
  if (recording)
    CU_ANYWAY(calls, cuGraphDestroy, recording);
  return graph->executable;
}

void kerfGraphsClose(Graphs *graphs, Calls *calls) {
  for (size_t i = 0; i < MaxGraphs; ++i) {
    discard(graphs->latest[i], calls);
    free(graphs->latest[i]);
  }
  if (graphs->recorder)
    CU_ANYWAY(calls, cuStreamDestroy, graphs->recorder);
}
