// Runs a chain of kernels band by band. ir/Chain.h says what a chain is.

#pragma once

#include "runtime/Program.h"

/// One launch of a chain, which all of its tasks share.
typedef struct ChainRun {
  const ChainCall *call;
  Kernel *const *kernels;
  size_t scratchBytes; // Of each thread. The chain's part comes last.
  int64_t isTimed;
} ChainRun;

int64_t kerfChainTasks(const ChainCall *call);
/// Must come first, for each thread's scratch.
void kerfChainBegin(const ChainRun *run, void *scratch);
/// A task, which is one band of the last link. It is a `Kernel` whose `buffers`
/// are a `ChainRun`.
Kernel kerfChainTask;
/// The time that a thread has spent on that link, if the run is timed.
double kerfChainSeconds(const ChainRun *run, void *scratch, int64_t link);

/// By a monotonic clock.
double kerfSeconds(void);
