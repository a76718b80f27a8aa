// A left-hand side that lies along its rows, as a transposed matrix does.

#pragma once

#include "codegen/emit/Emitter.h"

namespace kerf::cpu {

/// `count` elements of 4 bytes, in an odd number of cache lines. Arrays that
/// are so far apart do not meet in one cache set.
inline int64_t withSkew(int64_t count) {
  constexpr int64_t line = cacheLine / 4;
  return (llvm::divideCeilSigned(count, line) | 1) * line;
}

/// The layout of its copy: [strips, depth, lanes], with a vector of rows in
/// each strip. To make that takes no shuffles, and a tile reads two streams at
/// most.
class RowStrips {
public:
  RowStrips(int64_t rows, int64_t depth, int64_t lanes)
      : count(llvm::divideCeilSigned(rows, lanes)), lanes(lanes),
        step(withSkew(depth * lanes)) {}

  int64_t size() const { return count * step; }
  SymInt offsetOf(const SymInt &strip, const SymInt &k) const {
    return strip * step + k * lanes;
  }
  /// Fills the `table` of a micro-kernel, whose `lhsStep` is the lanes.
  void pointAtRows(Emitter &e, const Pointer &copy, const SymInt &rows,
                   const Pointer &table) const {
    e.loop(rows, [&](const SymInt &row) {
      e.store(e.address(copy +
                        (offsetOf(floorDiv(row, lanes), 0) + mod(row, lanes))),
              table + row);
    });
  }

private:
  int64_t count, lanes, step;
};

} // namespace kerf::cpu
