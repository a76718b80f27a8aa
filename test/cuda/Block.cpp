#include "test/cuda/Block.h"

#include <atomic>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cstdarg>
#include <future>
#include <thread>

namespace kerf::sim {

using enum Thread::State;
namespace context = boost::context;

static constexpr size_t stackBytes = 256 << 10;

Block::Block(const Grid &grid, const Allocations &memory, bool isCounting)
    : grid(grid), memory(memory), threads(grid.threads),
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
      grid.entry(grid.parameters.data());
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

void Block::runWarp(std::span<Thread, warpLanes> lanes) {
  while (true) {
    bool isInWarp = false;
    for (Thread &lane : lanes) {
      thread = &lane;
      lane.fiber = std::move(lane.fiber).resume();
      if (!failure.empty())
        throw KernelFault(failure);
      isInWarp |= lane.state == InWarp;
    }
    if (!isInWarp)
      break;
    expectTogether(lanes, "a warp-wide instruction");
    lanes[0].collective(lanes);
  }
  if (traffic)
    traffic->settle();
}

void Block::run(int blockNumber) {
  running = this;
  number = blockNumber;
  shared.reset();
  for (Thread &self : threads)
    self.hasUnfencedStores = false;
  do {
    for (size_t first = 0; first < threads.size(); first += warpLanes)
      runWarp(std::span(threads).subspan(first).first<warpLanes>());
    expectTogether(threads, "a barrier");
    shared.passBarrier();
  } while (threads[0].state != Done);
}

Counts run(const Grid &grid, const Allocations &memory, bool isCounting) {
  std::atomic<unsigned> next = 1;
  auto drain = [&](Block &block) {
    // From the last, in case a kernel counts on the order.
    for (unsigned taken = next++; taken < grid.blocks; taken = next++)
      block.run(int(grid.blocks - taken));
    return block.traffic ? block.traffic->counts : Counts();
  };
  // The first block runs alone, as it poisons the result.
  Block first(grid, memory, isCounting);
  first.run(0);
  std::vector<std::future<Counts>> helpers;
  for (unsigned i = 1;
       i < std::min(std::thread::hardware_concurrency(), grid.blocks / 4); ++i)
    helpers.push_back(std::async(std::launch::async, [&] {
      Block block(grid, memory, isCounting);
      return drain(block);
    }));
  Counts counts = drain(first);
  for (std::future<Counts> &helper : helpers)
    counts.add(helper.get());
  return counts;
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
void barrier(Site site) { Block::current().wait(AtBarrier, site); }

} // namespace kerf::sim
