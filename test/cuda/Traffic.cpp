#include "test/cuda/Traffic.h"

#include <algorithm>
#include <span>

namespace kerf::sim {
namespace {

constexpr int sectorBytes = 32, banks = 32, bankBytes = 4;

/// The distinct `unit`s that the active ones of `count` lanes from `first`
/// start in, which it leaves at the front of `units`.
std::span<uintptr_t> distinctUnits(std::array<uintptr_t, warpLanes> &units,
                                   const uintptr_t *addresses, uint32_t active,
                                   int first, int count, int unit) {
  auto *end = units.begin();
  for (int lane = first; lane < first + count; ++lane)
    if (uintptr_t number = addresses[lane] / unit;
        (active >> lane & 1) && std::find(units.begin(), end, number) == end)
      *end++ = number;
  return {units.begin(), end};
}

/// The banks serve 128 bytes at a time: a warp's words, half a warp's pairs of
/// them, or a quarter's fours. Lanes that want the same word share it.
uint64_t conflictsIn(const uintptr_t *addresses, uint32_t active, int bytes) {
  int unit = std::max(bytes, bankBytes), together = banks * bankBytes / unit;
  uint64_t conflicts = 0;
  std::array<uintptr_t, warpLanes> units;
  for (int first = 0; first < warpLanes; first += together) {
    std::array<int, banks> passes{};
    int most = 1;
    for (uintptr_t number :
         distinctUnits(units, addresses, active, first, together, unit))
      most = std::max(most, ++passes[number % together]);
    conflicts += most - 1;
  }
  return conflicts;
}

} // namespace

void Counts::add(const Counts &other) {
  globalRequests += other.globalRequests;
  globalSectors += other.globalSectors;
  sharedRequests += other.sharedRequests;
  bankConflicts += other.bankConflicts;
  tensorInstructions += other.tensorInstructions;
}

void Traffic::note(bool isShared, Site site, int lane, uintptr_t address,
                   int bytes) {
  Instruction &instruction =
      instructions[uint64_t(site.line) << 32 | site.column << 1 | isShared];
  instruction.isShared = isShared;
  instruction.bytes = bytes;
  uint32_t visit = instruction.visits[lane]++;
  if (visit == instruction.requests.size())
    instruction.requests.emplace_back();
  instruction.requests[visit].activeLanes |= 1U << lane;
  instruction.requests[visit].addresses[lane] = address;
}

void Traffic::settle() {
  std::array<uintptr_t, warpLanes> units;
  for (auto &[site, instruction] : instructions) {
    for (const auto &[active, addresses] : instruction.requests) {
      ++(instruction.isShared ? counts.sharedRequests : counts.globalRequests);
      if (instruction.isShared)
        counts.bankConflicts +=
            conflictsIn(addresses.data(), active, instruction.bytes);
      else
        counts.globalSectors += distinctUnits(units, addresses.data(), active,
                                              0, warpLanes, sectorBytes)
                                    .size();
    }
    instruction.requests.clear();
    instruction.visits = {};
  }
}

} // namespace kerf::sim
