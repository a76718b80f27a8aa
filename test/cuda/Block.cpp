#include "test/cuda/Block.h"

#include <algorithm>
#include <atomic>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cstdarg>
#include <future>
#include <numeric>
#include <random>
#include <thread>

namespace kerf::sim {

using enum Thread::State;
namespace context = boost::context;

static constexpr size_t stackBytes = 256 << 10;

static std::vector<size_t> shuffled(size_t count, unsigned seed) {
  std::vector<size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::minstd_rand(seed + 1));
  return order;
}

Block::Block(const Grid &grid, const Allocations &memory, Cluster &cluster,
             bool isCounting)
    : grid(grid), memory(memory), cluster(cluster), threads(grid.threads),
      shared(grid.sharedBytes) {
  if (isCounting)
    traffic.emplace();
  for (Thread &self : threads) {
    self.number = int(&self - threads.data());
    self.fiber = {
        std::allocator_arg, context::protected_fixedsize_stack(stackBytes),
        [this, &self](context::fiber &&scheduler) {
          self.scheduler = std::move(scheduler);
          // Stacks that all start on a page would evict each other.
          void *volatile stagger = alloca(self.number % 16 * 256 + 16);
          static_cast<void>(stagger);
          work(self);
          return std::move(self.scheduler);
        }};
  }
}

/// A fiber serves the same thread of block after block.
void Block::work(Thread &self) {
  while (true) {
    try {
      grid.code->entry(grid.parameters.data());
      if (!self.copies.empty())
        fault(self.site, "ends with copies in flight");
    } catch (const KernelFault &fault) {
      failure = fault.what();
    }
    wait(Done, {});
  }
}

void Block::wait(Thread::State state, Site site) {
  Thread &self = *thread;
  self.state = state;
  self.site = site;
  self.scheduler = std::move(self.scheduler).resume();
}

void Block::join(Collective collective, void *registers, i64 argument,
                 Site site) {
  thread->collective = collective;
  thread->registers = registers;
  thread->argument = argument;
  wait(InWarp, site);
}

void Block::expectTogether(std::span<Thread> these, const char *what) {
  const Thread &first = these.front();
  for (Thread &other : these) {
    if (other.state == first.state && other.site.line == first.site.line)
      continue;
    thread = &other;
    fault(other.state == Done ? first.site : other.site,
          "divergence at %s: thread %d is elsewhere", what, first.number);
  }
}

bool Block::runWarp(std::span<Thread, warpLanes> lanes) {
  bool hasMoved = false;
  while (true) {
    bool isInWarp = false;
    for (Thread &lane : lanes) {
      thread = &lane;
      if (lane.state == AtPhase &&
          engines.tryWait(lane.argument, lane.parity, lane.number, lane.site))
        lane.state = Ready;
      if (lane.state != Ready)
        continue;
      hasMoved = true;
      lane.fiber = std::move(lane.fiber).resume();
      if (!failure.empty())
        throw KernelFault(failure);
      isInWarp |= lane.state == InWarp;
    }
    if (!isInWarp)
      break;
    expectTogether(lanes, "a warp-wide instruction");
    lanes[0].collective(lanes);
    for (Thread &lane : lanes)
      lane.state = Ready;
  }
  if (traffic && hasMoved)
    traffic->settle();
  return hasMoved;
}

Thread *Block::find(Thread::State state) {
  auto found = std::ranges::find(threads, state, &Thread::state);
  if (found == threads.end())
    return nullptr;
  running = this;
  return thread = &*found;
}

void Block::passBarrier() {
  shared.passBarrier();
  engines.passBarrier();
  for (Thread &self : threads)
    self.state = Ready;
}

bool Block::advance() {
  running = this;
  bool hasMoved = false;
  for (size_t warp : warpOrder)
    hasMoved |= runWarp(
        std::span(threads).subspan(warp * warpLanes).first<warpLanes>());
  if (find(AtBarrier) && !find(AtPhase)) {
    expectTogether(threads, "a barrier");
    passBarrier();
  }
  return hasMoved;
}

void Block::begin(int blockNumber) {
  number = blockNumber;
  hasPassedClusterBarrier = false;
  claims.clear();
  warpOrder = shuffled(threads.size() / warpLanes, grid.seed + number);
  shared.reset();
  engines.reset();
  passBarrier();
  for (Thread &self : threads) {
    self.hasUnfencedStores = self.hasUnfencedSums = false;
    self.hasAwaitedPredecessor = !grid.startsEarly;
  }
}

void Block::end() {
  find(Done);
  // The next kernel waits for this one alone, and counts on it for the others.
  if (std::ranges::none_of(threads, &Thread::hasAwaitedPredecessor))
    fault({}, "ends with no wait for the kernel before");
  for (size_t warp : warpOrder)
    if (engines.isReading(Engines::CopyEngine, int(warp)))
      fault({}, "ends with copies in flight");
  isFirst = false;
}

void Block::run(Cluster &cluster, int first) {
  for (Block &block : cluster)
    block.begin(first++);
  auto findAny = [&](Thread::State state) -> Thread * {
    for (Block &block : cluster)
      if (Thread *found = block.find(state))
        return found;
    return nullptr;
  };
  while (true) {
    bool hasMoved = false;
    for (Block &block : cluster)
      hasMoved |= block.advance();
    for (Block &block : cluster)
      hasMoved = hasMoved || block.engines.endCopy();
    if (hasMoved)
      continue;
    if (Thread *stuck = findAny(AtPhase))
      fault(stuck->site, "deadlock: waits for a phase that never ends");
    Thread *waiting = findAny(AtClusterBarrier);
    if (!waiting)
      break;
    if (findAny(Done))
      fault(waiting->site, "divergence at a cluster's barrier: it has ended");
    for (Block &block : cluster) {
      block.passBarrier();
      block.hasPassedClusterBarrier = true;
    }
  }
  for (Block &block : cluster)
    block.end();
}

Outcome run(const Grid &grid, const Allocations &memory, bool isCounting) {
  unsigned clusters = grid.blocks / grid.clusterBlocks;
  std::vector<size_t> order = shuffled(clusters, grid.seed);
  std::atomic<unsigned> next = 1;
  auto fill = [&](Block::Cluster &cluster) {
    while (cluster.size() < grid.clusterBlocks)
      cluster.emplace_back(grid, memory, cluster, isCounting);
  };
  auto drain = [&](Block::Cluster &cluster) {
    for (unsigned taken = next++; taken < clusters; taken = next++)
      Block::run(cluster, int(order[taken] * grid.clusterBlocks));
    Counts counts;
    for (const Block &block : cluster)
      counts.add(block.traffic ? block.traffic->counts : Counts());
    return counts;
  };
  // The first cluster runs alone, as its first block poisons the result.
  Block::Cluster first;
  fill(first);
  first.front().isFirst = true;
  Block::run(first, int(order[0] * grid.clusterBlocks));
  std::vector<std::future<Counts>> helpers;
  for (unsigned i = 1;
       i < std::min(std::thread::hardware_concurrency(), clusters / 4); ++i)
    helpers.push_back(std::async(std::launch::async, [&] {
      Block::Cluster cluster;
      fill(cluster);
      return drain(cluster);
    }));
  Counts counts = drain(first);
  for (std::future<Counts> &helper : helpers)
    counts.add(helper.get());
  return {counts, first.front().claims};
}

//===- For kernels --------------------------------------------------------===//

void fault(Site site, const char *format, ...) {
  char what[256], whole[320];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(what, sizeof what, format, arguments);
  va_end(arguments);
  snprintf(whole, sizeof whole, "line %d, block %d, thread %d: %s", site.line,
           blockNumber(), threadNumber(), what);
  throw KernelFault(whole);
}

int threadNumber() { return Block::current().thread->number; }
int blockNumber() { return Block::current().number; }
int blockCount() { return int(Block::current().grid.blocks); }
void awaitPredecessor() {
  Block::current().thread->hasAwaitedPredecessor = true;
}
void beginPhase(i64 phase) { Block::current().isFirst &= phase == 0; }
void barrier(Site site) { Block::current().wait(AtBarrier, site); }

} // namespace kerf::sim
