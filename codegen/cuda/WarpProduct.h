// A warp's part of a matrix product, with its operands in shared memory and its
// sums in registers. Matmuls, convs and attention all multiply with it.
//
// The lanes form 8 rows of 4, as they do for a tensor core. A thread has every
// eighth row of the sums, as one vector each, and in it every fourth run of
// columns.

#pragma once

#include "codegen/cuda/SharedTile.h"

namespace kerf::cuda {

/// What does the multiplying.
class Core {
public:
  /// None for elements that no tile holds.
  static std::optional<Core> of(Type element, Type rhs, Precision precision);

  Type element; // Bytes on the right may differ in their sign.
  /// The prelude's names of the tensor cores' types; empty for plain FMAs.
  StringRef tensorType, rhsTensorType = tensorType;

  bool isTensor() const { return !tensorType.empty(); }
  bool hasBytes() const { return element.isInteger(8); }
  Type sumType() const;
  /// The depth that is loaded and multiplied at a time.
  int64_t step() const { return (isTensor() ? 2 : 1) * chunkOf(element); }
  /// The depth that is summed in f32 registers alone, as f64 totals would take
  /// twice as many more. It covers the layers of ordinary networks; and tensor
  /// cores round their factors far more than such a sum does.
  int64_t maxPlainDepth() const { return isTensor() ? 1 << 17 : 1 << 13; }
};

/// None unless `anchor` is a contraction that tiles can hold.
std::optional<Core> coreFor(Operation *anchor, const Target &target);

/// How a tile holds the right-hand side.
enum class RhsLayout : uint8_t { DepthByColumns, ColumnsByDepth };

class WarpProduct {
public:
  using Values = Emitter::Values;
  /// What rows and columns must be multiples of.
  static constexpr int64_t granule = 16;
  static constexpr int64_t lanesPerRow = 4;

  /// `rows` and `columns` are the warp's part of the block's tile.
  WarpProduct(BlockEmitter &e, Core core, RhsLayout layout, Span rows,
              Span columns);

  /// Allocates a tile of `depth` and `columns` for `loadRhs`.
  SharedTile allocateRhs(int64_t depth, int64_t columns, int64_t stages) const;

  Values zeros() const;
  int64_t sumsPerRow() const { return columns / lanesPerRow; }
  /// Where vector `i` of the sums, and its lane `j`, are in the block's tile.
  SymInt row(int64_t i) const;
  SymInt column(const SymInt &j) const;

  /// This thread's share of the step that starts at depth `k`.
  Values loadLhs(const SharedTile &tile, const SymInt &k) const;
  Values loadRhs(const SharedTile &tile, const SymInt &k) const;
  /// The same from anywhere in shared memory, with zeros from depth `end` on.
  /// `locate` gets a row and a depth. Each four elements there are an aligned
  /// run.
  Values
  gatherLhs(const SymInt &k, int64_t end,
            function_ref<Pointer(const SymInt &, const SymInt &)> locate) const;
  /// The same from the sums of another product. Only for narrow floats.
  Values asLhs(ValueRange sums, int64_t k) const;
  Values multiply(ValueRange lhs, ValueRange rhs, ValueRange sums) const;
  /// Adds all of each row to its total, as a product by ones. `lhs` are the
  /// steps of 16 rows of narrow floats.
  Values addRows(ValueRange lhs, ValueRange totals) const;

  /// Allocates a tile that `store` fills without bank conflicts.
  SharedTile allocateSums(int64_t rows, int64_t columns) const;
  void store(ValueRange sums, const SharedTile &tile) const;

private:
  /// The neighbouring columns that a thread has.
  int64_t run() const;
  Values loadChunk(const SharedTile &tile, const SymInt &row,
                   const SymInt &column) const;
  Value loadMatrices(const SharedTile &tile, const SymInt &row,
                     const SymInt &column, bool isTransposed) const;
  Value rounded(Value fragment) const;
  Values loadRhsForFma(const SharedTile &tile, const SymInt &k) const;
  Value loadRhsPair(const SharedTile &tile, const SymInt &k,
                    const SymInt &first) const;

  BlockEmitter &e;
  Core core;
  RhsLayout layout;
  SymInt firstRow, firstColumn;
  int64_t rows, columns;
  SymInt lane, laneRow, laneColumn;
};

/// Deals out a tile of sums to the block's threads in vectors, and visits those
/// within `extents`, given that the tile starts at `corner`. Each is visited
/// with its position in the tile, and in the whole.
void forEachVector(
    BlockEmitter &e, const SharedTile &tile, const Index &corner,
    const Shape &extents,
    function_ref<void(const Index &inTile, const Index &whole, const Lanes &)>
        body);

/// The vector of a tile of sums that starts at `point`.
Value loadSums(BlockEmitter &e, const SharedTile &tile, const Index &point,
               int64_t width);

} // namespace kerf::cuda
