#include "runtime/cuda/Graphs.h"

#include <stdlib.h>
#include <string.h>

typedef struct Graph {
  CudaExecutable executable; // Null if it could not be made.
  size_t identityBytes;
  char key[]; // The identity, and then the details.
} Graph;

static void discard(Graph *graph, Calls *calls) {
  if (graph && graph->executable) {
    CU_ANYWAY(calls, cuGraphExecDestroy, graph->executable);
    graph->executable = NULL;
  }
}

static bool hasIdentity(const Graph *graph, Bytes identity) {
  return graph && graph->identityBytes == identity.size &&
         memcmp(graph->key, identity.data, identity.size) == 0;
}

/// Moves the graph for the key's identity to the front. If that `isNew`, it is
/// a blank one.
static Graph *promote(Graphs *graphs, Calls *calls, GraphKey key, bool *isNew) {
  size_t found = 0;
  while (found < MaxGraphs - 1 && graphs->latest[found] &&
         !hasIdentity(graphs->latest[found], key.identity))
    ++found;
  Graph *graph = graphs->latest[found];
  *isNew = !hasIdentity(graph, key.identity);
  if (*isNew) {
    graph = calloc(1, sizeof *graph + key.identity.size + key.details.size);
    if (!graph) {
      kerfDriverFail(calls, KERF_OUT_OF_MEMORY, "no memory for a graph");
      return NULL;
    }
    graph->identityBytes = key.identity.size;
    memcpy(graph->key, key.identity.data, key.identity.size);
    discard(graphs->latest[found], calls);
    free(graphs->latest[found]);
  }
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
  bool isNew = false;
  Graph *graph =
      calls->status == KERF_OK ? promote(graphs, calls, key, &isNew) : NULL;
  if (!graph || (isNew && key.waitsForRepeat))
    return NULL;
  char *details = graph->key + key.identity.size;
  if (graph->executable &&
      memcmp(details, key.details.data, key.details.size) == 0)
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
  memcpy(details, key.details.data, key.details.size);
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
