// Loads a model's kernels and weights onto the GPU, once.

#include "runtime/cuda/Device.h"

#include <inttypes.h>
#include <stdlib.h>

bool kerfEnter(Calls *calls, const Resources *resources, kerf_error *error) {
  *calls = (Calls){&resources->driver, error, KERF_OK};
  return CU(calls, cuCtxPushCurrent, resources->context);
}

kerf_status kerfLeave(Calls *calls) {
  CudaContext ours = NULL;
  CU_ANYWAY(calls, cuCtxPopCurrent, &ours);
  return calls->status;
}

bool kerfAllocate(Calls *calls, CudaAddress *address, size_t bytes,
                  const char *purpose) {
  if (calls->status != KERF_OK)
    return false;
  int result = calls->driver->cuMemAlloc(address, bytes);
  if (result != 0)
    *address = NULL;
  if (result == CudaOutOfMemory)
    return kerfDriverFail(
        calls, KERF_OUT_OF_MEMORY,
        "%s is out of memory: cannot allocate %zu bytes of %s",
        calls->driver->name, bytes, purpose);
  return kerfDriverCheck(calls, "cuMemAlloc", result);
}

/// A cubin runs on later devices of its major version; PTX runs on any later
/// one.
static const DeviceImage *imageFor(const DeviceKernel *kernel, int capability) {
  const DeviceProgram *program = deviceProgram();
  for (int64_t i = program->architectureCount - 1; i >= 0; --i) {
    int64_t architecture = program->architectures[i];
    if (architecture <= capability && architecture / 10 == capability / 10)
      return kernel->cubins[i];
  }
  return kernel->ptx;
}

static void loadKernels(Calls *calls, Resources *resources) {
  const Driver *driver = calls->driver;
  int sharedBytes = 0;
  CU(calls, cuDeviceGetAttribute, &sharedBytes, CudaMaxSharedBytes,
     driver->device);
  for (int64_t i = 0; i < deviceProgram()->kernelCount; ++i) {
    const DeviceKernel *kernel = &deviceProgram()->kernels[i];
    LoadedKernel *loaded = &resources->kernels[i];
    if (kernel->sharedBytes > sharedBytes)
      kerfDriverFail(
          calls, KERF_UNSUPPORTED_DEVICE,
          "a kernel needs %" PRId64 " bytes of shared memory, but %s has %d; "
          "compile the library for sm_%d",
          kernel->sharedBytes, driver->name, sharedBytes, driver->capability);
    if (!CU(calls, cuModuleLoadData, &loaded->module,
            imageFor(kernel, driver->capability) + 1))
      loaded->module = NULL;
    CU(calls, cuModuleGetFunction, &loaded->function, loaded->module,
       kernel->name);
    CU(calls, cuFuncSetAttribute, loaded->function, CudaFunctionSharedBytes,
       (int)kernel->sharedBytes);
  }
}

static void uploadWeights(Calls *calls, Resources *resources) {
  if (kerfProgram.weightBytes == 0)
    return;
  kerfAllocate(calls, &resources->weights, kerfProgram.weightBytes, "weights");
  if (CU(calls, cuMemcpyAsync, resources->weights, kerfProgram.weights,
         kerfProgram.weightBytes, CUDA_THREAD_STREAM))
    CU(calls, cuStreamSynchronize, CUDA_THREAD_STREAM);
}

kerf_status kerfResourcesOpen(kerf_model *model, kerf_error *error) {
  const DeviceProgram *program = deviceProgram();
  Resources *resources = calloc(
      1, sizeof *resources + program->kernelCount * sizeof(LoadedKernel));
  model->resources = resources;
  model->options.threads = 1;
  if (!resources)
    return kerfFail(error, KERF_OUT_OF_MEMORY, "no memory for the model");
  Driver *driver = &resources->driver;
  Calls calls = {driver, error,
                 kerfDriverOpen(driver, model->options.device, error)};
  if (driver->capability < program->architectures[0])
    kerfDriverFail(&calls, KERF_UNSUPPORTED_DEVICE,
                   "the library needs sm_%" PRId64
                   " or later, but %s is sm_%d; "
                   "Kerf compiles for sm_80 and later, as --arch says",
                   program->architectures[0], driver->name, driver->capability);
  if (!CU(&calls, cuDevicePrimaryCtxRetain, &resources->context,
          driver->device)) {
    resources->context = NULL;
    return calls.status;
  }
  if (!kerfEnter(&calls, resources, error))
    return calls.status;
  loadKernels(&calls, resources);
  uploadWeights(&calls, resources);
  return kerfLeave(&calls);
}

void kerfResourcesClose(Resources *resources) {
  // Closing has no one to report to, and releases whatever it still can.
  Calls calls;
  if (resources && resources->context) {
    if (kerfEnter(&calls, resources, NULL)) {
      for (int64_t i = 0; i < deviceProgram()->kernelCount; ++i)
        if (resources->kernels[i].module)
          CU_ANYWAY(&calls, cuModuleUnload, resources->kernels[i].module);
      if (resources->weights)
        CU_ANYWAY(&calls, cuMemFree, resources->weights);
      kerfLeave(&calls);
    }
    CU_ANYWAY(&calls, cuDevicePrimaryCtxRelease, resources->driver.device);
  }
  free(resources);
}
