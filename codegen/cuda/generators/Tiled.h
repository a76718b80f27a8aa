// The tiled generator: Tiled.cpp has its loop nest, and TiledSpace.cpp its
// choices.

#pragma once

#include "codegen/cuda/WarpProduct.h"

namespace kerf::cuda {

template <typename T> struct TiledChoices {
  T rows, columns, depth; // Of a block's tile.
  T warpRows, warpColumns;
  T stages; // The tiles of each operand that shared memory holds.
  T split;  // The blocks that share the depth of one tile, at typical sizes.
  T panel;  // The columns that the weight is packed in strips of; 0 if it is
            // not.

  void forEach(auto visit) {
    visit("rows", rows);
    visit("columns", columns);
    visit("depth", depth);
    visit("warp_rows", warpRows);
    visit("warp_columns", warpColumns);
    visit("stages", stages);
    visit("split", split);
    visit("panel", panel);
  }

  bool operator==(const TiledChoices &) const = default;
  int64_t warps() const { return rows / warpRows * (columns / warpColumns); }
  SymInt tilesOf(const Product &product) const {
    return numElements(product.batch) * ceilDiv(product.rows, rows) *
           ceilDiv(product.columns, columns);
  }
};
using TiledSettings = TiledChoices<int64_t>;

void emitTiled(BlockEmitter &e, const TiledSettings &settings, Core core);

} // namespace kerf::cuda
