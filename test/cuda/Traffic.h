// Counts what a warp's accesses would cost. Lanes run one after another here,
// so the n-th time that each comes to one site is taken to be one instruction.

#pragma once

#include "test/cuda/Grid.h"

#include <array>
#include <unordered_map>

namespace kerf::sim {

class Traffic {
public:
  void note(bool isShared, Site site, int lane, uintptr_t address, int bytes);
  /// Counts what has been noted, which is all of one warp.
  void settle();

  Counts counts;

private:
  struct Request {
    uint32_t activeLanes = 0;
    std::array<uintptr_t, warpLanes> addresses;
  };
  struct Instruction {
    bool isShared = false;
    int bytes = 0;
    std::array<uint32_t, warpLanes> visits{};
    std::vector<Request> requests;
  };

  std::unordered_map<uint64_t, Instruction> instructions;
};

} // namespace kerf::sim
