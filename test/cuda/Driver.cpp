// The stand-in libcuda.so.1: the calls that Kerf makes, with the declarations
// of cuda.h and the conditions that its documentation states.

#include "runtime/cuda/Program.h"
#include "test/cuda/Device.h"
#include "test/cuda/HostKernel.h"
#include "test/cuda/ptx/Interpreter.h"

#include <cstring>
#include <elf.h>

using namespace kerf::sim;

namespace {

Device &gpu() { return Device::get(); }

using enum Device::Needs;

/// `body` may throw a `Refusal`.
CUresult answer(Device::Needs needs, const std::function<void()> &body,
                const char *name = __builtin_FUNCTION()) {
  return gpu().call(name, needs, body);
}

/// For what may wait or allocate.
void requireNoCapture() {
  require(Device::captures == 0, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
          "this thread is capturing");
}

/// Reads the architecture from the image itself, and returns `Module::image`.
std::string requireRunnable(const char *bytes, bool isInterpreted) {
  int capability = gpu().capability;
  if (std::memcmp(bytes, ELFMAG, SELFMAG) == 0) {
    require(!isInterpreted, CUDA_ERROR_NO_BINARY_FOR_GPU);
    const auto *header = reinterpret_cast<const Elf64_Ehdr *>(bytes);
    int architecture =
        int(header->e_flags >> (header->e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) &
            0xff);
    require(architecture / 10 == capability / 10 && architecture <= capability,
            CUDA_ERROR_NO_BINARY_FOR_GPU,
            "the cubin is for another architecture");
    return "sm_" + std::to_string(architecture);
  }
  const char *target = std::strstr(bytes, "\n.target sm_");
  require(target, CUDA_ERROR_INVALID_IMAGE,
          "the image is neither a cubin nor PTX");
  long architecture = std::strtol(std::strchr(target, '_') + 1, nullptr, 10);
  require(architecture <= capability, CUDA_ERROR_INVALID_PTX,
          "the PTX is for a later architecture");
  return "compute_" + std::to_string(architecture);
}

uintptr_t allocate(size_t bytes, uintptr_t tag) {
  constexpr size_t alignment = 256;
  requireNoCapture();
  requireValid(bytes > 0, "the size is 0");
  void *memory =
      !tag || bytes <= gpu().freeBytes
          ? std::aligned_alloc(alignment, (bytes / alignment + 1) * alignment)
          : nullptr;
  require(memory, CUDA_ERROR_OUT_OF_MEMORY);
  std::memset(memory, 0xff, bytes);
  gpu().freeBytes -= tag ? bytes : 0;
  uintptr_t address = reinterpret_cast<uintptr_t>(memory) | tag;
  gpu().memory[address].bytes = bytes;
  return address;
}

void release(uintptr_t address, uintptr_t tag) {
  requireNoCapture();
  requireValid(gpu().memory.contains(address) && (address & deviceBit) == tag,
               "that was not allocated so");
  gpu().freeBytes += tag ? gpu().memory[address].bytes : 0;
  gpu().memory.erase(address);
  std::free(onHost(address));
}

char *reachable(CUdeviceptr address, size_t bytes) {
  requireValid(!(address & deviceBit) || gpu().memory.covers(address, bytes),
               "the bytes are not all in one allocation");
  return onHost(address);
}

bool isCapturing(CUstream handle) {
  Stream *stream = gpu().findStream(handle);
  return stream && stream->capture.graph;
}

} // namespace

//===- The device ---------------------------------------------------------===//

/// NVRTC asks for this, whenever it finds a driver.
CUresult cuGetExportTable(const void **, const CUuuid *) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
  *name = error == CUDA_ERROR_LAUNCH_FAILED ? "CUDA_ERROR_LAUNCH_FAILED"
                                            : "CUDA_ERROR";
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult, const char **text) {
  *text = "the simulator refused";
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) {
  return answer(Nothing, [&] {
    requireValid(flags == 0, "the flags must be 0");
    require(gpu().capability > 0, CUDA_ERROR_NO_DEVICE);
    gpu().isInitialised = true;
  });
}

CUresult cuDeviceGetCount(int *count) {
  return answer(Initialised, [&] { *count = 1; });
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  return answer(Initialised, [&] {
    require(ordinal == 0, CUDA_ERROR_INVALID_DEVICE);
    *device = 0;
  });
}

CUresult cuDeviceGetName(char *name, int room, CUdevice) {
  const char *given = std::getenv("KERF_SIM_NAME");
  return answer(Initialised, [&] {
    std::snprintf(name, room, "%s", given ? given : "Kerf simulator");
  });
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute,
                              CUdevice) {
  std::map<CUdevice_attribute, int> known{
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu().capability / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu().capability % 10},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
       gpu().sharedBytes()},
      // So few that small shapes give a persistent block several tiles.
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 2},
      {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 1 << 20}};
  return answer(Initialised, [&] {
    requireValid(known.contains(attribute), "the attribute is not simulated");
    *value = known[attribute];
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice) {
  return answer(Initialised, [&] {
    ++gpu().contextUsers;
    *context = reinterpret_cast<CUcontext>(&gpu());
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) {
  return answer(Initialised, [&] {
    require(gpu().contextUsers > 0, CUDA_ERROR_INVALID_CONTEXT,
            "it was not retained");
    if (--gpu().contextUsers == 0)
      gpu().lasting = CUDA_SUCCESS;
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return answer(Initialised, [&] {
    requireValid(context == reinterpret_cast<CUcontext>(&gpu()),
                 "that is no context");
    ++Device::contextDepth;
  });
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  return answer(Context, [&] {
    --Device::contextDepth;
    *context = reinterpret_cast<CUcontext>(&gpu());
  });
}

//===- Kernels ------------------------------------------------------------===//

CUresult cuModuleLoadData(CUmodule *module, const void *bytes) {
  return answer(Context, [&] {
    const char *image = static_cast<const char *>(bytes),
               *wish = std::getenv("KERF_SIM_PTX");
    bool isInterpreted = wish && *wish;
    std::string kind = requireRunnable(image, isInterpreted);
    std::string source = Device::withBug(
        isInterpreted ? image
                      : static_cast<const DeviceImage *>(bytes)[-1].source);
    auto &loaded = gpu().create<Module>(module);
    loaded.source = source;
    loaded.isInterpreted = isInterpreted;
    loaded.image = kind;
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return answer(Context, [&] {
    if (Function *function = gpu().find<Module>(module).function)
      gpu().destroy<Function>(function);
    gpu().destroy<Module>(module);
  });
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule handle,
                             const char *name) {
  return answer(Context, [&] {
    auto &module = gpu().find<Module>(handle);
    require(module.source.find(name + std::string("(")) != std::string::npos,
            CUDA_ERROR_NOT_FOUND);
    module.function = &gpu().create<Function>(function);
    module.function->name = name;
    module.function->image = module.image;
    module.function->code =
        module.isInterpreted
            ? std::async(std::launch::deferred, ptx::interpret, module.source)
                  .share()
            : compileForHost(module.source, name);
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute,
                            int value) {
  return answer(Context, [&] {
    requireValid(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                 "the attribute is not simulated");
    requireValid(value >= 0 && value <= gpu().sharedBytes(),
                 "the device has less shared memory");
    gpu().find<Function>(function).maxSharedBytes = value;
  });
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks,
                                                     CUfunction function, int,
                                                     size_t) {
  return answer(Context, [&] {
    gpu().find<Function>(function);
    *blocks = 1;
  });
}

static void applyAttribute(const CUlaunchAttribute &attribute, Grid &grid) {
  constexpr unsigned maxClusterBlocks = 8;
  require(gpu().capability >= 90, CUDA_ERROR_NOT_SUPPORTED,
          "the device has neither clusters nor dependent launches");
  if (attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) {
    grid.startsEarly = attribute.value.programmaticStreamSerializationAllowed;
    return;
  }
  requireValid(attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
               "the attribute is not simulated");
  auto [x, y, z] = attribute.value.clusterDim;
  requireValid(x >= 1 && x <= maxClusterBlocks && grid.blocks % x == 0 &&
                   y == 1 && z == 1,
               "the grid is not made of whole clusters");
  grid.clusterBlocks = x;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *launch, CUfunction handle,
                          void **parameters, void **extra) {
  return answer(Context, [&] {
    auto &function = gpu().find<Function>(handle);
    const Code &code = function.code.get();
    Grid grid{
        &code, {}, launch->gridDimX, launch->blockDimX, launch->sharedMemBytes};
    requireValid(launch->gridDimY == 1 && launch->gridDimZ == 1 &&
                     launch->blockDimY == 1 && launch->blockDimZ == 1 &&
                     !extra && grid.threads % warpLanes == 0,
                 "only whole warps along one axis are simulated");
    requireValid(grid.blocks >= 1 && grid.blocks <= INT32_MAX,
                 "the grid is empty or too large");
    requireValid(grid.threads >= 1 && grid.threads <= 1024 &&
                     int(grid.threads) <= code.maxThreads,
                 "the block exceeds the launch bounds");
    requireValid(int(grid.sharedBytes) <= function.maxSharedBytes,
                 "the shared memory exceeds the function's limit");
    for (unsigned i = 0; i < launch->numAttrs; ++i)
      applyAttribute(launch->attrs[i], grid);
    for (int bytes : code.parameterBytes) {
      const auto *first = static_cast<const char *>(*parameters++);
      grid.parameters.insert(grid.parameters.end(), first, first + bytes);
      grid.parameters.resize((grid.parameters.size() + 7) / 8 * 8);
    }
    gpu().submit(launch->hStream, [=] {
      return gpu().launch(gpu().find<Function>(handle), grid);
    });
  });
}

//===- Memory -------------------------------------------------------------===//

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  return answer(Context, [&] { *address = allocate(bytes, deviceBit); });
}

CUresult cuMemFree(CUdeviceptr address) {
  return answer(Context, [&] { release(address, deviceBit); });
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned) {
  return answer(Context, [&] { *address = onHost(allocate(bytes, 0)); });
}

CUresult cuMemFreeHost(void *address) {
  return answer(Context,
                [&] { release(reinterpret_cast<uintptr_t>(address), 0); });
}

/// With pageable memory on either side, the host waits for the copy.
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes,
                       CUstream stream) {
  return answer(Context, [&] {
    reachable(to, bytes);
    reachable(from, bytes);
    gpu().submit(stream, [=] {
      std::memcpy(reachable(to, bytes), reachable(from, bytes), bytes);
      return Claims{{onHost(to), i64(bytes), 0, Access::Output},
                    {onHost(from), i64(bytes), 0, Access::Input}};
    });
    if (!isCapturing(stream) &&
        !(gpu().memory.covers(to, 1) && gpu().memory.covers(from, 1)))
      gpu().finish();
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes,
                         CUstream stream) {
  return answer(Context, [&] {
    requireValid(gpu().memory.covers(to, bytes),
                 "the bytes are not the device's");
    gpu().submit(stream, [=] {
      std::memset(reachable(to, bytes), value, bytes);
      return Claims();
    });
  });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes,
                                void **answers, CUdeviceptr address) {
  return answer(Initialised, [&] {
    bool isKnown = gpu().memory.covers(address, 1);
    int type = address & deviceBit ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
    for (unsigned i = 0; i < count; ++i) {
      bool isType = attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
      requireValid(isType ||
                       attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                   "the attribute is not simulated");
      *static_cast<int *>(answers[i]) =
          isType ? (isKnown ? type : 0) : (isKnown ? 0 : CU_DEVICE_INVALID);
    }
  });
}

//===- Streams and events -------------------------------------------------===//

CUresult cuStreamCreate(CUstream *stream, unsigned) {
  return answer(Context, [&] { gpu().create<Stream>(stream); });
}

CUresult cuStreamDestroy(CUstream stream) {
  return answer(Context, [&] { gpu().destroy<Stream>(stream); });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return answer(Context, [&] {
    requireNoCapture();
    gpu().findStream(stream);
    gpu().finish();
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  return answer(Context, [&] {
    const Cursor &recorded = gpu().find<Event>(event).capture;
    require(!isCapturing(stream) ||
                gpu().find<Stream>(stream).capture.graph == recorded.graph,
            CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
            "the event is from outside the capture");
    if (!recorded.graph)
      return;
    Cursor &own = gpu().find<Stream>(stream).capture;
    own.graph = recorded.graph;
    own.after.insert(own.after.end(), recorded.after.begin(),
                     recorded.after.end());
  });
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  return answer(Context, [&] {
    gpu().create<Event>(event).isTimed = !(flags & CU_EVENT_DISABLE_TIMING);
  });
}

CUresult cuEventDestroy(CUevent event) {
  return answer(Context, [&] { gpu().destroy<Event>(event); });
}

CUresult cuEventRecord(CUevent handle, CUstream stream) {
  return answer(Context, [&] {
    auto &event = gpu().find<Event>(handle);
    event.capture =
        isCapturing(stream) ? gpu().find<Stream>(stream).capture : Cursor();
    if (event.capture.graph)
      return;
    event.time = std::make_shared<decltype(event.time)::element_type>();
    gpu().submit(stream, [time = event.time] {
      *time = std::chrono::steady_clock::now();
      return Claims();
    });
  });
}

CUresult cuEventSynchronize(CUevent handle) {
  return answer(Context, [&] {
    requireNoCapture();
    if (auto time = gpu().find<Event>(handle).time; time && !*time)
      gpu().finish();
  });
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent first,
                            CUevent second) {
  return answer(Context, [&] {
    auto &begin = gpu().find<Event>(first);
    auto &end = gpu().find<Event>(second);
    require(begin.isTimed && end.isTimed && begin.time && end.time,
            CUDA_ERROR_INVALID_HANDLE, "the events have no times");
    require(*begin.time && *end.time, CUDA_ERROR_NOT_READY,
            "the events were not waited for");
    *milliseconds =
        std::chrono::duration<float, std::milli>(**end.time - **begin.time)
            .count();
  });
}

/// cuda.h names the version of CUDA 12.8; Kerf asks for the one that all have.
#undef cuEventElapsedTime
extern "C" __attribute__((visibility("default"))) CUresult
cuEventElapsedTime(float *milliseconds, CUevent first, CUevent second) {
  return cuEventElapsedTime_v2(milliseconds, first, second);
}

//===- Graphs -------------------------------------------------------------===//

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  return answer(Context, [&] {
    *status = isCapturing(stream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                  : CU_STREAM_CAPTURE_STATUS_NONE;
  });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  return answer(Context, [&] {
    require(!isCapturing(stream), CUDA_ERROR_ILLEGAL_STATE,
            "it is capturing already");
    gpu().find<Stream>(stream).capture = {std::make_shared<Graph>()};
    ++Device::captures;
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  return answer(Context, [&] {
    require(isCapturing(stream), CUDA_ERROR_ILLEGAL_STATE,
            "it is not capturing");
    Cursor end = gpu().find<Stream>(stream).capture;
    gpu().endCapture(end.graph.get());
    --Device::captures;
    require(end.graph->leadsTo(end.after), CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
            "another stream has not joined it again");
    gpu().create<RecordedGraph>(graph).graph = *end.graph;
  });
}

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph,
                            unsigned long long) {
  return answer(Context, [&] {
    const Graph &recorded = gpu().find<RecordedGraph>(graph).graph;
    gpu().create<Executable>(executable).graph = recorded;
  });
}

CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph,
                           CUgraphExecUpdateResultInfo *details) {
  return answer(Context, [&] {
    Graph &own = gpu().find<Executable>(executable).graph;
    const Graph &recorded = gpu().find<RecordedGraph>(graph).graph;
    *details = {};
    require(own.hasEdgesOf(recorded), CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
    own = recorded;
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return answer(Context, [&] {
    require(!isCapturing(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
            "the stream is capturing");
    gpu().lastGraph = gpu().find<Executable>(executable).graph;
    gpu().submit(stream, [graph = gpu().lastGraph] {
      if (std::string race = graph.run(gpu().random); !race.empty())
        gpu().spoil(race);
      return Claims();
    });
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return answer(Context, [&] { gpu().destroy<Executable>(executable); });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return answer(Context, [&] { gpu().destroy<RecordedGraph>(graph); });
}
