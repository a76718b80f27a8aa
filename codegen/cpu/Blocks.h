// Cuts a product into tiles for the micro-kernel, and those into the blocks of
// tasks.

#pragma once

#include "codegen/cpu/MicroKernel.h"

namespace kerf::cpu {

/// Rows cut into tiles, and those into blocks, all as even as can be. So 49
/// rows are tiles of 6 and 5, with no short one left over to idle the FMA
/// units.
class RowBlocks {
public:
  RowBlocks(const SymInt &rows, int64_t tileRows, int64_t blockTiles);

  const SymInt &blockCount() const { return blocks; }
  int64_t maxBlockRows() const { return tileRows * maxBlockTiles; }
  int64_t typicalBlockTiles() const;
  /// The heights that a tile may have.
  SmallVector<int64_t> heights() const;

  struct Block {
    Span tiles, rows;
  };
  Block block(Emitter &e, const SymInt &number) const;
  /// `rows` is relative to the block.
  void forEachTile(
      Emitter &e, const Block &block,
      function_ref<void(const SymInt &number, const Span &rows)> body) const;
  void multiply(Emitter &e, const MicroKernel &kernel, const SymInt &height,
                const MicroKernelOperands &operands) const {
    emitMultiply(e, kernel, heights(), height, operands);
  }

private:
  SymInt rows, tiles, blocks;
  int64_t tileRows, maxBlockTiles;
};

/// Columns cut into panels of one tile's width, and those into even blocks.
class PanelBlocks {
public:
  PanelBlocks(const SymInt &columns, int64_t width, int64_t blockPanels);

  const SymInt &blockCount() const { return blocks; }
  const SymInt &panelCount() const { return panels; }
  int64_t maxBlockPanels() const { return maxPanels; }
  Span block(Emitter &e, const SymInt &number) const;
  /// `body` gets a panel's number within `block`, and overall.
  void
  forEachPanel(Emitter &e, const Span &block,
               function_ref<void(const SymInt &, const SymInt &)> body) const;
  /// Calls `body` with `tile`, or a narrower one that covers the last panel.
  void withTileFor(Emitter &e, const SymInt &panel, const MicroKernel &tile,
                   function_ref<void(const MicroKernel &)> body) const;
  /// Visits the columns of `panel` that exist, with their offset in it.
  void forEachVector(Emitter &e, const SymInt &panel, int64_t lanes,
                     function_ref<void(const SymInt &column,
                                       const SymInt &offset, const Lanes &)>
                         body) const;
  /// Fills `to`, [depth, width], with `panel` of a matrix, and zeros beyond it.
  /// If it `transposes`, `element` gets lanes along the depth.
  void stage(
      Emitter &e, const SymInt &panel, int64_t lanes, const SymInt &depth,
      const Pointer &to, bool transposes,
      function_ref<Value(const SymInt &k, const SymInt &column, const Lanes &)>
          element) const;

private:
  SymInt columns, panels, blocks;
  int64_t width, maxPanels;
};

/// Rows in scratch memory, and the table by which tiles reach them.
struct ScratchRows {
  /// Makes the table for `count` rows of `data`, which are `step` apart.
  static ScratchRows of(TaskEmitter &e, const Pointer &data, int64_t count,
                        const SymInt &step);
  Pointer operator[](const SymInt &row) const { return data + row * step; }

  Pointer data, table;
  SymInt step;
};

/// `count` zeros in scratch memory, for the rows that lie in a conv's padding.
Pointer allocateZeros(TaskEmitter &e, const SymInt &count, int64_t lanes);
/// The address of `row` where `bounds` hold, and of `zeros` elsewhere.
Value rowOrZeros(Emitter &e, ArrayRef<Bound> bounds, const Pointer &row,
                 const Pointer &zeros);

} // namespace kerf::cpu
