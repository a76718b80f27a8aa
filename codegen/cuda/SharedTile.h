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
  /// One that is there already.
  SharedTile(Pointer start, int64_t rows, int64_t width)
      : start(std::move(start)), rows(rows), width(width),
        unitBytes(chunkBytes) {}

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

/// The same for each step of a loop. All that the steps have in common is done
/// as it is made, so that a copy takes little more than one sum and one test.
class TileCopier {
public:
  /// `source` has the probe `anyStep`, and may have `anySegment`: one for the
  /// tap of a conv that the step is within.
  TileCopier(BlockEmitter &e, Value tensor, TileSource source, SharedTile tile,
             SymInt anyStep, SymInt anySegment = 0);

  void copy(const SymInt &step, const SymInt &stage,
            const SymInt &segment = 0) const;

private:
  /// One of this thread's.
  struct Copy {
    Pointer to, from;
    SmallVector<Bound> bounds;
    Value segments; // If not null, a bit for each that is within the others.
  };

  Copy prepare(const SymInt &row, const SymInt &column);
  bool varies(const SymInt &value) const;

  BlockEmitter &e;
  Value tensor;
  TileSource source;
  SharedTile tile;
  SymInt anyStep, anySegment;
  int64_t lanes;
  SmallVector<Copy, 0> copies; // Empty unless they are written out.
};

} // namespace kerf::cuda
