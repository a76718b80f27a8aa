// The winograd generator: Winograd.cpp has its loop nest, and WinogradSpace.cpp
// its choices.

#pragma once

#include "codegen/cpu/Arithmetic.h"
#include "codegen/cpu/TaskEmitter.h"
#include "ir/Winograd.h"

namespace kerf::cpu {

template <typename T> struct WinogradChoices {
  T winograd;             // The m of F(m, r).
  T stored;               // If 1, the filter is transformed beforehand.
  T rows, panel;          // Of a tile.
  T depth;                // Of a pass, at most.
  T rowBlock, panelBlock; // The most tiles, and panels, of a task.
  T splitColumns;         // If 1, threads share out the columns, not the rows.
  T unroll, distance;     // See MicroKernel.h.

  void forEach(auto visit) {
    visit("winograd", winograd);
    visit("stored", stored);
    visit("rows", rows);
    visit("panel", panel);
    visit("depth", depth);
    visit("row_block", rowBlock);
    visit("panel_block", panelBlock);
    visit("split_columns", splitColumns);
    visit("unroll", unroll);
    visit("distance", distance);
  }
};

Arithmetic winogradArithmetic(Operation *conv, const Target &target);
/// [batch, patches down, patches across]
Shape patchGrid(Operation *conv, const WinogradPlan &plan);

void emitWinograd(TaskEmitter &e, const WinogradChoices<int64_t> &settings,
                  const Target &target);

} // namespace kerf::cpu
