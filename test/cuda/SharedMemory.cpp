#include "test/cuda/SharedMemory.h"

#include <algorithm>
#include <cstring>
#include <span>

namespace kerf::sim {

/// Stands for all lanes of a warp that has passed a barrier since the access.
static uint16_t warpOf(uint16_t self) {
  return 0x8000 + (self - 1) / warpLanes;
}

/// Stands for several lanes of a warp, with no barrier since.
static uint16_t lanesOf(uint16_t self) {
  return 0x4000 + (self - 1) / warpLanes;
}

static bool isOther(uint16_t thread, uint16_t self) {
  return thread != 0 && thread != self && thread != warpOf(self);
}

SharedMemory::SharedMemory(size_t bytes)
    : states(bytes), writers(bytes), readers(bytes), contents(bytes) {}

void SharedMemory::reset() { std::ranges::fill(states, Unwritten); }

void SharedMemory::passBarrier() {
  std::ranges::fill(writers, 0);
  std::ranges::fill(readers, 0);
  writtenBy.clear();
}

void SharedMemory::passWarpBarrier(int warp) {
  auto [first, end] = writtenBy[warp];
  uint16_t lane = warp * warpLanes + 1;
  for (std::vector<uint16_t> *threads : {&writers, &readers})
    for (uint16_t &self : std::span(*threads).subspan(first, end - first))
      if (self == lanesOf(lane) || (self >= lane && self < lane + warpLanes))
        self = warpOf(lane);
}

void SharedMemory::checkPlace(i64 offset, int bytes, Site site) const {
  if (offset < 0 || offset + bytes > std::ssize(contents))
    fault(site, "shared memory out of bounds: %d bytes at %lld of %zu", bytes,
          offset, contents.size());
  if ((offset & (bytes - 1)) != 0)
    fault(site, "misaligned shared address: %d bytes at %lld", bytes, offset);
}

void SharedMemory::explain(i64 offset, int bytes, uint16_t self, bool isWrite,
                           Site site) const {
  const char *verb = isWrite ? "writes" : "reads";
  for (i64 at = offset; at < offset + bytes; ++at) {
    if (states[at] == InFlight)
      fault(site, "%s shared byte %lld while a copy to it is in flight", verb,
            at);
    if (isOther(writers[at], self))
      fault(site,
            "race: %s shared byte %lld, which thread %d wrote since the last "
            "barrier",
            verb, at, writers[at] - 1);
    if (isWrite && isOther(readers[at], self))
      fault(site,
            "race: writes shared byte %lld, which another thread read since "
            "the last barrier",
            at);
  }
  fault(site, "reads uninitialised shared memory at %lld", offset);
}

/// Most of a product's time goes here, so it is written to vectorise.
template <int Bytes>
char *SharedMemory::readAs(i64 offset, uint16_t self, Site site) {
  using Lanes = uint16_t __attribute__((ext_vector_type(Bytes)));
  Lanes state, writer, reader;
  std::memcpy(&state, &states[offset], sizeof state);
  std::memcpy(&writer, &writers[offset], sizeof writer);
  std::memcpy(&reader, &readers[offset], sizeof reader);
  if (__builtin_reduce_or(
          (state != uint16_t(Written)) |
          ((writer != 0) & (writer != self) & (writer != warpOf(self)))))
    explain(offset, Bytes, self, false, site);
  auto firstLane = uint16_t((self - 1) / warpLanes * warpLanes + 1);
  reader =
      ((reader == 0) | (reader == self) | (reader == warpOf(self)))
          ? Lanes(self)
      : ((reader == lanesOf(self)) | (reader - firstLane < uint16_t(warpLanes)))
          ? Lanes(lanesOf(self))
          : Lanes(severalThreads + 1);
  std::memcpy(&readers[offset], &reader, sizeof reader);
  return &contents[offset];
}

char *SharedMemory::read(i64 offset, int bytes, int thread, Site site) {
  checkPlace(offset, bytes, site);
  for (int i = 0; i < bytes; i += bytes >= 16 ? 16 : 1)
    bytes >= 16 ? readAs<16>(offset + i, thread + 1, site)
                : readAs<1>(offset + i, thread + 1, site);
  return &contents[offset];
}

char *SharedMemory::write(i64 offset, int bytes, int thread, Site site) {
  checkPlace(offset, bytes, site);
  uint16_t self = thread + 1;
  auto &[first, end] =
      writtenBy.try_emplace(thread / warpLanes, offset, offset).first->second;
  first = std::min(first, offset);
  end = std::max(end, offset + bytes);
  int clashes = 0;
  for (i64 at = offset; at < offset + bytes; ++at)
    clashes |= int(states[at] == InFlight) | int(isOther(writers[at], self)) |
               int(isOther(readers[at], self));
  if (clashes)
    explain(offset, bytes, self, true, site);
  return endCopy(offset, bytes, thread);
}

void SharedMemory::beginCopy(i64 offset, int bytes, int thread, Site site) {
  write(offset, bytes, thread, site);
  std::fill_n(&states[offset], bytes, InFlight);
}

void SharedMemory::writeForEngine(i64 offset, int bytes, int thread,
                                  Site site) {
  write(offset, bytes, thread, site);
  std::fill_n(&writers[offset], bytes, 0);
}

char *SharedMemory::endCopy(i64 offset, int bytes, int thread) {
  std::fill_n(&states[offset], bytes, Written);
  std::fill_n(&writers[offset], bytes, thread + 1);
  return &contents[offset];
}

} // namespace kerf::sim
