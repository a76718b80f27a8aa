// Holds runtime/cuda/Driver.h against NVIDIA's own header, as this compiles.

#include "runtime/cuda/Driver.h"
#include "test/cuda/Device.h"

#include <algorithm>
#include <string_view>

namespace {

/// Whether two types travel in the same register, and point to as many bytes.
template <typename A, typename B> constexpr bool isPassedAlike() {
  using ToA = std::remove_cv_t<std::remove_pointer_t<A>>;
  using ToB = std::remove_cv_t<std::remove_pointer_t<B>>;
  if constexpr (std::is_pointer_v<A> && std::is_pointer_v<B> &&
                !std::is_same_v<ToA, ToB>)
    return sizeof(ToA) == sizeof(ToB); // NOLINT(bugprone-sizeof-expression)
  else
    return sizeof(A) == sizeof(B); // NOLINT(bugprone-sizeof-expression)
}

template <typename... A, typename... B>
constexpr bool isCalledAlike(int (*)(A...), CUresult (*)(B...)) {
  return (isPassedAlike<A, B>() && ...);
}

#define KERF_QUOTE(symbol) #symbol
#define KERF_SYMBOL_OF(name) KERF_QUOTE(name)
// cuEventElapsedTime has had a second version only since CUDA 12.8.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define KERF_COMPARE(name, suffix, parameters)                                 \
  static_assert(isCalledAlike(static_cast<int(*) parameters>(nullptr), name)); \
  static_assert(std::string_view(KERF_SYMBOL_OF(name)) == #name #suffix ||     \
                std::string_view(#name) == "cuEventElapsedTime");
// NOLINTEND(bugprone-macro-parentheses)
KERF_CUDA_FUNCTIONS(KERF_COMPARE)

static_assert(sizeof(CudaLaunchAttribute) == sizeof(CUlaunchAttribute) &&
              offsetof(CudaLaunchAttribute, value) ==
                  offsetof(CUlaunchAttribute, value));

constexpr std::pair<int, int> constants[] = {
    {CudaOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY},
    {CudaStubLibrary, CUDA_ERROR_STUB_LIBRARY},
    {CudaNoDevice, CUDA_ERROR_NO_DEVICE},
    {CudaUnsupportedPtx, CUDA_ERROR_UNSUPPORTED_PTX_VERSION},
    {CudaInvalidImage, CUDA_ERROR_INVALID_IMAGE},
    {CudaNoBinary, CUDA_ERROR_NO_BINARY_FOR_GPU},
    {CudaMemoryCorrupt, CUDA_ERROR_ECC_UNCORRECTABLE},
    {CudaInvalidSource, CUDA_ERROR_INVALID_SOURCE},
    {CudaIllegalAddress, CUDA_ERROR_ILLEGAL_ADDRESS},
    {CudaLaunchTimeout, CUDA_ERROR_LAUNCH_TIMEOUT},
    {CudaAssertion, CUDA_ERROR_ASSERT},
    {CudaStackError, CUDA_ERROR_HARDWARE_STACK_ERROR},
    {CudaLaunchFailed, CUDA_ERROR_LAUNCH_FAILED},
    {CudaUpdateFailure, CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE},
    {CudaLaunchCluster, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION},
    {CudaLaunchEarly, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION},
    {CudaMapOfHalfWords, CU_TENSOR_MAP_DATA_TYPE_UINT16},
    {CudaSwizzle128, CU_TENSOR_MAP_SWIZZLE_128B},
    {CudaFetch128, CU_TENSOR_MAP_L2_PROMOTION_L2_128B},
    {CudaMultiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
    {CudaL2Bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE},
    {CudaMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
    {CudaMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
    {CudaMaxSharedBytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN},
    {CudaFunctionSharedBytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES},
    {CudaPointerMemoryType, CU_POINTER_ATTRIBUTE_MEMORY_TYPE},
    {CudaPointerDevice, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL},
    {CudaDeviceMemory, CU_MEMORYTYPE_DEVICE},
    {CudaHostMapped, CU_MEMHOSTALLOC_DEVICEMAP},
    {CudaStreamNonBlocking, CU_STREAM_NON_BLOCKING},
    {CudaEventNoTiming, CU_EVENT_DISABLE_TIMING},
    {CudaCaptureThreadLocal, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL}};
static_assert(std::ranges::all_of(constants, [](auto pair) {
  return pair.first == pair.second;
}));

} // namespace
