// The generator of sm_90a's products: Warpgroups.cpp has its loop nest, and
// WarpgroupsSpace.cpp its choices.

#pragma once

#include "codegen/cuda/Ring.h"
#include "codegen/cuda/TensorView.h"
#include "codegen/cuda/WarpProduct.h"

namespace kerf::cuda {

template <typename T> struct WarpgroupChoices {
  T rows, columns; // Of a tile.
  T groups;        // The warpgroups of a crew, which share the rows of a tile.
  T crews;         // They take tiles in turn.
  T stages;        // The steps of depth that shared memory holds.
  T split;         // The blocks of a cluster, which share the depth of a tile.
  T panel;         // 1 if the weight is packed with its depth last; else 0.

  void forEach(auto visit) {
    visit("rows", rows);
    visit("columns", columns);
    visit("groups", groups);
    visit("crews", crews);
    visit("stages", stages);
    visit("split", split);
    visit("panel", panel);
  }

  bool operator==(const WarpgroupChoices &) const = default;
  int64_t consumerWarps() const { return crews * groups * groupWarps; }
  int64_t sumsPerThread() const {
    return rows * columns / (groups * groupWarps * warpSize);
  }
  /// Whether the consumers need more registers than an even share. The producer
  /// is then a whole warpgroup, as only that can give up its own.
  bool movesRegisters() const {
    return consumerWarps() > groupWarps && sumsPerThread() > 64;
  }
  int64_t warps() const {
    return consumerWarps() + (movesRegisters() ? groupWarps : 1);
  }
  /// The columns that the epilogue takes at a time.
  int64_t stripWidth() const { return std::gcd(columns, boxWidth); }
  int64_t stageBytes() const { return (rows + columns) * boxWidth * 2; }
  int64_t sharedBytes() const {
    constexpr int64_t barrierBytes = 384;
    int64_t staged =
        split > 1 ? rows * columns
                  : consumerWarps() * WarpProduct::granule * stripWidth();
    return stages * stageBytes() + staged * 4 + barrierBytes;
  }
  /// How many blocks a multiprocessor should have registers for.
  int64_t residentBlocks() const {
    return consumerWarps() == groupWarps && sumsPerThread() <= 64 ? 2 : 1;
  }
};
using WarpgroupSettings = WarpgroupChoices<int64_t>;

/// A product as the copy engine reads it. A step of its depth is `boxWidth`
/// channels of one tap; a matmul has one tap.
struct BoxedProduct {
  /// None if the engine cannot read the left-hand side.
  static std::optional<BoxedProduct> of(Operation *anchor);

  /// The right-hand side as it is now, in whichever layout follows memory.
  std::optional<std::pair<View, RhsLayout>> findRhs() const;
  SymInt steps() const {
    return numElements(taps) * ceilDiv(channels, boxWidth);
  }
  SymInt tilesOf(const WarpgroupSettings &settings) const {
    return numElements(product.batch) * ceilDiv(product.rows, settings.rows) *
           ceilDiv(product.columns, settings.columns);
  }

  Product product;
  ConvOp conv; // Null for a matmul.
  Shape taps;
  SymInt channels;
  View lhs;
  /// Whether `lhs` is of a conv's windows, and not of a matrix.
  bool isWindowed = false;
};

void emitWarpgroups(BlockEmitter &e, const WarpgroupSettings &settings);

} // namespace kerf::cuda
