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

static const DeviceProgram *devicePartOf(const ProgramTable *program) {
  return program->kernels;
}

/// A cubin runs on later devices of its major version.
static bool hasCubinFor(const DeviceProgram *program, int capability) {
  if (program->isSpecific)
    return program->architecture == capability;
  return program->architecture <= capability &&
         program->architecture / 10 == capability / 10;
}

/// The newest whose cubins run, or else the oldest, whose PTX runs on any later
/// device.
static const ProgramTable *programFor(int capability) {
  int64_t number = kerfManifest.programCount - 1;
  while (number > 0 &&
         !hasCubinFor(devicePartOf(kerfManifest.programs[number]), capability))
    --number;
  return kerfManifest.programs[number];
}

/// False only if the driver refuses a cubin, so that PTX is worth a try. Any
/// other failure is left in `calls`.
static bool loadFunction(Calls *calls, const DeviceKernel *kernel,
                         bool takesPtx, LoadedKernel *loaded) {
  if (calls->status != KERF_OK)
    return true;
  const char *call = "cuModuleLoadData";
  int result = calls->driver->cuModuleLoadData(
      &loaded->module, (takesPtx ? kernel->ptx : kernel->cubin) + 1);
  if (result != 0) {
    loaded->module = NULL;
  } else { // A driver that loads lazily reads the image only now.
    call = "cuModuleGetFunction";
    result = calls->driver->cuModuleGetFunction(&loaded->function,
                                                loaded->module, kernel->name);
  }
  if (!takesPtx && (result == CudaInvalidImage || result == CudaNoBinary ||
                    result == CudaInvalidSource))
    return false;
  kerfDriverCheck(calls, call, result);
  return true;
}

static void unloadKernels(Calls *calls, Resources *resources) {
  for (int64_t i = 0; resources->kernels && i < resources->program->kernelCount;
       ++i)
    if (resources->kernels[i].module)
      CU_ANYWAY(calls, cuModuleUnload, resources->kernels[i].module);
  free(resources->kernels);
  resources->kernels = NULL;
}

/// Loads `program`, in place of any other. False as for `loadFunction`.
static bool loadKernels(Calls *calls, kerf_model *model,
                        const ProgramTable *program, bool takesPtx) {
  const Driver *driver = calls->driver;
  Resources *resources = model->resources;
  unloadKernels(calls, resources);
  model->program = program;
  resources->program = devicePartOf(program);
  resources->kernels =
      calloc(resources->program->kernelCount + 1, sizeof(LoadedKernel));
  if (!resources->kernels) {
    kerfDriverFail(calls, KERF_OUT_OF_MEMORY, "no memory for the model");
    return true;
  }
  int sharedBytes = 0, multiprocessors = 0;
  CU(calls, cuDeviceGetAttribute, &multiprocessors, CudaMultiprocessors,
     driver->device);
  CU(calls, cuDeviceGetAttribute, &sharedBytes, CudaMaxSharedBytes,
     driver->device);
  for (int64_t i = 0; i < resources->program->kernelCount; ++i) {
    const DeviceKernel *kernel = &resources->program->kernels[i];
    LoadedKernel *loaded = &resources->kernels[i];
    if (kernel->sharedBytes > sharedBytes)
      kerfDriverFail(
          calls, KERF_UNSUPPORTED_DEVICE,
          "a kernel needs %" PRId64 " bytes of shared memory, but %s has %d; "
          "compile the library for sm_%d",
          kernel->sharedBytes, driver->name, sharedBytes, driver->capability);
    if (!loadFunction(calls, kernel, takesPtx, loaded))
      return false;
    CU(calls, cuFuncSetAttribute, loaded->function, CudaFunctionSharedBytes,
       (int)kernel->sharedBytes);
    int resident = 0;
    if (kernel->isPersistent)
      CU(calls, cuOccupancyMaxActiveBlocksPerMultiprocessor, &resident,
         loaded->function, (int)kernel->threads, kernel->sharedBytes);
    loaded->maxBlocks =
        resident > 0 ? (int64_t)resident * multiprocessors : INT32_MAX;
  }
  return true;
}

static void uploadWeights(Calls *calls, Resources *resources) {
  if (kerfManifest.weightBytes == 0)
    return;
  kerfAllocate(calls, &resources->weights, kerfManifest.weightBytes, "weights");
  if (CU(calls, cuMemcpyAsync, resources->weights, kerfManifest.weights,
         kerfManifest.weightBytes, CUDA_THREAD_STREAM))
    CU(calls, cuStreamSynchronize, CUDA_THREAD_STREAM);
}

kerf_status kerfResourcesOpen(kerf_model *model, kerf_error *error) {
  Resources *resources = calloc(1, sizeof *resources);
  model->resources = resources;
  model->options.threads = 1;
  if (!resources)
    return kerfFail(error, KERF_OUT_OF_MEMORY, "no memory for the model");
  Driver *driver = &resources->driver;
  Calls calls = {driver, error,
                 kerfDriverOpen(driver, model->options.device, error)};
  model->program = programFor(driver->capability);
  const DeviceProgram *program = devicePartOf(model->program);
  if (program->isSpecific && !hasCubinFor(program, driver->capability))
    kerfDriverFail(&calls, KERF_UNSUPPORTED_DEVICE,
                   "the library is for %s, which runs on sm_%" PRId64
                   " alone, but %s is sm_%d; add that to --arch",
                   model->program->architecture, program->architecture,
                   driver->name, driver->capability);
  if (driver->capability < program->architecture)
    kerfDriverFail(&calls, KERF_UNSUPPORTED_DEVICE,
                   "the library needs sm_%" PRId64
                   " or later, but %s is sm_%d; "
                   "Kerf compiles for sm_80 and later, as --arch says",
                   program->architecture, driver->name, driver->capability);
  if (!CU(&calls, cuDevicePrimaryCtxRetain, &resources->context,
          driver->device)) {
    resources->context = NULL;
    return calls.status;
  }
  if (!kerfEnter(&calls, resources, error))
    return calls.status;
  if (!hasCubinFor(program, driver->capability) ||
      !loadKernels(&calls, model, model->program, /*takesPtx=*/false))
    loadKernels(&calls, model, kerfManifest.programs[0], /*takesPtx=*/true);
  uploadWeights(&calls, resources);
  return kerfLeave(&calls);
}

void kerfResourcesClose(Resources *resources) {
  // Closing has no one to report to, and releases whatever it still can.
  Calls calls;
  if (resources && resources->context) {
    if (kerfEnter(&calls, resources, NULL)) {
      unloadKernels(&calls, resources);
      if (resources->weights)
        CU_ANYWAY(&calls, cuMemFree, resources->weights);
      kerfLeave(&calls);
    }
    CU_ANYWAY(&calls, cuDevicePrimaryCtxRelease, resources->driver.device);
  }
  if (resources)
    free(resources->kernels);
  free(resources);
}
