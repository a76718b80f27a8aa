// Which element of a matrix each lane holds, after the figures of the PTX
// manual. A generator that shared a misreading of them would pass every numeric
// test, so CuteLayouts.cpp holds them against CUTLASS's.

#pragma once

namespace kerf::sim {

struct Cell {
  int row, column;
};

// `element` counts through a lane's registers, which hold `perWord` each.

/// Of the 16 x depth left-hand side.
constexpr Cell lhsCell(int lane, int element, int perWord) {
  int word = element / perWord;
  return {lane / 4 + word % 2 * 8,
          (lane % 4 + word / 2 * 4) * perWord + element % perWord};
}

/// Of the depth x 8 right-hand side.
constexpr Cell rhsCell(int lane, int element, int perWord) {
  return {(lane % 4 + element / perWord * 4) * perWord + element % perWord,
          lane / 4};
}

/// Of the 16 x 8 sums.
constexpr Cell sumCell(int lane, int element) {
  return {lane / 4 + element / 2 * 8, lane % 4 * 2 + element % 2};
}

/// Of a warp's 16 rows of a warpgroup's sums.
constexpr Cell groupSumCell(int lane, int element) {
  Cell cell = sumCell(lane, element % 4);
  return {cell.row, cell.column + element / 4 * 8};
}

/// The byte of a warpgroup's operand for its row or column `i` and depth `k`,
/// before the swizzle. The last two are the fields of its descriptor.
constexpr long long tileOffset(long long i, long long k, bool isDepthLast,
                               long long leading, long long stride) {
  return isDepthLast
             ? i / 8 * stride + i % 8 * 128 + k * 2
             : i / 64 * leading + k / 8 * stride + k % 8 * 128 + i % 64 * 2;
}

/// Where the swizzle of 128 bytes puts a byte of shared memory.
constexpr long long swizzled(long long address) {
  return address ^ (address / 128 % 8 * 16);
}

/// Of `ldmatrix.x4`. The row is the lane that gave its address.
constexpr Cell loadedCell(int lane, int element, bool isTransposed) {
  int first = element / 2 * 8, major = lane / 4,
      minor = lane % 4 * 2 + element % 2;
  return isTransposed ? Cell{first + minor, major} : Cell{first + major, minor};
}

} // namespace kerf::sim
