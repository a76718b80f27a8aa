// The state behind the stand-in driver. It is stricter than the real one: work
// runs only when the host waits for it, and the host cannot touch device
// memory.

#pragma once

#include "test/cuda/Graph.h"

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <chrono>
#include <deque>
#include <future>
#include <mutex>
#include <optional>
#include <utility>

namespace kerf::sim {

/// Ends a driver call.
struct Refusal {
  CUresult result;
  /// For the caller's mistakes, which are printed.
  std::string why;
};
inline void require(bool condition, CUresult result, const char *why = "") {
  if (!condition)
    throw Refusal{result, why};
}
inline void requireValid(bool condition, const char *why) {
  require(condition, CUDA_ERROR_INVALID_VALUE, why);
}

/// All that handles stand for.
struct Object {
  virtual ~Object() = default;
};
struct Function : Object {
  std::string name, image;
  std::shared_future<Code> code;
  int maxSharedBytes = 48 << 10;
};
struct Module : Object {
  std::string source; // Or the PTX, if that is what runs.
  bool isInterpreted = false;
  std::string image; // As nvcc names it: sm_86 for a cubin, compute_86 for PTX.
  Function *function = nullptr;
};
struct RecordedGraph : Object {
  Graph graph;
};
struct Executable : Object {
  Graph graph;
};
/// A place in a graph that is being captured.
struct Cursor {
  std::shared_ptr<Graph> graph; // Null if there is none.
  Graph::Nodes after;
};
struct Stream : Object {
  Cursor capture;
};
struct Event : Object {
  Cursor capture;
  bool isTimed = true;
  /// Set when the device comes to it.
  std::shared_ptr<std::optional<std::chrono::steady_clock::time_point>> time;
};

/// The environment chooses it: see scripts/cuda-sim.
class Device {
public:
  static Device &get();

  int capability = 90; // 0 if there is no device.
  int sharedBytes() const;
  size_t freeBytes = size_t(16) << 30;
  /// A kernel's source, with the bug that KERF_SIM_BUG plants in it.
  static std::string withBug(const std::string &source);
  Allocations memory;
  bool isInitialised = false;
  int contextUsers = 0;

  template <typename T, typename Handle> T &create(Handle *handle) {
    auto object = std::make_unique<T>();
    T &made = *object;
    *handle = reinterpret_cast<Handle>(object.get());
    objects[&made] = std::move(object);
    return made;
  }
  template <typename T> T &find(const void *handle) {
    auto found = objects.find(handle);
    auto *object = found == objects.end()
                       ? nullptr
                       : dynamic_cast<T *>(found->second.get());
    require(object, CUDA_ERROR_INVALID_HANDLE,
            "the handle is not a live one of its kind");
    return *object;
  }
  template <typename T> void destroy(const void *handle) {
    objects.erase(&find<T>(handle));
  }

  /// Null for the default streams.
  Stream *findStream(CUstream stream);
  /// Queues `work`, or captures it. All streams share one queue.
  void submit(CUstream stream, Work work);
  /// Of the orders in which blocks, warps and the nodes of graphs run.
  std::minstd_rand random;
  /// Lets go of all streams that are capturing `graph`.
  void endCapture(const Graph *graph);
  /// Runs all that is queued.
  void finish();
  Claims launch(const Function &function, Grid grid);
  /// Ends the context, as a kernel's fault does.
  [[noreturn]] void spoil(const std::string &why);

  /// What a call needs before it can be made.
  enum class Needs : uint8_t { Nothing, Initialised, Context };
  CUresult call(const char *name, Needs needs,
                const std::function<void()> &body);

  /// How many contexts this thread has pushed, and streams it is capturing.
  static inline thread_local int contextDepth = 0, captures = 0;
  /// A kernel's fault spoils the context, until its last user has released it.
  CUresult lasting = CUDA_SUCCESS;

  // For tests.
  size_t heldCount() const {
    return objects.size() + memory.size() + contextUsers;
  }
  std::map<std::string, long> callCounts;
  long callsUntilFailure = 0;
  Graph lastGraph; // That was launched.

private:
  Device();

  std::recursive_mutex mutex;
  std::map<const void *, std::unique_ptr<Object>> objects;
  std::deque<Work> queue;
  std::string report;
};

} // namespace kerf::sim
