// What a blocked product costs: its tiles, the bytes that cross each level of
// cache, and the time that threads wait for the last task. The figures are
// round ones for any recent core. They only have to rank schedules, and the
// tuner corrects them as it measures.

#pragma once

#include "codegen/schedule/Generator.h"

namespace kerf::cpu {

/// Cycles for one step of a tile of `rows`, across all of `columns`.
double stepCycles(const Target &target, double rows, int64_t width,
                  int64_t columns, double widening);

/// How a product is cut up. What a generator does not cut is one block.
struct ProductBlocking {
  int64_t rows, panel;
  int64_t depth = INT32_MAX, rowBlock = INT32_MAX, panelBlock = INT32_MAX;
  bool tileOuter = false, splitColumns = false;
};

/// A batch of products, at typical sizes. The depth counts groups.
struct ProductCost {
  Estimate operator()(const ProductBlocking &blocking) const;

  Target target;
  double batch = 1, rows = 1, depth = 1, segments = 1;
  int64_t columns = 1;
  double rhsBytes = 4; // Of a group.
  /// The share of those that is in memory, if a task computes the rest.
  double storedShare = 1;
  double stepCost = 1, widening = 0; // As Arithmetic.h has them.
  /// Products that a task does in turn, each with its own lhs and rhs.
  double points = 1;
  /// For each row, in each block of columns; and for each vector of the result.
  double rowCycles = 0, resultCycles = 0;
  /// For each vector of rhs: in each block of rows, and once in a kernel
  /// before.
  double stagingCycles = 0, preparingCycles = 0;
};

} // namespace kerf::cpu
