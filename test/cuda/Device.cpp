#include "test/cuda/Device.h"

#include <cstring>
#include <fstream>
#include <regex>
#include <sstream>

namespace kerf::sim {

Device &Device::get() {
  static auto *device =
      new Device(); // Libraries may close after static objects.
  return *device;
}

Device::Device() {
  if (const char *arch = std::getenv("KERF_SIM_ARCH"))
    capability =
        int(std::strtol(arch + std::strcspn(arch, "0123456789"), nullptr, 10));
  if (const char *bytes = std::getenv("KERF_SIM_MEMORY"))
    freeBytes = std::strtoull(bytes, nullptr, 10);
  if (const char *path = std::getenv("KERF_SIM_REPORT"))
    report = path;
  if (const char *seed = std::getenv("KERF_SIM_SEED"))
    random.seed(std::strtoul(seed, nullptr, 10));
}

/// From the table of compute capabilities in NVIDIA's programming guide.
int Device::sharedBytes() const {
  if (capability == 80 || capability == 87)
    return 163 << 10;
  return capability >= 90 && capability < 120 ? 227 << 10 : 99 << 10;
}

std::string Device::withBug(const std::string &source) {
  const char *given = std::getenv("KERF_SIM_BUG");
  if (!given)
    return source;
  const std::string bug = given, arrow = "=>";
  size_t middle = bug.find(arrow);
  require(middle != std::string::npos, CUDA_ERROR_INVALID_VALUE,
          "KERF_SIM_BUG must be PATTERN=>REPLACEMENT");
  return std::regex_replace(source, std::regex(bug.substr(0, middle)),
                            bug.substr(middle + arrow.size()));
}

Stream *Device::findStream(CUstream stream) {
  bool isDefault =
      !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
  return isDefault ? nullptr : &find<Stream>(stream);
}

void Device::submit(CUstream handle, Work work) {
  if (Stream *stream = findStream(handle); stream && stream->capture.graph)
    stream->capture.after = {
        stream->capture.graph->add(std::move(work), stream->capture.after)};
  else
    queue.push_back(std::move(work));
}

void Device::endCapture(const Graph *graph) {
  for (auto &[handle, object] : objects)
    if (auto *stream = dynamic_cast<Stream *>(object.get());
        stream && stream->capture.graph.get() == graph)
      stream->capture = {};
}

void Device::finish() {
  std::deque<Work> all = std::exchange(queue, {});
  for (const Work &work : all)
    work();
}

void Device::spoil(const std::string &why) {
  lasting = CUDA_ERROR_LAUNCH_FAILED;
  throw Refusal{lasting, why};
}

Claims Device::launch(const Function &function, Grid grid) {
  grid.seed = random();
  Outcome outcome;
  try {
    outcome = run(grid, memory, !report.empty());
  } catch (const KernelFault &fault) {
    spoil(function.name + ", " + fault.what());
  }
  if (report.empty())
    return outcome.claims;
  const Counts &counts = outcome.counts;
  std::ostringstream line;
  line << R"({"kernel": ")" << function.name << R"(", "image": ")"
       << function.image << R"(", "blocks": )" << grid.blocks
       << R"(, "global_requests": )" << counts.globalRequests
       << R"(, "global_sectors": )" << counts.globalSectors
       << R"(, "shared_requests": )" << counts.sharedRequests
       << R"(, "bank_conflicts": )" << counts.bankConflicts
       << R"(, "tensor_instructions": )" << counts.tensorInstructions << "}\n";
  std::ofstream(report, std::ios::app) << line.str();
  return outcome.claims;
}

CUresult Device::call(const char *name, Needs needs,
                      const std::function<void()> &body) {
  std::scoped_lock lock(mutex);
  ++callCounts[name];
  // A failed release would be a leak of the driver's making.
  std::string_view called = name;
  bool releases = false;
  for (const char *word :
       {"Destroy", "Free", "Unload", "Release", "Ctx", "EndCapture"})
    releases |= called.find(word) != std::string_view::npos &&
                !called.ends_with("Retain");
  try {
    require(releases || --callsUntilFailure != 0, CUDA_ERROR_UNKNOWN);
    require(needs == Needs::Nothing || isInitialised,
            CUDA_ERROR_NOT_INITIALIZED, "cuInit was not called");
    if (needs == Needs::Context) {
      require(contextDepth > 0 && contextUsers > 0, CUDA_ERROR_INVALID_CONTEXT,
              "no context is current");
      require(releases || lasting == CUDA_SUCCESS, lasting);
    }
    body();
    return CUDA_SUCCESS;
  } catch (const Refusal &refusal) {
    if (!refusal.why.empty())
      std::fprintf(stderr, "cuda-sim: %s: %s\n", name, refusal.why.c_str());
    return refusal.result;
  } catch (const std::exception &error) {
    std::fprintf(stderr, "cuda-sim: %s: %s\n", name, error.what());
    return CUDA_ERROR_UNKNOWN;
  }
}

} // namespace kerf::sim

#pragma GCC visibility push(default)
extern "C" {
/// How many handles, allocations and references the driver's users hold.
size_t kerfSimHeldCount() { return kerf::sim::Device::get().heldCount(); }
long kerfSimCallCount(const char *name) {
  return kerf::sim::Device::get().callCounts[name];
}
/// Of the graph that was launched last: its nodes, and the most in a row.
size_t kerfSimGraphSize() { return kerf::sim::Device::get().lastGraph.size(); }
size_t kerfSimGraphDepth() {
  return kerf::sim::Device::get().lastGraph.depth();
}
/// Lets a test go on after a fault that it has planted.
void kerfSimForgetFault() { kerf::sim::Device::get().lasting = CUDA_SUCCESS; }
/// Makes the `count`-th call from now fail, not counting those that release.
void kerfSimFailCall(long count) {
  kerf::sim::Device::get().callsUntilFailure = count;
}
}
#pragma GCC visibility pop
