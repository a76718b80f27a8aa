// The register tile that matmuls, convs, Winograd and attention all multiply
// with.
//
//     out[r, c] (+)= sum over s, k of lhs[s][r][k] * rhs[s * depth + k, c]
//
// Rows of lhs are reached through a table of pointers. That one indirection
// gives convs their strides, their padding (a pointer to zeros) and tiles that
// run on from one line of the image to the next. Each distinct tile is a
// function of its own, which kernels share: it compiles once, and has all the
// registers to itself.

#pragma once

#include "codegen/cpu/Arithmetic.h"
#include "codegen/cpu/TaskEmitter.h"

namespace kerf::cpu {

/// What is fixed about a tile. Steps are in elements, and depend on dimensions
/// only. Its depth counts groups.
struct MicroKernel {
  Arithmetic arithmetic;
  int64_t columns;
  int64_t segments = 1;
  int64_t tableStep = 0; // From one segment's pointers to the next one's.
  SymInt lhsStep = 1;    // From k to k + 1.
  SymInt rhsStep, outStep;
  /// How many tiles pass over one part of rhs, and share the prefetching of the
  /// next. 0 if there is none.
  int64_t prefetchers = 0;
};

struct MicroKernelOperands {
  Pointer table;
  SymInt lhsOffset; // Added to each pointer of the table.
  SymInt depth;
  Pointer rhs, out;
  SymInt pass;       // Any but pass 0 adds to what `out` holds.
  Pointer upcoming;  // The next part of rhs, if it is to be prefetched.
  SymInt prefetcher; // This tile's number among the prefetchers.
};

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
  void multiply(Emitter &e, const MicroKernel &tile, const SymInt &height,
                const MicroKernelOperands &operands) const;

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

/// `count` zeros in scratch memory, for the rows that lie in a conv's padding.
Pointer allocateZeros(TaskEmitter &e, const SymInt &count, int64_t lanes);
/// The address of `row` where `bounds` hold, and of `zeros` elsewhere.
Value rowOrZeros(Emitter &e, ArrayRef<Bound> bounds, const Pointer &row,
                 const Pointer &zeros);

//===- The choices that all users of tiles have ---------------------------===//

Choice tileRowsChoice();
Choice panelChoice(const Target &target);
/// For the most tiles, or panels, in a task's block.
Choice blockChoice(StringRef name);

/// Keeps a schedule's tile within the registers.
class TileGenerator : public TaskGenerator {
public:
  bool allows(const Problem &problem, const Schedule &schedule) const final;
  Schedule adjust(const Problem &problem, Schedule schedule,
                  StringRef changed) const final;
};

struct TileShape {
  int64_t rows, columns;
  double cycles; // For the whole product, for each step of the depth.
};
TileShape bestTileShape(const Problem &problem, int64_t rows, int64_t columns,
                        bool trimsLastPanel = true);

struct Blocking {
  int64_t tiles, panels;
  bool splitColumns; // Between threads, rather than rows.
};
/// Shrinks the blocks that the caches allow until the threads have equal
/// shares, of at least `tasksPerThread` tasks where possible.
Blocking balanceBlocks(const Target &target, const TileShape &tile,
                       int64_t rows, int64_t columns, Blocking limit,
                       int64_t tasksPerThread);

} // namespace kerf::cpu
