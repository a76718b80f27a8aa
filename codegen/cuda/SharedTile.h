// Matrices in shared memory, and the copies that fill them.

#pragma once

#include "codegen/cuda/BlockEmitter.h"
#include "codegen/emit/Product.h"

namespace kerf::cuda {

/// Row-major, but with the chunks of each row permuted, so that the same
/// columns of neighbouring rows lie in different banks.
struct SharedTile {
  /// `width` is a power of two, and at least a chunk. `unitBytes` is how much
  /// of each row those threads touch that the banks serve at once.
  SharedTile(BlockEmitter &e, Type element, int64_t rows, int64_t width,
             int64_t stages = 1, int64_t unitBytes = chunkBytes);

  Pointer start;
  int64_t rows, width, unitBytes;

  SharedTile stage(const SymInt &number) const;
  /// Elements are contiguous from here to the end of the chunk.
  Pointer at(BlockEmitter &e, const SymInt &row, const SymInt &column) const;
};

/// Says which element of a tensor belongs at a row and a column of a tile.
using TileSource =
    std::function<Product::Element(const SymInt &row, const SymInt &column)>;

/// The elements that one asynchronous copy can take from `tensor`; 0 if the
/// tensor is computed, or its elements are too scattered.
int64_t directLanes(BlockEmitter &e, Value tensor, int64_t rows, int64_t width,
                    const TileSource &source);

/// The block fills `tile`, with zeros where the source's bounds fail. It is
/// complete once the copies are committed and awaited, and after a barrier.
void copyTile(BlockEmitter &e, Value tensor, const TileSource &source,
              const SharedTile &tile);

/// Does ahead of a loop what all its `copyTile`s have in common. `source` has a
/// probe for the loop's counter.
void prepareCopies(BlockEmitter &e, Value tensor, const TileSource &source,
                   const SharedTile &tile);

} // namespace kerf::cuda
