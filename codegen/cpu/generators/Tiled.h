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

  void forEach(auto visit) {
    visit("rows", rows);
    visit("panel", panel);
    visit("depth", depth);
    visit("row_block", rowBlock);
    visit("panel_block", panelBlock);
    visit("tile_outer", tileOuter);
    visit("split_columns", splitColumns);
    visit("group", group);
  }
};

void emitTiled(TaskEmitter &e, const TiledChoices<int64_t> &settings,
               const Target &target);

} // namespace kerf::cpu
