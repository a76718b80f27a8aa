#include "test/cuda/Engines.h"

#include <algorithm>
#include <climits>
#include <span>
#include <utility>

namespace kerf::sim {

void Engines::reset() {
  if (!isUsed)
    return;
  barriers.clear();
  copies.clear();
  lines.assign(shared.size() / lineBytes + 1, {});
  warps.assign(maxWarps, {});
  for (int warp = 0; warp < maxWarps; ++warp)
    warps[warp].clock[warp] = 1;
}

//===- Barriers -----------------------------------------------------------===//

void Engines::initBarrier(i64 offset, int arrivals, int thread, Site site) {
  shared.write(offset, sizeof(u64), thread, site);
  auto [entry, isNew] = barriers.try_emplace(offset);
  if (barriers.size() > maxBarriers)
    fault(site, "only %d barriers are simulated", maxBarriers);
  Barrier &barrier = entry->second;
  if (isNew)
    barrier.slot = maxWarps + int(barriers.size()) - 1;
  barrier.arrivals = barrier.missingArrivals = arrivals;
  barrier.parity = 0;
}

Engines::Barrier &Engines::barrierAt(i64 offset, int thread, Site site) {
  shared.read(offset, sizeof(u64), thread, site);
  auto found = barriers.find(offset);
  if (found == barriers.end())
    fault(site, "there is no barrier at shared byte %lld", offset);
  return found->second;
}

template <typename Clock> static void learn(Clock &own, const Clock &other) {
  std::ranges::transform(own, other, own.begin(), std::ranges::max);
}

void Engines::endPhaseIfDue(Barrier &barrier) {
  if (barrier.missingArrivals > 0 || barrier.missingBytes != 0)
    return;
  barrier.parity ^= 1;
  barrier.missingArrivals = barrier.arrivals;
  ++barrier.arrived[barrier.slot];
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
  if (barrier.parity == parity)
    return false;
  learn(warps[thread / warpLanes].clock, barrier.ended);
  return true;
}

void Engines::passBarrier() {
  Clock all{};
  for (const Warp &warp : warps)
    learn(all, warp.clock);
  for (Warp &warp : warps) {
    warp.clock = all;
    ++warp.clock[&warp - warps.data()];
  }
}

//===- Lines --------------------------------------------------------------===//

Engines::Line &Engines::lineAt(i64 offset, Site site) {
  if (offset < 0 || offset >= i64(shared.size()))
    fault(site, "shared memory out of bounds: byte %lld of %zu", offset,
          shared.size());
  return lines[offset / lineBytes];
}

void Engines::expectLanded(i64 offset, int thread, const char *verb,
                           Site site) {
  const Line &line = lineAt(offset, site);
  if (line.slot && warps[thread / warpLanes].clock[line.slot] < line.phase)
    fault(site, "%s shared byte %lld while a copy to it is in flight", verb,
          offset);
}

void Engines::expectUnread(i64 offset, int thread, const char *verb,
                           Site site) {
  const Line &line = lineAt(offset, site);
  std::span known = std::span(warps[thread / warpLanes].clock).first(maxWarps);
  if (line.readers > 0 ||
      !std::ranges::equal(line.readUntil, known, std::less_equal()))
    fault(site,
          "race: %s shared byte %lld, which a product or a copy may still be "
          "reading",
          verb, offset);
}

bool Engines::touchLine(i64 offset, bool isWrite, int thread, Site site) {
  expectLanded(offset, thread, isWrite ? "writes" : "reads", site);
  Line &line = lineAt(offset, site);
  int warp = thread / warpLanes;
  if (!isWrite && line.slot) {
    line.readUntil[warp] = warps[warp].clock[warp];
    return true;
  }
  line.isTouchedByThreads = true;
  if (!isWrite)
    return false;
  expectUnread(offset, thread, "writes", site);
  line.slot = 0;
  line.unfencedWriters |= 1U << warp;
  line.fencedReaders = 0;
  return false;
}

void Engines::fenceProxy(int warp) {
  for (Line &line : lines) {
    line.unfencedWriters &= ~(1U << warp);
    line.fencedReaders |= 1U << warp;
  }
}

char *Engines::beginCopy(i64 offset, int bytes, i64 barrierOffset, int thread,
                         Site site) {
  Barrier &barrier = barrierAt(barrierOffset, thread, site);
  if (offset % lineBytes != 0)
    fault(site, "misaligned shared address: a box at %lld", offset);
  for (i64 at = offset; at < offset + bytes; at += lineBytes) {
    expectUnread(at, thread, "copies to", site);
    Line &line = lineAt(at, site);
    if (std::exchange(line.isTouchedByThreads, false))
      shared.writeForEngine(at, lineBytes, thread, site);
    line.slot = barrier.slot;
    line.phase = UINT_MAX;
    line.unfencedWriters = 0;
  }
  copies.push_back({offset, bytes, &barrier});
  return shared.at(offset);
}

bool Engines::endCopy() {
  if (copies.empty())
    return false;
  auto [offset, bytes, barrier] = copies.front();
  copies.pop_front();
  for (i64 at = offset; at < offset + bytes; at += lineBytes)
    lines[at / lineBytes].phase = barrier->arrived[barrier->slot] + 1;
  barrier->missingBytes -= bytes;
  endPhaseIfDue(*barrier);
  return true;
}

const char *Engines::read(Reader reader, i64 offset, int thread, Site site) {
  int warp = thread / warpLanes;
  expectLanded(offset, thread,
               reader == TensorCores ? "multiplies" : "copies from", site);
  Line &line = lineAt(offset, site);
  i64 start = offset / lineBytes * lineBytes;
  if (!line.slot)
    shared.read(start, lineBytes, SharedMemory::severalThreads, site);
  if (line.unfencedWriters && !(line.fencedReaders >> warp & 1))
    fault(site,
          "an engine reads shared byte %lld with no fence after a thread's "
          "write",
          offset);
  ++line.readers;
  warps[warp].reads[reader].uncommitted.push_back(&line);
  return shared.at(start);
}

void Engines::commit(Reader reader, int warp) {
  Reads &reads = warps[warp].reads[reader];
  reads.groups.push_back(std::exchange(reads.uncommitted, {}));
}

void Engines::await(Reader reader, int warp, int pending) {
  auto &groups = warps[warp].reads[reader].groups;
  for (; std::ssize(groups) > pending; groups.pop_front()) {
    for (Line *line : groups.front()) {
      --line->readers;
      line->readUntil[warp] = warps[warp].clock[warp];
    }
  }
}

bool Engines::isReading(Reader reader, int warp) const {
  if (!isUsed)
    return false;
  const Reads &reads = warps[warp].reads[reader];
  return !reads.uncommitted.empty() || !reads.groups.empty();
}

} // namespace kerf::sim
