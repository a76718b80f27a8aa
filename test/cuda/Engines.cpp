#include "test/cuda/Engines.h"

#include <algorithm>
#include <utility>

namespace kerf::sim {

void Engines::reset() {
  barriers.clear();
  lines.clear();
  for (int warp = 0; warp < maxWarps; ++warp) {
    warps[warp] = {};
    warps[warp].clock[warp] = 1;
  }
}

//===- Barriers -----------------------------------------------------------===//

void Engines::initBarrier(i64 offset, int arrivals, int thread, Site site) {
  shared.write(offset, sizeof(u64), thread, site);
  barriers[offset] = {arrivals, arrivals};
}

Engines::Barrier &Engines::barrierAt(i64 offset, int thread, Site site) {
  shared.read(offset, sizeof(u64), thread, site);
  auto found = barriers.find(offset);
  if (found == barriers.end() || thread >= maxWarps * warpLanes)
    fault(site, "this thread has no barrier at shared byte %lld", offset);
  return found->second;
}

template <typename Clock> static void learn(Clock &own, const Clock &other) {
  std::ranges::transform(own, other, own.begin(), std::ranges::max);
}

void Engines::endPhaseIfDue(Barrier &barrier) {
  if (barrier.missingArrivals > 0 || barrier.missingBytes != 0)
    return;
  ++barrier.phase;
  barrier.missingArrivals = barrier.arrivals;
  barrier.ended = barrier.arrived;
}

void Engines::arrive(i64 offset, int bytes, int thread, Site site) {
  Barrier &barrier = barrierAt(offset, thread, site);
  if (barrier.missingArrivals-- == 0)
    fault(site, "one arrival too many at the barrier at %lld", offset);
  int warp = thread / warpLanes;
  barrier.missingBytes += bytes;
  learn(barrier.arrived, warps[warp].clock);
  ++warps[warp].clock[warp];
  endPhaseIfDue(barrier);
}

bool Engines::tryWait(i64 offset, int parity, int thread, Site site) {
  Barrier &barrier = barrierAt(offset, thread, site);
  if (int(barrier.phase % 2) == parity)
    return false;
  learn(warps[thread / warpLanes].clock, barrier.ended);
  barrier.seen[thread / warpLanes] = barrier.phase;
  return true;
}

//===- Lines --------------------------------------------------------------===//

void Engines::write(i64 offset, const Line &line, i64 barrierOffset, int thread,
                    Site site) {
  Barrier &barrier = barrierAt(barrierOffset, thread, site);
  if (lines.empty())
    lines.resize(shared.size() / lineBytes);
  // No thread may touch the line from now on.
  if (offset < 0 || offset / lineBytes >= std::ssize(lines) ||
      offset % lineBytes != 0 || !lines[offset / lineBytes].barrier)
    shared.beginCopy(offset, lineBytes, thread, site);
  Record &record = lines[offset / lineBytes];
  const Clock &known = warps[thread / warpLanes].clock;
  if (record.readers > 0 ||
      !std::ranges::equal(record.readUntil, known, std::less_equal()))
    fault(site,
          "race: copies to shared byte %lld, which a product may still "
          "be reading",
          offset);
  record.contents = line;
  record.barrier = &barrier;
  record.phase = barrier.phase;
  barrier.missingBytes -= lineBytes;
  endPhaseIfDue(barrier);
}

const Engines::Line &Engines::read(i64 offset, int warp, Site site) {
  size_t number = offset / lineBytes;
  if (number >= lines.size() || !lines[number].barrier)
    fault(site, "multiplies uninitialised shared memory at %lld", offset);
  Record &record = lines[number];
  if (record.barrier->seen[warp] <= record.phase)
    fault(site, "multiplies shared byte %lld while a copy to it is in flight",
          offset);
  ++record.readers;
  warps[warp].uncommitted.push_back(&record);
  return record.contents;
}

void Engines::commit(int warp) {
  warps[warp].groups.push_back(std::exchange(warps[warp].uncommitted, {}));
}

void Engines::await(int number, int pending) {
  Warp &warp = warps[number];
  for (; std::ssize(warp.groups) > pending; warp.groups.pop_front()) {
    for (Record *record : warp.groups.front()) {
      --record->readers;
      record->readUntil[number] = warp.clock[number];
    }
  }
}

bool Engines::isReading(int warp) const {
  return !warps[warp].uncommitted.empty() || !warps[warp].groups.empty();
}

} // namespace kerf::sim
