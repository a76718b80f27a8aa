// What sm_90a does behind its threads' backs: the copy engine and the tensor
// cores read and write lines of shared memory, and barriers in shared memory
// order that. A copy ends only when no thread can go on without it. Each access
// is checked against the order that the kernel has established, so a race is
// found whether or not it changes the result.

#pragma once

#include "test/cuda/SharedMemory.h"

#include <array>
#include <deque>

namespace kerf::sim {

/// What the driver was told of a tensor of 16-bit elements.
struct TensorMap {
  struct Axis {
    i64 extent = 1, stride = 0;
    int box = 1, step = 1, lower = 0, upper = 0;
    auto operator<=>(const Axis &) const = default;
  };
  uintptr_t address = 0;
  std::vector<Axis> axes; // From the innermost.
  int pixels = 0;         // 0 unless it is of a conv's windows.
  int swizzleBytes = 0;
  auto operator<=>(const TensorMap &) const = default;
};

class Engines {
public:
  static constexpr int lineBytes = 128;
  /// What reads lines, in groups that a warp commits and awaits.
  enum Reader : uint8_t { TensorCores, CopyEngine };

  Engines(SharedMemory &shared, bool isUsed) : shared(shared), isUsed(isUsed) {}
  void reset();

  void initBarrier(i64 offset, int arrivals, int thread, Site site);
  void arrive(i64 barrier, int bytes, int thread, Site site);
  /// Whether a wait for a phase of `parity` would end. If so, the thread's warp
  /// learns all that came before the phases which have ended.
  bool tryWait(i64 barrier, int parity, int thread, Site site);
  /// All warps learn what any of them knows.
  void passBarrier();

  /// Checks a thread's own access against the engines'. True if that is all: it
  /// reads what the copy engine wrote.
  bool touch(i64 offset, bool isWrite, int thread, Site site) {
    return isUsed && touchLine(offset, isWrite, thread, site);
  }
  /// Lets the engines see what threads have written.
  void fenceProxy(int warp);

  /// Starts a copy to so many `bytes`, and returns where they are.
  char *beginCopy(i64 offset, int bytes, i64 barrier, int thread, Site site);
  /// Ends the oldest copy. False if there is none.
  bool endCopy();

  /// The line of `offset`, which is being read until its group is awaited.
  const char *read(Reader reader, i64 offset, int thread, Site site);
  void commit(Reader reader, int warp);
  void await(Reader reader, int warp, int pending);
  bool isReading(Reader reader, int warp) const;

private:
  static constexpr int maxWarps = 32, maxBarriers = 32;
  /// What is known to have happened: for each warp how often it has signalled,
  /// plus 1, and then for each barrier how many of its phases have ended.
  using Clock = std::array<unsigned, maxWarps + maxBarriers>;
  struct Barrier {
    int slot = 0; // In a clock.
    int arrivals = 0, missingArrivals = 0, parity = 0;
    i64 missingBytes = 0;
    Clock arrived{}, ended{};
  };
  struct Line {
    /// If the copy engine wrote it last: the slot of its barrier, and which of
    /// its phases that counted towards.
    int slot = 0;
    unsigned phase = 0;
    bool isTouchedByThreads = true;
    /// The warps that wrote it with no fence since, and those that have fenced.
    uint32_t unfencedWriters = 0, fencedReaders = 0;
    /// The reads in flight, and each warp's own clock as its last one ended.
    int readers = 0;
    std::array<unsigned, maxWarps> readUntil{};
  };
  struct Reads {
    std::vector<Line *> uncommitted;
    std::deque<std::vector<Line *>> groups;
  };
  struct Warp {
    Clock clock{};
    std::array<Reads, 2> reads; // By `Reader`.
  };
  struct Copy {
    i64 offset;
    int bytes;
    Barrier *barrier;
  };

  Barrier &barrierAt(i64 offset, int thread, Site site);
  static void endPhaseIfDue(Barrier &barrier);
  Line &lineAt(i64 offset, Site site);
  bool touchLine(i64 offset, bool isWrite, int thread, Site site);
  void expectLanded(i64 offset, int thread, const char *verb, Site site);
  void expectUnread(i64 offset, int thread, const char *verb, Site site);

  SharedMemory &shared;
  bool isUsed;
  std::map<i64, Barrier> barriers;
  std::vector<Line> lines;
  std::vector<Warp> warps;
  std::deque<Copy> copies; // In flight.
};

} // namespace kerf::sim
