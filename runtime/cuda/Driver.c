#include "runtime/cuda/Driver.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>

bool kerfDriverFail(Calls *calls, kerf_status status, const char *format, ...) {
  if (calls->status != KERF_OK)
    return false;
  calls->status = status;
  if (calls->error) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(calls->error->message, sizeof calls->error->message, format,
              arguments);
    va_end(arguments);
  }
  return false;
}

static bool killsContext(int result) {
  return result == CudaMemoryCorrupt || result == CudaIllegalAddress ||
         result == CudaLaunchTimeout || result == CudaAssertion ||
         (result >= CudaStackError && result <= CudaLaunchFailed);
}

bool kerfDriverCheck(Calls *calls, const char *function, int result) {
  if (result == 0)
    return true;
  if (result == CudaNoDevice || result == CudaStubLibrary)
    return kerfDriverFail(
        calls, KERF_UNSUPPORTED_DEVICE, "%s",
        result == CudaNoDevice
            ? "the NVIDIA driver finds no CUDA device"
            : "libcuda.so.1 is the toolkit's stub, not the NVIDIA driver");
  if (result == CudaUnsupportedPtx)
    return kerfDriverFail(
        calls, KERF_UNSUPPORTED_DEVICE,
        "the library has no cubin for sm_%d, and the driver is too old for "
        "its PTX; compile it with another --arch, or update the driver",
        calls->driver->capability);
  const char *name = NULL, *meaning = NULL;
  bool isKnown = calls->driver->cuGetErrorName(result, &name) == 0 &&
                 calls->driver->cuGetErrorString(result, &meaning) == 0;
  return kerfDriverFail(
      calls, result == CudaOutOfMemory ? KERF_OUT_OF_MEMORY : KERF_DEVICE_ERROR,
      "%s failed on the GPU: %s (%s, %d)%s", function,
      isKnown ? meaning : "unknown error", isKnown ? name : "no name", result,
      killsContext(result)
          ? ". The fault has killed the GPU's context, which all libraries of "
            "this process share: restart the process to use the GPU again"
          : "");
}

static bool loadFunctions(Driver *driver, Calls *calls) {
  // The driver has threads of its own, and cannot be unloaded.
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (!library)
    return kerfDriverFail(
        calls, KERF_UNSUPPORTED_DEVICE,
        "running on CUDA needs the NVIDIA driver, which cannot be loaded: %s",
        dlerror());
#define KERF_FIND(name, suffix, parameters)                                    \
  driver->name = dlsym(library, #name #suffix);                                \
  if (!driver->name)                                                           \
    kerfDriverFail(                                                            \
        calls, KERF_UNSUPPORTED_DEVICE,                                        \
        "the NVIDIA driver lacks %s; wanted one for CUDA 12 or later",         \
        #name #suffix);
  KERF_CUDA_FUNCTIONS(KERF_FIND)
#undef KERF_FIND
  dlclose(library);
  return calls->status == KERF_OK;
}

kerf_status kerfDriverOpen(Driver *driver, int ordinal, kerf_error *error) {
  *driver = (Driver){.ordinal = ordinal};
  Calls calls = {driver, error, KERF_OK};
  int count = 0, major = 0, minor = 0;
  loadFunctions(driver, &calls);
  CU(&calls, cuInit, 0);
  CU(&calls, cuDeviceGetCount, &count);
  if (count == 0)
    kerfDriverCheck(&calls, "cuDeviceGetCount", CudaNoDevice);
  if (ordinal < 0 || ordinal >= count)
    kerfDriverFail(&calls, KERF_INVALID_ARGUMENT,
                   "device is %d, but must be from 0 to %d", ordinal,
                   count - 1);
  CU(&calls, cuDeviceGet, &driver->device, ordinal);
  CU(&calls, cuDeviceGetName, driver->name, sizeof driver->name,
     driver->device);
  CU(&calls, cuDeviceGetAttribute, &major, CudaMajor, driver->device);
  CU(&calls, cuDeviceGetAttribute, &minor, CudaMinor, driver->device);
  driver->capability = 10 * major + minor;
  return calls.status;
}
