// One block, as it runs. Each of its threads is a fiber, which runs until it
// must wait for others.

#pragma once

#include "test/cuda/Engines.h"
#include "test/cuda/Traffic.h"

#include <boost/context/fiber.hpp>
#include <optional>
#include <span>

namespace kerf::sim {

struct Thread;
/// What a warp does together, once all its lanes have come.
using Collective = void (*)(std::span<Thread, warpLanes> lanes);

struct Thread {
  enum class State : uint8_t {
    Ready,
    InWarp,
    AtBarrier,
    AtClusterBarrier,
    AtPhase,
    Done
  };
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
  i64 argument = 0; // Of that; or the barrier whose phase it waits for.
  int parity = 0;

  std::vector<Copy> copies; // In flight.
  int committedGroups = 0;
  bool hasUnfencedStores = false, hasUnfencedSums = false;
  bool hasAwaitedPredecessor = false;
  boost::context::fiber fiber, scheduler;
};

class Block {
public:
  using Cluster = std::deque<Block>;
  Block(const Grid &grid, const Allocations &memory, Cluster &cluster,
        bool isCounting);
  /// Runs the blocks from number `first` on, side by side.
  static void run(Cluster &cluster, int first);

  /// The one that this CPU is running.
  static Block &current() { return *running; }
  /// The thread that runs first.
  const Thread *leader() const { return &threads[warpOrder[0] * warpLanes]; }
  /// Suspends the running thread at `site`.
  void wait(Thread::State state, Site site);
  /// The same, until its whole warp has come and done `collective`.
  void join(Collective collective, void *registers, i64 argument, Site site);

  const Grid &grid;
  const Allocations &memory;
  Cluster &cluster;
  int number = 0;
  /// Whether it is the first of its kernel to run, and so spoils the results.
  bool isFirst = false;
  bool hasPassedClusterBarrier = false;
  std::vector<Thread> threads;
  Thread *thread = nullptr; // The running one.
  SharedMemory shared;
  Engines engines{shared, grid.code->usesEngines};
  std::optional<Traffic> traffic;
  /// What the leader has claimed.
  std::vector<Global> claims;
  /// What the kernel writes of tensors that it shares with others.
  struct Runs {
    char *begin;
    i64 bytes, first, run, pitch;
    bool operator==(const Runs &) const = default;
  };
  std::vector<Runs> windows;

private:
  void work(Thread &self);
  void begin(int blockNumber);
  void end();
  /// Until all its lanes wait for other warps, or are done. False if none could
  /// move.
  bool runWarp(std::span<Thread, warpLanes> lanes);
  /// Until no thread can move. False if none could.
  bool advance();
  void passBarrier();
  /// The first thread in `state`, which becomes the running one; or null.
  Thread *find(Thread::State state);
  void expectTogether(std::span<Thread> these, const char *what);

  static inline thread_local Block *running
      __attribute__((tls_model("initial-exec")));
  std::vector<size_t> warpOrder;
  std::string failure;
};

} // namespace kerf::sim
