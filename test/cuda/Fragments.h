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

/// Where the swizzle for rows of 32, 64 or 128 bytes puts a byte of shared
/// memory.
constexpr long long swizzled(long long address, int rowBytes) {
  return address ^ (address / 128 % (rowBytes / 16) * 16);
}

/// How a warpgroup's product is told of an operand of 16-bit elements.
struct TileDescriptor {
  constexpr explicit TileDescriptor(unsigned long long bits)
      : start(field(bits)), leading(field(bits >> 16)),
        stride(field(bits >> 32)),
        swizzleBytes(bits >> 62 ? 256 >> (bits >> 62) : 0) {}

  /// Of its row or column `i`, at depth `k`.
  constexpr long long addressOf(long long i, long long k,
                                bool isDepthLast) const {
    int width = swizzleBytes / 2;
    long long offset = isDepthLast
                           ? i / 8 * stride + i % 8 * swizzleBytes + k * 2
                           : i / width * leading + k / 8 * stride +
                                 k % 8 * swizzleBytes + i % width * 2;
    return swizzled(start + offset, swizzleBytes);
  }

  long long start, leading, stride; // In bytes.
  int swizzleBytes;                 // 0 if it has none.

private:
  static constexpr long long field(unsigned long long bits) {
    return static_cast<long long>(bits & 0x3fff) * 16;
  }
};

/// Of `ldmatrix` and `stmatrix`. The row is the lane that gave its address.
constexpr Cell loadedCell(int lane, int element, bool isTransposed) {
  int first = element / 2 * 8, major = lane / 4,
      minor = lane % 4 * 2 + element % 2;
  return isTransposed ? Cell{first + minor, major} : Cell{first + major, minor};
}

} // namespace kerf::sim
