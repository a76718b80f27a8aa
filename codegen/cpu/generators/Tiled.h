// The tiled generator: Tiled.cpp has its loop nest, and TiledSpace.cpp its
// choices.

#pragma once

#include "codegen/cpu/TaskEmitter.h"

namespace kerf::cpu {

template <typename T> struct TiledChoices {
  T rows, panel;          // Of a tile.
  T depth;                // Of a pass, at most.
  T rowBlock, panelBlock; // The most tiles, and panels, of a task.
  T tileOuter;            // If 1, each tile meets all panels before the next.
  T splitColumns;         // If 1, threads share out the columns, not the rows.
  T group{1};             // See Arithmetic.h.
  T unroll, distance;     // See MicroKernel.h.
  T fetchesRhs;           // If 1, tiles prefetch the part of rhs that is next.
  T fetchesResults;       // If 1, a tile prefetches what it will finish with.
  T stagesLhs, stagesRhs; // If 1, it is copied even if it need not be.
  T inRegisters;          // If 1, a tile is finished without being stored.

  void forEach(auto visit) {
    visit("rows", rows);
    visit("panel", panel);
    visit("depth", depth);
    visit("row_block", rowBlock);
    visit("panel_block", panelBlock);
    visit("tile_outer", tileOuter);
    visit("split_columns", splitColumns);
    visit("group", group);
    visit("unroll", unroll);
    visit("distance", distance);
    visit("fetch_rhs", fetchesRhs);
    visit("fetch_results", fetchesResults);
    visit("stage_lhs", stagesLhs);
    visit("stage_rhs", stagesRhs);
    visit("in_registers", inRegisters);
  }
};

void emitTiled(TaskEmitter &e, const TiledChoices<int64_t> &settings,
               const Target &target);

} // namespace kerf::cpu
