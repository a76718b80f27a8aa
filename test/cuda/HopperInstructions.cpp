// The instructions of Machine.h that only sm_90a has.

#include "test/cuda/Block.h"
#include "test/cuda/Fragments.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace kerf::sim {

using Warp = std::span<Thread, warpLanes>;
using Line = Engines::Line;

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

//===- The copy engine ----------------------------------------------------===//

/// The 64 elements from `point` on, with zeros for those outside the tensor.
static Line fetchLine(const TensorMap &map, const std::vector<i64> &point,
                      Site site) {
  Line line{};
  i64 offset = 0;
  for (size_t i = 1; i < point.size(); ++i) {
    if (point[i] < 0 || point[i] >= map.axes[i].extent)
      return line;
    offset += point[i] * map.axes[i].stride;
  }
  if (point[0] < 0 || point[0] % 8 != 0)
    fault(site, "misaligned box: it starts at element %lld", point[0]);
  i64 count = std::min<i64>(line.size(), map.axes[0].extent - point[0]);
  if (count > 0)
    std::memcpy(line.data(),
                readInput(map.address + offset + 2 * point[0], 2 * count, site),
                2 * count);
  return line;
}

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

void copyBox(i64 to, const TensorMap &map, i64 barrier, int rank,
             const int *corner, const int *tap, Site site) {
  if (rank != std::ssize(map.axes) || (tap != nullptr) != (map.pixels > 0))
    fault(site, "the copy is not of the kind that its map was made for");
  std::vector<i64> next(corner, corner + rank);
  for (int row = 0; row < (tap ? map.pixels : map.axes[1].box); ++row) {
    std::vector<i64> point = next;
    for (int i = 1; tap && i + 1 < rank; ++i)
      point[i] += tap[i - 1];
    Line plain = fetchLine(map, point, site), line;
    i64 start = to + i64(row) * Engines::lineBytes;
    for (int i = 0; i < std::ssize(line); ++i)
      line[swizzled(start + 2 * i64(i)) % Engines::lineBytes / 2] = plain[i];
    engines().write(start, line, barrier, threadNumber(), site);
    tap ? nextWindow(map, next) : void(++next[1]);
  }
}

//===- A warpgroup's products ---------------------------------------------===//

namespace {

/// The fields of a matrix descriptor, in bytes.
struct Descriptor {
  Descriptor(u64 bits, Site site)
      : start(field(bits, 0)), leading(field(bits, 16)),
        stride(field(bits, 32)) {
    if (bits >> 62 != 1)
      fault(site, "only the swizzle of 128 bytes is simulated");
  }
  static i64 field(u64 bits, int first) {
    return i64(bits >> first & 0x3fff) * 16;
  }

  i64 start, leading, stride;
};

constexpr int productDepth = 16, maxColumns = 256;

/// `count` rows or columns of an operand from `first`, by depth.
void loadOperand(const GroupProduct &product, u64 bits, bool isDepthLast,
                 int first, int count, float (*byDepth)[maxColumns],
                 Site site) {
  Descriptor descriptor(bits, site);
  const Line *line = nullptr;
  i64 lineNumber = -1;
  auto load = [&](int i, int k) {
    i64 at = swizzled(descriptor.start + tileOffset(first + i, k, isDepthLast,
                                                    descriptor.leading,
                                                    descriptor.stride));
    if (at / Engines::lineBytes != lineNumber)
      line = &engines().read(at, warpNumber(), site);
    lineNumber = at / Engines::lineBytes;
    u16 element = (*line)[at % Engines::lineBytes / 2];
    byDepth[k][i] = product.operand == Operand::F16
                        ? float(std::bit_cast<_Float16>(element))
                        : toFloat(bf16{element});
  };
  for (int i = 0; i < count * productDepth; ++i)
    isDepthLast ? load(i / productDepth, i % productDepth)
                : load(i % count, i / count);
}

void multiplyAll(Warp lanes) {
  auto productOf = [](const Thread &lane) -> const GroupProduct & {
    return *static_cast<const GroupProduct *>(lane.registers);
  };
  const GroupProduct &product = productOf(lanes[0]);
  Site site = lanes[0].site;
  float lhs[productDepth][maxColumns], rhs[productDepth][maxColumns];
  loadOperand(product, product.lhs, true, warpNumber() % 4 * 16, 16, lhs, site);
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
      own.sums[i] += sums[cell.row][cell.column];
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
  block.join(multiplyAll, &product, 0, site);
}

void commitProducts() {
  Block::current().join([](Warp) { engines().commit(warpNumber()); }, nullptr,
                        0, {});
}

void awaitProducts(int pending, Site site) {
  Block::current().join(
      [](Warp lanes) { engines().await(warpNumber(), int(lanes[0].argument)); },
      nullptr, pending, site);
}

void touchSums(Site site) {
  if (engines().isReading(warpNumber()))
    fault(site, "uses sums while their products are in flight");
  Block::current().thread->hasUnfencedSums = true;
}

} // namespace kerf::sim
