// One block, as it runs. Each of its threads is a fiber, which runs until it
// must wait for others.

#pragma once

#include "test/cuda/SharedMemory.h"
#include "test/cuda/Traffic.h"

#include <boost/context/fiber.hpp>
#include <optional>
#include <span>

namespace kerf::sim {

struct Thread;
/// What a warp does together, once all its lanes have come.
using Collective = void (*)(std::span<Thread, warpLanes> lanes);

struct Thread {
  enum class State : uint8_t { Ready, InWarp, AtBarrier, Done };
  struct Copy {
    i64 to;
    const char *from;
    int bytes, group;
  };

  int number = 0;
  State state = State::Ready;
  Site site{}; // Where it waits.
  Collective collective = nullptr;
  void *registers = nullptr;
  i64 argument = 0;

  std::vector<Copy> copies; // In flight.
  int committedGroups = 0;
  bool hasUnfencedStores = false;
  boost::context::fiber fiber, scheduler;
};

class Block {
public:
  Block(const Grid &grid, const Allocations &memory, bool isCounting);
  void run(int number);

  /// The one that this CPU is running.
  static Block &current() { return *running; }
  /// Suspends the running thread at `site`.
  void wait(Thread::State state, Site site);

  const Grid &grid;
  const Allocations &memory;
  int number = 0;
  std::vector<Thread> threads;
  Thread *thread = nullptr; // The running one.
  SharedMemory shared;
  std::optional<Traffic> traffic;
  /// The inputs that the first thread has claimed.
  std::vector<std::span<char>> inputs;
  /// What the kernel writes of tensors that it shares with others.
  struct Runs {
    char *begin;
    i64 bytes, first, run, pitch;
    bool operator==(const Runs &) const = default;
  };
  std::vector<Runs> windows;

private:
  void work(Thread &self);
  /// Until all its lanes are at a barrier, or done.
  void runWarp(std::span<Thread, warpLanes> lanes);
  void expectTogether(std::span<Thread> these, const char *what);

  static inline thread_local Block *running
      __attribute__((tls_model("initial-exec")));
  std::string failure;
};

} // namespace kerf::sim
