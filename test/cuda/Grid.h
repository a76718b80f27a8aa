// Runs one launch of a kernel.

#pragma once

#include "test/cuda/Machine.h"

#include <cstdint>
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

/// The memory that the device can reach: sizes, by address.
struct Allocations : std::map<uintptr_t, size_t> {
  bool covers(uintptr_t address, size_t bytes) const {
    auto after = upper_bound(address);
    if (after == begin())
      return false;
    auto [first, size] = *std::prev(after);
    return address - first <= size && bytes <= size - (address - first);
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

struct Grid {
  void (*entry)(const u64 *parameters);
  std::vector<u64> parameters;
  unsigned blocks, threads, sharedBytes, clusterBlocks = 1;
  /// Whether it may start before the kernel before it has ended.
  bool startsEarly = false;
};

struct KernelFault : std::runtime_error {
  using runtime_error::runtime_error;
};

/// Throws a `KernelFault` for the first check that fails. Counting is slower.
Counts run(const Grid &grid, const Allocations &memory, bool isCounting);

} // namespace kerf::sim
