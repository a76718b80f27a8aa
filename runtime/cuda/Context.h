// A context on a GPU. Context.c opens and runs it, and Stretches.c gathers what
// `execute` asks for.

#pragma once

#include "runtime/cuda/Graphs.h"
#include "runtime/cuda/Lanes.h"

struct kerf_context {
  ContextHeader header;
  Graphs graphs;
  Lanes lanes;
  CudaAddress memory;
  size_t capacity;
  /// For a kernel that needs more scratch than a lane has. The first is part of
  /// `memory`. The second is for sizes that depend on data.
  Slot largeScratch, lateScratch;
  /// `done` follows the latest run. The others surround a kernel that is timed.
  CudaEvent done, before, after;
  bool isPending;
  /// Whether a graph of the caller's has addresses in `memory`.
  bool isCaptured;

  // Of the run in progress.
  Calls *calls;
  CudaStream stream;
  bool isCapturing;    // That stream.
  int64_t *dimensions; // Null outside of `execute`.
  Commands commands;
  char *nextScratch;      // Of the next launch, unless a lane's will do.
  void *const *addresses; // The tensors, and then the arena.
};

/// Whether `data` is in the memory of the context's own GPU.
bool kerfIsOnDevice(Calls *calls, const void *data);
/// Puts the commands that have gathered on the context's stream.
void kerfEndStretch(kerf_context *context);
