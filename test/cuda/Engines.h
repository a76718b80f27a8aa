// What sm_90a does behind its threads' backs: the copy engine writes lines of
// shared memory, tensor cores read them, and barriers in shared memory order
// the two. Each acts at once here, and then checks that nothing but an order
// which the kernel has established could have made it safe.

#pragma once

#include "test/cuda/SharedMemory.h"

#include <array>
#include <deque>
#include <span>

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
  auto operator<=>(const TensorMap &) const = default;
};

class Engines {
public:
  static constexpr int lineBytes = 128, maxWarps = 12;
  using Line = std::array<u16, lineBytes / 2>;

  explicit Engines(SharedMemory &shared) : shared(shared) {}
  void reset();

  void initBarrier(i64 offset, int arrivals, int thread, Site site);
  void arrive(i64 barrier, int bytes, int thread, Site site);
  /// Whether a wait for a phase of `parity` would end. If so, the thread's warp
  /// learns all that came before the phases which have ended.
  bool tryWait(i64 barrier, int parity, int thread, Site site);

  /// The copy engine's write of a line, at the request of `thread`.
  void write(i64 offset, const Line &line, i64 barrier, int thread, Site site);
  /// A tensor core's read, which lasts until its group is awaited.
  const Line &read(i64 offset, int warp, Site site);
  void commit(int warp);
  void await(int warp, int pending);
  bool isReading(int warp) const;

private:
  /// For each warp, how many of its arrivals are known of, plus 1.
  using Clock = std::array<unsigned, maxWarps>;
  struct Barrier {
    int arrivals, missingArrivals;
    i64 missingBytes = 0;
    unsigned phase = 0;
    Clock arrived{}, ended{};
    /// The phases that each warp has seen end.
    Clock seen{};
  };
  struct Record {
    Line contents;
    const Barrier *barrier = nullptr; // Null until it is written.
    unsigned phase = 0;
    /// The reads in flight, and each warp's own clock as its last one ended.
    int readers = 0;
    Clock readUntil{};
  };
  struct Warp {
    Clock clock{};
    std::vector<Record *> uncommitted;
    std::deque<std::vector<Record *>> groups;
  };

  Barrier &barrierAt(i64 offset, int thread, Site site);
  static void endPhaseIfDue(Barrier &barrier);

  SharedMemory &shared;
  std::map<i64, Barrier> barriers;
  std::vector<Record> lines;
  std::array<Warp, maxWarps> warps;
};

} // namespace kerf::sim
