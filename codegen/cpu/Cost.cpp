#include "codegen/cpu/Cost.h"

namespace kerf::cpu {

/// The FMAs that a core starts in a cycle, and as many loads. Some cores take
/// 512 bits in two halves.
static double vectorsPerCycle(const Target &target) {
  bool takesHalves = llvm::is_contained(
      {"znver4", "icelake-client", "rocketlake", "tigerlake"}, target.cpu);
  return takesHalves && target.vectorBytes == 64 ? 1 : 2;
}

double stepCycles(const Target &target, double rows, int64_t width,
                  int64_t columns, double widening) {
  // An FMA takes four cycles, and a small tile has two steps in flight.
  constexpr double minCycles = 2;
  double perCycle = vectorsPerCycle(target);
  // Loads are not quite free even when they fit beside the FMAs.
  constexpr double loadCost = 0.05;
  auto ofPanel = [&](int64_t panelColumns) {
    double vectors = std::ceil(double(panelColumns) / double(target.lanes())),
           loads = rows + vectors;
    return vectors == 0 ? 0
                        : std::max({rows * vectors / perCycle, loads / perCycle,
                                    minCycles}) +
                              loadCost * loads + widening * vectors;
  };
  int64_t wholePanels = columns / width;
  return double(wholePanels) * ofPanel(width) + ofPanel(columns % width);
}

Estimate ProductCost::operator()(const ProductBlocking &blocking) const {
  constexpr double callCycles = 25, segmentCycles = 6, taskCycles = 100;
  // The stalls for each byte from L2, and from further away.
  constexpr double fromL2 = 0.01, prefetched = 0.02, waitedFor = 0.08;
  constexpr double memoryBytesPerCycle = 6; // For one core.
  constexpr double lhsBytes = 4, usableShare = 0.7;
  auto parts = [](double whole, double most) {
    return std::max(std::ceil(whole / most), 1.0);
  };

  double width = double(blocking.panel),
         vectors = width / double(target.lanes());
  double tiles = parts(rows, double(blocking.rows)),
         panels = parts(double(columns), width);
  double rowBlocks = parts(tiles, double(blocking.rowBlock)),
         columnBlocks = parts(panels, double(blocking.panelBlock));
  double passes = parts(depth, double(blocking.depth)), pass = depth / passes;
  double tall = rows / tiles, blockRows = rows / rowBlocks,
         blockColumns = double(columns) / columnBlocks;
  bool isTileOuter = blocking.tileOuter;

  double cycles = tiles * depth * stepCost *
                  stepCycles(target, tall, int64_t(width), columns, widening);
  cycles += tiles * panels *
            (segments * segmentCycles + passes * callCycles +
             (passes - 0.5) * tall * vectors);

  // The inner loop streams one operand, and the other stays in L1 if it fits.
  double tileBytes = tall * pass * lhsBytes,
         panelBytes = width * pass * rhsBytes;
  double streamed = isTileOuter ? blockColumns * pass * rhsBytes
                                : blockRows * pass * lhsBytes;
  double held = isTileOuter ? tileBytes : panelBytes,
         passing = tileBytes + panelBytes - held;
  double sums =
      passes > 1 || points > 1
          ? blockRows * (points > 1 ? width : blockColumns) * sizeof(float)
          : 0;
  double l1 = usableShare * double(target.l1Bytes),
         l2 = usableShare * double(target.l2Bytes);
  double missesL2 = std::clamp((streamed + sums) * points / l2 - 1, 0.0, 1.0);
  cycles +=
      tiles * panels * passes *
      ((held + passing > l1 ? held * fromL2 : 0) +
       (streamed + held > l1 ? passing * (fromL2 + missesL2 * prefetched) : 0));

  // Each block reads its part of both operands afresh.
  double rhs = depth * double(columns) * rhsBytes * storedShare,
         lhs = rows * depth / segments * lhsBytes;
  cycles += rhs * (rhs * points > l2 ? rowBlocks : 1) *
            (isTileOuter && rows > 1 ? waitedFor : prefetched);
  cycles += lhs * (lhs > l2 ? columnBlocks : 1) * prefetched;
  // However well it is prefetched, rhs comes no faster than memory gives it.
  double rhsVectors = depth * double(columns) / double(target.lanes());
  cycles = std::max(cycles, rhs / memoryBytesPerCycle) +
           rhsVectors * (rowBlocks * stagingCycles + preparingCycles);
  cycles = cycles * points +
           rows * (columnBlocks * rowCycles +
                   double(columns) / double(target.lanes()) * resultCycles);

  double tasks = batch * rowBlocks * columnBlocks,
         turns = parts(tasks, double(target.threads));
  // Of threads' speeds, which only spare tasks make up for.
  constexpr double unevenness = 0.05;
  double each = cycles * batch / tasks + taskCycles;
  bool orderMatters = rowBlocks > 1 && columnBlocks > 1;
  return {each * (turns + (target.threads > 1 ? unevenness : 0)),
          {2 * std::log2(std::ceil(tall)), 2 * std::log2(width),
           std::log2(passes), std::log2(rowBlocks), std::log2(columnBlocks),
           2.0 * isTileOuter, double(orderMatters && blocking.splitColumns)}};
}

} // namespace kerf::cpu
