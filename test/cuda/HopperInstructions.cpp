// The instructions of Machine.h that only sm_90a has.

#include "test/cuda/Block.h"
#include "test/cuda/Fragments.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace kerf::sim {

using Warp = std::span<Thread, warpLanes>;
using enum Engines::Reader;

static Engines &engines() { return Block::current().engines; }
static int warpNumber() { return threadNumber() / warpLanes; }

//===- Barriers -----------------------------------------------------------===//

void warpBarrier(Site site) {
  Block::current().join(
      [](Warp lanes) {
        Block::current().shared.passWarpBarrier(lanes[0].number / warpLanes);
      },
      nullptr, 0, site);
}

void clusterBarrier(Site site) {
  Block::current().wait(Thread::State::AtClusterBarrier, site);
}

void initBarrier(i64 barrier, int arrivals, Site site) {
  engines().initBarrier(barrier, arrivals, threadNumber(), site);
}

void arriveAt(i64 barrier, int bytes, Site site) {
  engines().arrive(barrier, bytes, threadNumber(), site);
}

void awaitPhase(i64 barrier, int parity, Site site) {
  Block &block = Block::current();
  if (block.engines.tryWait(barrier, parity, threadNumber(), site))
    return;
  block.thread->argument = barrier;
  block.thread->parity = parity;
  block.wait(Thread::State::AtPhase, site);
}

void fenceProxy() { engines().fenceProxy(warpNumber()); }

//===- The copy engine ----------------------------------------------------===//

/// Moves `point` to where the next window starts: along the row, then to the
/// next row, and then to the next image.
static void nextWindow(const TensorMap &map, std::vector<i64> &point) {
  for (size_t i = 1; i + 1 < point.size(); ++i) {
    const TensorMap::Axis &axis = map.axes[i];
    point[i] += axis.step;
    if (point[i] < axis.extent + axis.upper)
      return;
    point[i] = axis.lower;
  }
  ++point.back();
}

static int rowsOf(const TensorMap &map) {
  return map.pixels > 0 ? map.pixels : map.axes[1].box;
}

/// Visits each 16 bytes of a box that starts at `start` in shared memory: where
/// they are there and on the device, and how many of them are in the tensor.
static void forEachChunk(const TensorMap &map, i64 start, const Corner &corner,
                         Site site, auto visit) {
  constexpr int chunkBytes = 16;
  int rank = corner.rank, rowBytes = map.swizzleBytes;
  if (rank != std::ssize(map.axes) ||
      (corner.tap != nullptr) != (map.pixels > 0))
    fault(site, "the copy is not of the kind that its map was made for");
  std::vector<i64> next(corner.at, corner.at + rank);
  if (next[0] < 0 || next[0] % 8 != 0)
    fault(site, "misaligned box: it starts at element %lld", next[0]);
  for (i64 row = 0; row < rowsOf(map); ++row) {
    u64 address = map.address + 2 * next[0];
    i64 inside = 2 * (map.axes[0].extent - next[0]);
    for (int i = 1; i < rank; ++i) {
      i64 at = next[i] + (corner.tap && i + 1 < rank ? corner.tap[i - 1] : 0);
      address += at * map.axes[i].stride;
      if (at < 0 || at >= map.axes[i].extent)
        inside = 0;
    }
    for (int first = 0; first < rowBytes; first += chunkBytes)
      visit(swizzled(start + row * rowBytes + first, rowBytes), address + first,
            int(std::clamp<i64>(inside - first, 0, chunkBytes)));
    corner.tap ? nextWindow(map, next) : void(++next[1]);
  }
}

void copyBox(i64 to, const TensorMap &map, i64 barrier, Corner corner,
             Site site) {
  int boxBytes = rowsOf(map) * map.swizzleBytes;
  char *box = engines().beginCopy(to, boxBytes, barrier, threadNumber(), site);
  std::memset(box, 0, boxBytes);
  forEachChunk(map, to, corner, site, [&](i64 at, u64 address, int bytes) {
    if (bytes > 0)
      std::memcpy(box + (at - to), touchForEngine(address, bytes, false, site),
                  bytes);
  });
}

void storeBox(i64 from, const TensorMap &map, Corner corner, Site site) {
  forEachChunk(map, from, corner, site, [&](i64 at, u64 address, int bytes) {
    const char *line = engines().read(CopyEngine, at, threadNumber(), site);
    if (bytes > 0)
      std::memcpy(touchForEngine(address, bytes, true, site),
                  line + at % Engines::lineBytes, bytes);
  });
}

void commitStores() { engines().commit(CopyEngine, warpNumber()); }
void awaitStores(int pending) {
  engines().await(CopyEngine, warpNumber(), pending);
}

//===- A warpgroup's products ---------------------------------------------===//

namespace {

constexpr int productDepth = 16, maxColumns = 256;
/// Some rows or columns of an operand, by depth.
using Factors = float[productDepth][maxColumns];

float factorOf(u16 bits, Operand operand) {
  return operand == Operand::F16 ? float(std::bit_cast<_Float16>(bits))
                                 : toFloat(bf16{bits});
}

void loadOperand(const GroupProduct &product, u64 bits, bool isDepthLast,
                 int first, int count, Factors &factors, Site site) {
  TileDescriptor tile(bits);
  if (tile.swizzleBytes == 0)
    fault(site, "only swizzled tiles are simulated");
  const char *line = nullptr;
  i64 lineNumber = -1;
  auto load = [&](int i, int k) {
    i64 at = tile.addressOf(first + i, k, isDepthLast);
    if (at / Engines::lineBytes != lineNumber)
      line = engines().read(TensorCores, at, threadNumber(), site);
    lineNumber = at / Engines::lineBytes;
    u16 element = 0;
    std::memcpy(&element, line + at % Engines::lineBytes, sizeof element);
    factors[k][i] = factorOf(element, product.operand);
  };
  for (int i = 0; i < count * productDepth; ++i)
    isDepthLast ? load(i / productDepth, i % productDepth)
                : load(i % count, i / count);
}

const GroupProduct &productOf(const Thread &lane) {
  return *static_cast<const GroupProduct *>(lane.registers);
}

void loadLhs(Warp lanes, Factors &lhs) {
  const GroupProduct &product = productOf(lanes[0]);
  if (!product.lhsWords)
    return loadOperand(product, product.lhs, true, warpNumber() % 4 * 16, 16,
                       lhs, lanes[0].site);
  for (int lane = 0; lane < warpLanes; ++lane) {
    for (int i = 0; i < 8; ++i) {
      Cell cell = lhsCell(lane, i, 2);
      u32 word = productOf(lanes[lane]).lhsWords[i / 2];
      lhs[cell.column][cell.row] =
          factorOf(u16(word >> i % 2 * 16), product.operand);
    }
  }
}

void multiplyGroup(Warp lanes) {
  const GroupProduct &product = productOf(lanes[0]);
  Site site = lanes[0].site;
  Factors lhs, rhs;
  loadLhs(lanes, lhs);
  loadOperand(product, product.rhs, !product.isDepthByColumns, 0,
              product.columns, rhs, site);
  float sums[16][maxColumns] = {};
  for (int row = 0; row < 16; ++row)
    for (int k = 0; k < productDepth; ++k)
      for (int column = 0; column < product.columns; ++column)
        sums[row][column] += lhs[k][row] * rhs[k][column];
  for (int lane = 0; lane < warpLanes; ++lane) {
    const GroupProduct &own = productOf(lanes[lane]);
    if (own.lhs != product.lhs || own.rhs != product.rhs)
      fault(site, "the lanes of a warp give different descriptors");
    for (int i = 0; i < product.columns / 2; ++i) {
      Cell cell = groupSumCell(lane, i);
      own.sums[i] = (own.adds ? own.sums[i] : 0) + sums[cell.row][cell.column];
    }
  }
  if (std::optional<Traffic> &traffic = Block::current().traffic)
    ++traffic->counts.tensorInstructions;
}

} // namespace

void beginProducts() { Block::current().thread->hasUnfencedSums = false; }

void groupMma(GroupProduct product, Site site) {
  Block &block = Block::current();
  if (block.thread->hasUnfencedSums)
    fault(site, "multiplies into sums with no fence after their last use");
  block.join(multiplyGroup, &product, 0, site);
}

void commitProducts() {
  Block::current().join(
      [](Warp) { engines().commit(TensorCores, warpNumber()); }, nullptr, 0,
      {});
}

void awaitProducts(int pending, Site site) {
  Block::current().join(
      [](Warp lanes) {
        engines().await(TensorCores, warpNumber(), int(lanes[0].argument));
      },
      nullptr, pending, site);
}

void touchSums(Site site) {
  if (engines().isReading(TensorCores, warpNumber()))
    fault(site, "uses sums while their products are in flight");
  Block::current().thread->hasUnfencedSums = true;
}

} // namespace kerf::sim
