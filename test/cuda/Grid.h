// Runs one launch of a kernel.

#pragma once

#include "test/cuda/Machine.h"

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <stdexcept>
#include <vector>

namespace kerf::sim {

inline constexpr int warpLanes = 32;

/// A device address is the host's with this set, so the host cannot use it.
inline constexpr uintptr_t deviceBit = uintptr_t(1) << 55;
inline char *onHost(uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<char *>(address & ~deviceBit);
}

struct Allocation {
  size_t bytes;
  mutable std::atomic<bool> isWrittenByKernels = false;
};

/// The memory that the device can reach, by address.
struct Allocations : std::map<uintptr_t, Allocation> {
  /// Null unless one has all those bytes.
  const value_type *covering(uintptr_t address, size_t bytes) const {
    auto after = upper_bound(address);
    if (after == begin())
      return nullptr;
    const value_type &found = *std::prev(after);
    size_t offset = address - found.first, size = found.second.bytes;
    return offset <= size && bytes <= size - offset ? &found : nullptr;
  }
  bool covers(uintptr_t address, size_t bytes) const {
    return covering(address, bytes);
  }
};

struct Counts {
  /// A request is one instruction of a warp. A sector is 32 bytes.
  uint64_t globalRequests = 0, globalSectors = 0;
  /// A conflict is a pass over the banks beyond the least that the size takes.
  uint64_t sharedRequests = 0, bankConflicts = 0;
  uint64_t tensorInstructions = 0;

  void add(const Counts &other);
};

/// A kernel, in either of the forms that run here.
struct Code {
  /// Runs one thread.
  std::function<void(const char *parameters)> entry;
  /// Of each parameter. They follow each other at multiples of 8 bytes.
  std::vector<int> parameterBytes;
  int maxThreads = 0;
  bool isInterpreted = false, usesEngines = false;
};

struct Grid {
  const Code *code;
  std::vector<char> parameters;
  unsigned blocks, threads, sharedBytes, clusterBlocks = 1;
  /// Whether it may start before the kernel before it has ended.
  bool startsEarly = false;
  /// Of the order of its blocks, and of their warps.
  unsigned seed = 0;
};

struct KernelFault : std::runtime_error {
  using runtime_error::runtime_error;
};

struct Outcome {
  Counts counts;
  /// The memory that the kernel has said it touches.
  std::vector<Global> claims;
};

/// Throws a `KernelFault` for the first check that fails. Counting is slower.
Outcome run(const Grid &grid, const Allocations &memory, bool isCounting);

} // namespace kerf::sim
