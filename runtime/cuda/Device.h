// What a model holds on its GPU.

#pragma once

#include "runtime/Model.h"
#include "runtime/cuda/Driver.h"
#include "runtime/cuda/Program.h"

typedef struct LoadedKernel {
  CudaModule module;
  CudaFunction function;
  /// Of a persistent kernel, those that the device holds at once.
  int64_t maxBlocks;
} LoadedKernel;

struct Resources {
  Driver driver;
  CudaContext context; // The device's primary one, which other libraries share.
  CudaAddress weights;
  const DeviceProgram *program;
  LoadedKernel *kernels;
};

/// Makes the model's context this thread's. Only if that succeeds, `kerfLeave`
/// must follow.
bool kerfEnter(Calls *calls, const Resources *resources, kerf_error *error);
/// Gives the thread its own context back, and returns how the calls went.
kerf_status kerfLeave(Calls *calls);

bool kerfAllocate(Calls *calls, CudaAddress *address, size_t bytes,
                  const char *purpose);
