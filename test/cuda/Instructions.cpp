// The instructions of Machine.h that touch memory, or the registers of a warp.

#include "test/cuda/Block.h"
#include "test/cuda/Fragments.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>

namespace kerf::sim {

using Warp = std::span<Thread, warpLanes>;

static void count(bool isShared, Site site, const Thread &thread,
                  uintptr_t address, int bytes) {
  if (std::optional<Traffic> &traffic = Block::current().traffic)
    traffic->note(isShared, site, thread.number % warpLanes, address, bytes);
}

//===- Global memory ------------------------------------------------------===//

static bool isInput(Access access) {
  return access == Access::Constant || access == Access::Input;
}

char *claim(const char *address, i64 bytes, Access access, Site site) {
  Block &block = Block::current();
  auto number = reinterpret_cast<uintptr_t>(address);
  char *begin = onHost(number);
  if (block.thread == block.leader())
    block.claims.push_back({begin, bytes, 0, access});
  bool isFirst = block.isFirst && block.thread == block.leader();
  if (!isFirst && access != Access::Workspace)
    return begin;
  if (bytes < 0 || (bytes > 0 && !block.memory.covers(number, bytes)))
    fault(site, "the %lld bytes at %p are not all memory of the device", bytes,
          address);
  if (isInput(access) || access == Access::Workspace)
    return begin;
  for (const Global &input : block.claims) {
    bool isOtherWindow = access == Access::Window && input.begin == begin &&
                         input.bytes == bytes;
    if (isInput(input.access) && input.bytes > 0 &&
        begin < input.begin + input.bytes && input.begin < begin + bytes &&
        !isOtherWindow)
      fault(site, "the result overlaps an input");
  }
  // What an earlier kernel left there must not pass for this one's result.
  if (access == Access::Output)
    std::memset(begin, 0xff, bytes);
  return begin;
}

void claimRuns(const Global &whole, i64 first, i64 run, i64 pitch) {
  Block &block = Block::current();
  Block::Runs runs{whole.begin, whole.bytes, first, run, pitch};
  if (run == 0 || std::ranges::find(block.windows, runs) != block.windows.end())
    return;
  block.windows.push_back(runs);
  if (block.isFirst)
    for (i64 start = first; start + run <= whole.bytes; start += pitch)
      std::memset(whole.begin + start, 0xff, run);
}

/// How many of the `bytes` at `at` are in the kernel's own windows.
static i64 bytesInWindows(const Global &at, int bytes) {
  i64 count = 0;
  for (const Block::Runs &runs : Block::current().windows)
    for (i64 offset = at.offset;
         runs.begin == at.begin && offset < at.offset + bytes; ++offset)
      count +=
          offset >= runs.first && (offset - runs.first) % runs.pitch < runs.run;
  return count;
}

/// The checks that hold for threads and for the copy engine alike.
static void checkAccess(const Global &at, int bytes, bool isWrite, Site site) {
  if (at.offset < 0 || at.offset + bytes > at.bytes)
    fault(site,
          "global memory out of bounds: %d bytes at %lld of a tensor of %lld",
          bytes, at.offset, at.bytes);
  if (isWrite && isInput(at.access))
    fault(site, "writes to an input");
  if (at.access == Access::Window && bytesInWindows(at, bytes) != bytes)
    fault(site, "leaves its window: %d bytes at %lld", bytes, at.offset);
  if (at.access == Access::Input && bytesInWindows(at, bytes) != 0)
    fault(site, "reads its own window through the read-only cache");
  if (at.access != Access::Constant &&
      !Block::current().thread->hasAwaitedPredecessor)
    fault(site,
          "race: touches global memory before the kernel before has ended");
}

Global locate(u64 address, bool isWrite, Site site) {
  const auto *found = Block::current().memory.covering(address, 0);
  if (!found)
    fault(site, "global memory out of bounds: %#llx is in no allocation",
          address);
  const auto &[begin, allocation] = *found;
  if (isWrite && !allocation.isWrittenByKernels)
    allocation.isWrittenByKernels = true;
  return {onHost(begin), i64(allocation.bytes), i64(address - begin),
          allocation.isWrittenByKernels ? Access::Workspace : Access::Constant};
}

char *touchForEngine(u64 address, int bytes, bool isWrite, Site site) {
  char *host = onHost(address);
  if (Block::current().grid.code->isInterpreted) {
    checkAccess(locate(address, isWrite, site), bytes, isWrite, site);
    return host;
  }
  for (Global input : Block::current().claims) {
    input.offset = host - input.begin;
    if (isInput(input.access) && input.offset >= 0 &&
        input.offset + bytes <= input.bytes) {
      checkAccess(input, bytes, isWrite, site);
      return host;
    }
  }
  fault(site, "global memory out of bounds: a box leaves the kernel's inputs");
}

char *touchGlobal(const Global &at, int bytes, bool isWrite, Site site) {
  checkAccess(at, bytes, isWrite, site);
  char *host = at.begin + at.offset;
  auto address = reinterpret_cast<uintptr_t>(host);
  if ((address & (bytes - 1)) != 0)
    fault(site, "misaligned global address: %d bytes at %lld", bytes,
          at.offset);
  Thread &thread = *Block::current().thread;
  thread.hasUnfencedStores |= isWrite;
  count(false, site, thread, address, bytes);
  return host;
}

void fence() { Block::current().thread->hasUnfencedStores = false; }

int arrive(const Global &counter, int count, Site site) {
  for (const Thread &thread : Block::current().threads)
    if (thread.hasUnfencedStores)
      fault(site,
            "signals other blocks, but thread %d has stores with no fence "
            "after them",
            thread.number);
  std::atomic_ref<int> value(
      *reinterpret_cast<int *>(touchGlobal(counter, sizeof(int), true, site)));
  int before = value;
  while (!value.compare_exchange_weak(before,
                                      before == count - 1 ? 0 : before + 1))
    ;
  if (before < 0 || before >= count)
    fault(site, "a counter of %d arrivals was at %d", count, before);
  return before;
}

//===- Shared memory ------------------------------------------------------===//

char *touchShared(i64 offset, int rank, int bytes, bool isWrite, Site site) {
  constexpr int maxThreads = 1024;
  Block &block = Block::current();
  if (rank >= std::ssize(block.cluster))
    fault(site, "its cluster has no block %d", rank);
  Block &owner = rank < 0 ? block : block.cluster[rank];
  int thread = block.thread->number;
  if (&owner != &block) {
    if (!owner.hasPassedClusterBarrier)
      fault(site, "reaches into block %d, which may not have started", rank);
    thread += (block.number % int(block.cluster.size()) + 1) * maxThreads;
  }
  count(true, site, *block.thread, offset, bytes);
  if (&owner == &block && block.engines.touch(offset, isWrite, thread, site))
    return block.shared.at(offset);
  return isWrite ? owner.shared.write(offset, bytes, thread, site)
                 : owner.shared.read(offset, bytes, thread, site);
}

void copyAsync(i64 to, const char *from, int bytes, Site site) {
  Block &block = Block::current();
  Thread &thread = *block.thread;
  count(true, site, thread, to, bytes);
  block.engines.touch(to, /*isWrite=*/true, thread.number, site);
  block.shared.beginCopy(to, bytes, thread.number, site);
  thread.copies.push_back({to, from, bytes, thread.committedGroups});
}

void commitCopies() { ++Block::current().thread->committedGroups; }

/// A copy lands as late as it may.
void awaitCopies(int pending, Site) {
  Block &block = Block::current();
  Thread &thread = *block.thread;
  std::erase_if(thread.copies, [&](const Thread::Copy &copy) {
    if (copy.group >= thread.committedGroups - pending)
      return false;
    char *to = block.shared.endCopy(copy.to, copy.bytes, thread.number);
    copy.from ? std::memcpy(to, copy.from, copy.bytes)
              : std::memset(to, 0, copy.bytes);
    return true;
  });
}

//===- Warps --------------------------------------------------------------===//

template <typename T> static T &registerOf(const Thread &lane, int position) {
  return static_cast<T *>(lane.registers)[position];
}

static void shuffleAll(Warp lanes) {
  u64 given[warpLanes];
  for (int lane = 0; lane < warpLanes; ++lane)
    given[lane] = registerOf<u64>(lanes[lane], 0);
  for (const Thread &lane : lanes)
    registerOf<u64>(lane, 0) = given[lane.argument];
}

void shuffle(u64 *registers, int sourceLane, Site site) {
  if (sourceLane < 0 || sourceLane >= warpLanes)
    fault(site, "shuffles with lane %d, which is not in the warp", sourceLane);
  Block::current().join(shuffleAll, registers, sourceLane, site);
}

static void voteAll(Warp lanes) {
  u32 votes = 0;
  for (int lane = 0; lane < warpLanes; ++lane)
    votes |= u32(registerOf<u32>(lanes[lane], 0) != 0) << lane;
  for (const Thread &lane : lanes)
    registerOf<u32>(lane, 0) = votes;
}

void ballot(u32 *registers, Site site) {
  Block::current().join(voteAll, registers, 0, site);
}

namespace {
struct MatrixMove {
  u32 *registers;
  int count;
};
} // namespace

template <bool IsStore, bool IsTransposed> static void moveAll(Warp lanes) {
  constexpr int side = 8, rowBytes = 16;
  Block &block = Block::current();
  int matrices = registerOf<MatrixMove>(lanes[0], 0).count;
  u16 *rows[warpLanes];
  for (Thread &lane : lanes.first(size_t(matrices) * side)) {
    block.thread = &lane;
    count(true, lane.site, lane, lane.argument, rowBytes);
    block.engines.touch(lane.argument, IsStore, lane.number, lane.site);
    rows[&lane - lanes.data()] = reinterpret_cast<u16 *>(
        IsStore ? block.shared.write(lane.argument, rowBytes, lane.number,
                                     lane.site)
                : block.shared.read(lane.argument, rowBytes,
                                    SharedMemory::severalThreads, lane.site));
  }
#pragma unroll
  for (int lane = 0; lane < warpLanes; ++lane) {
    auto *held = reinterpret_cast<u16 *>(
        registerOf<MatrixMove>(lanes[lane], 0).registers);
    for (int i = 0; i < 2 * matrices; ++i) {
      Cell cell = loadedCell(lane, i, IsTransposed);
      u16 &element = rows[cell.row][cell.column];
      (IsStore ? element : held[i]) = IsStore ? held[i] : element;
    }
  }
}

void loadMatrices(u32 *registers, int count, i64 row, bool isTransposed,
                  Site site) {
  MatrixMove move{registers, count};
  Block::current().join(isTransposed ? moveAll<false, true>
                                     : moveAll<false, false>,
                        &move, row, site);
}

void storeMatrices(u32 *registers, int count, i64 row, bool isTransposed,
                   Site site) {
  MatrixMove move{registers, count};
  Block::current().join(isTransposed ? moveAll<true, true>
                                     : moveAll<true, false>,
                        &move, row, site);
}

template <Operand Kind> static auto factorOf(const Thread &lane, int position) {
  using enum Operand;
  if constexpr (Kind == F16)
    return float(registerOf<_Float16>(lane, position));
  else if constexpr (Kind == BF16)
    return toFloat(registerOf<bf16>(lane, position));
  else if constexpr (Kind == TF32)
    return std::bit_cast<float>(registerOf<u32>(lane, position) & ~0x1fffU);
  else // Sums of bytes wrap around.
    return u32(
        registerOf<std::conditional_t<Kind == S8, i8, u8>>(lane, position));
}

template <Operand Lhs, Operand Rhs = Lhs> static void multiplyAll(Warp lanes) {
  using Sum = decltype(factorOf<Lhs>(lanes[0], 0));
  constexpr int perWord = std::is_integral_v<Sum> ? 4
                          : Lhs == Operand::TF32  ? 1
                                                  : 2,
                depth = 8 * perWord;
  using Row = Sum __attribute__((ext_vector_type(8)));
  Sum lhs[16][depth];
  Row rhs[depth], sums[16];
  auto cellOf = [](Row *matrix, Cell cell) -> Sum & {
    return reinterpret_cast<Sum *>(&matrix[cell.row])[cell.column];
  };
#pragma unroll
  for (int lane = 0; lane < warpLanes; ++lane) {
    for (int i = 0; i < 4; ++i)
      cellOf(sums, sumCell(lane, i)) = registerOf<Sum>(lanes[lane], i);
    for (int i = 0; i < 4 * perWord; ++i) {
      Cell cell = lhsCell(lane, i, perWord);
      lhs[cell.row][cell.column] = factorOf<Lhs>(lanes[lane], 4 * perWord + i);
    }
    for (int i = 0; i < 2 * perWord; ++i)
      cellOf(rhs, rhsCell(lane, i, perWord)) =
          factorOf<Rhs>(lanes[lane], 8 * perWord + i);
  }
  for (int k = 0; k < depth; ++k)
    for (int row = 0; row < 16; ++row)
      sums[row] += lhs[row][k] * rhs[k];
  for (int lane = 0; lane < warpLanes; ++lane)
    for (int i = 0; i < 4; ++i)
      registerOf<Sum>(lanes[lane], i) = cellOf(sums, sumCell(lane, i));
  if (std::optional<Traffic> &traffic = Block::current().traffic)
    ++traffic->counts.tensorInstructions;
}

static Collective multiplierFor(Operand lhs, Operand rhs) {
  using enum Operand;
  if (lhs == S8)
    return rhs == S8 ? multiplyAll<S8> : multiplyAll<S8, U8>;
  if (lhs == U8)
    return rhs == U8 ? multiplyAll<U8> : multiplyAll<U8, S8>;
  return lhs == F16    ? multiplyAll<F16>
         : lhs == BF16 ? multiplyAll<BF16>
                       : multiplyAll<TF32>;
}

void mma(u32 *registers, Operand lhs, Operand rhs, Site site) {
  Block::current().join(multiplierFor(lhs, rhs), registers, 0, site);
}

} // namespace kerf::sim
