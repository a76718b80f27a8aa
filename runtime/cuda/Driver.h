// The part of NVIDIA's driver API that Kerf uses. It is declared here and
// loaded at run time, so that nothing needs the toolkit, or links with the
// driver. test/cuda/Declarations.cpp holds it against cuda.h.

#pragma once

#include "runtime/kerf.h"

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct CUctx_st *CudaContext;
typedef struct CUmod_st *CudaModule;
typedef struct CUfunc_st *CudaFunction;
typedef struct CUstream_st *CudaStream;
typedef struct CUevent_st *CudaEvent;
typedef struct CUgraph_st *CudaGraph;
typedef struct CUgraphExec_st *CudaExecutable;
/// Host and device share one address space, so either may have it.
typedef char *CudaAddress;
typedef struct CudaUpdateResult {
  int result;
  void *nodes[2];
} CudaUpdateResult;
typedef struct CudaLaunchAttribute {
  int id, padding;
  unsigned value[16];
} __attribute__((aligned(8))) CudaLaunchAttribute;
typedef struct CudaLaunch {
  unsigned grid[3], block[3], sharedBytes;
  CudaStream stream;
  CudaLaunchAttribute *attributes;
  unsigned attributeCount;
} CudaLaunch;
typedef struct CudaTensorMap {
  uint64_t words[16];
} __attribute__((aligned(128))) CudaTensorMap;

enum {
  CudaOutOfMemory = 2,
  CudaStubLibrary = 34,
  CudaNoDevice = 100,
  CudaInvalidImage = 200,
  CudaNoBinary = 209,
  CudaMemoryCorrupt = 214,
  CudaUnsupportedPtx = 222,
  CudaInvalidSource = 300,
  CudaIllegalAddress = 700,
  CudaLaunchTimeout = 702,
  CudaAssertion = 710,
  /// These two and those between them are faults of a kernel.
  CudaStackError = 714,
  CudaLaunchFailed = 719,
  CudaUpdateFailure = 910,

  CudaMultiprocessors = 16,
  CudaL2Bytes = 38,
  CudaMajor = 75,
  CudaMinor = 76,
  CudaMaxSharedBytes = 97,
  CudaFunctionSharedBytes = 8,
  CudaPointerMemoryType = 2,
  CudaPointerDevice = 9,

  CudaDeviceMemory = 2,
  CudaHostMapped = 2,
  CudaStreamNonBlocking = 1,
  CudaEventNoTiming = 2,
  CudaCaptureThreadLocal = 1,
  CudaLaunchCluster = 4,
  CudaLaunchEarly = 6,
  CudaMapOfHalfWords = 1,
  CudaSwizzle128 = 3,
  CudaFetch128 = 2,
};
/// It waits for the legacy default stream, but not for other threads'.
#define CUDA_THREAD_STREAM ((CudaStream)2)

// Name, suffix of the symbol, parameters. All are in drivers from CUDA 12.0 on.
// clang-format off
#define KERF_CUDA_FUNCTIONS(F)                                                 \
  F(cuGetErrorName, , (int, const char **))                                    \
  F(cuGetErrorString, , (int, const char **))                                  \
  F(cuInit, , (unsigned))                                                      \
  F(cuDeviceGetCount, , (int *))                                               \
  F(cuDeviceGet, , (int *, int))                                               \
  F(cuDeviceGetName, , (char *, int, int))                                     \
  F(cuDeviceGetAttribute, , (int *, int, int))                                 \
  F(cuDevicePrimaryCtxRetain, , (CudaContext *, int))                          \
  F(cuDevicePrimaryCtxRelease, _v2, (int))                                     \
  F(cuCtxPushCurrent, _v2, (CudaContext))                                      \
  F(cuCtxPopCurrent, _v2, (CudaContext *))                                     \
  F(cuModuleLoadData, , (CudaModule *, const void *))                          \
  F(cuModuleUnload, , (CudaModule))                                            \
  F(cuModuleGetFunction, , (CudaFunction *, CudaModule, const char *))         \
  F(cuFuncSetAttribute, , (CudaFunction, int, int))                            \
  F(cuOccupancyMaxActiveBlocksPerMultiprocessor, ,                             \
    (int *, CudaFunction, int, size_t))                                        \
  F(cuLaunchKernelEx, , (const CudaLaunch *, CudaFunction, void **, void **))  \
  F(cuTensorMapEncodeTiled, ,                                                  \
    (CudaTensorMap *, int, uint32_t, void *, const uint64_t *,                 \
     const uint64_t *, const uint32_t *, const uint32_t *, int, int, int,      \
     int))                                                                     \
  F(cuTensorMapEncodeIm2col, ,                                                 \
    (CudaTensorMap *, int, uint32_t, void *, const uint64_t *,                 \
     const uint64_t *, const int *, const int *, uint32_t, uint32_t,           \
     const uint32_t *, int, int, int, int))                                    \
  F(cuMemAlloc, _v2, (CudaAddress *, size_t))                                  \
  F(cuMemFree, _v2, (CudaAddress))                                             \
  F(cuMemHostAlloc, , (void **, size_t, unsigned))                             \
  F(cuMemFreeHost, , (void *))                                                 \
  F(cuMemcpyAsync, , (void *, const void *, size_t, CudaStream))               \
  F(cuMemsetD8Async, , (CudaAddress, unsigned char, size_t, CudaStream))       \
  F(cuPointerGetAttributes, , (unsigned, int *, void **, const void *))        \
  F(cuStreamCreate, , (CudaStream *, unsigned))                                \
  F(cuStreamDestroy, _v2, (CudaStream))                                        \
  F(cuStreamSynchronize, , (CudaStream))                                       \
  F(cuStreamWaitEvent, , (CudaStream, CudaEvent, unsigned))                    \
  F(cuStreamIsCapturing, , (CudaStream, int *))                                \
  F(cuStreamBeginCapture, _v2, (CudaStream, int))                              \
  F(cuStreamEndCapture, , (CudaStream, CudaGraph *))                           \
  F(cuGraphInstantiateWithFlags, ,                                             \
    (CudaExecutable *, CudaGraph, unsigned long long))                         \
  F(cuGraphExecUpdate, _v2, (CudaExecutable, CudaGraph, CudaUpdateResult *))   \
  F(cuGraphLaunch, , (CudaExecutable, CudaStream))                             \
  F(cuGraphExecDestroy, , (CudaExecutable))                                    \
  F(cuGraphDestroy, , (CudaGraph))                                             \
  F(cuEventCreate, , (CudaEvent *, unsigned))                                  \
  F(cuEventDestroy, _v2, (CudaEvent))                                          \
  F(cuEventRecord, , (CudaEvent, CudaStream))                                  \
  F(cuEventSynchronize, , (CudaEvent))                                         \
  F(cuEventElapsedTime, , (float *, CudaEvent, CudaEvent))
// clang-format on

/// The driver's functions, and one of its devices.
typedef struct Driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define KERF_DECLARE(name, suffix, parameters) int(*name) parameters;
  KERF_CUDA_FUNCTIONS(KERF_DECLARE)
#undef KERF_DECLARE
  int device, ordinal;
  int capability; // 86 is 8.6.
  char name[128];
} Driver;

/// A series of driver calls, which keeps its first failure.
typedef struct Calls {
  const Driver *driver;
  kerf_error *error;
  kerf_status status;
} Calls;

/// Loads the driver, and finds device `ordinal`. Holds nothing that needs
/// releasing.
kerf_status kerfDriverOpen(Driver *driver, int ordinal, kerf_error *error);

/// Whether `function` succeeded with `result`; records why, if not.
bool kerfDriverCheck(Calls *calls, const char *function, int result);
/// Records a failure of our own, unless there is one. Returns false.
__attribute__((format(printf, 3, 4))) bool
kerfDriverFail(Calls *calls, kerf_status status, const char *format, ...);

/// Makes a call even after a failure, as cleaning up must.
#define CU_ANYWAY(calls, function, ...)                                        \
  kerfDriverCheck(calls, #function, (calls)->driver->function(__VA_ARGS__))
/// Makes a call unless one has failed. True if it succeeded.
#define CU(calls, function, ...)                                               \
  ({ (calls)->status == KERF_OK &&CU_ANYWAY(calls, function, __VA_ARGS__); })

#ifdef __cplusplus
}
#endif
