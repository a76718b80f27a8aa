// The generator of a filter's gradient: FilterGradient.cpp has its loop nest,
// and FilterGradientSpace.cpp its choices.

#pragma once

#include "codegen/cpu/TaskEmitter.h"
#include "ir/Winograd.h"

namespace kerf::cpu {

template <typename T> struct FilterGradientChoices {
  T winograd;    // The side of a patch of the gradient; 0 for single pixels.
  T rows, panel; // Of a tile.
  T depth;       // The pixels, or patches, of a pass, at most.
  T outputs;     // Of a task, at most.
  T panelBlock;  // The most panels of a task.

  void forEach(auto visit) {
    visit("winograd", winograd);
    visit("rows", rows);
    visit("panel", panel);
    visit("depth", depth);
    visit("outputs", outputs);
    visit("panel_block", panelBlock);
  }
};

/// The gradient of one group's filter, as a product for each of Winograd's
/// points, or else as one. Its rows are the outputs, and its depth the pixels
/// or the patches.
///
/// Its columns come in runs that are each contiguous in the source, and are
/// filled up to whole vectors. A run is the inputs of one tap; or, where those
/// would leave vectors empty, of one line of taps. A point has a single run.
struct FilterProduct {
  FilterProduct(FilterGradientOp op, int64_t winograd, int64_t lanes);

  int64_t points() const { return plan ? plan->points() : 1; }
  int64_t columns() const { return runCount * paddedRun; }
  /// The rows of a task that may have so many at `most`.
  int64_t rowsOfTask(int64_t most) const;
  /// The pixels, or patches, that are summed in `part`.
  Span itemsOf(const SymInt &part) const;
  /// The most that a part has.
  SymInt maxItems() const;

  FilterGradientOp op;
  Window window;
  std::optional<WinogradPlan> plan;
  int64_t lanes, outputs, inputs;
  Shape grid; // Of the pixels, or the patches.
  bool lineIsRun = false;
  Shape runShape, runsShape;
  int64_t runCount, paddedRun;
};

/// A part's items, in passes of nearly equal length.
class ItemPasses {
public:
  ItemPasses(const FilterProduct &product, int64_t limit);

  Span span(Emitter &e, const SymInt &part, const SymInt &pass) const;

  SymInt count;
  int64_t length; // At most.

private:
  const FilterProduct &product;
};

/// The coordinates of each pixel of a pass. To look those up is faster than to
/// divide for each tap.
class Origins {
public:
  Origins(TaskEmitter &e, const FilterProduct &product, int64_t capacity);

  void fill(const Span &pixels) const;
  /// The image, and the position under `tap`, for the pass's pixel `item`.
  Index under(const SymInt &item, ArrayRef<SymInt> tap) const;

private:
  TaskEmitter &e;
  const FilterProduct &product;
  Pointer table;
};

void emitFilterGradient(TaskEmitter &e,
                        const FilterGradientChoices<int64_t> &settings,
                        const Target &target);

} // namespace kerf::cpu
