// The generators for CPUs.

#pragma once

#include "codegen/cpu/TaskEmitter.h"

namespace kerf::cpu {

/// 3x3 convs, with fewer multiplications.
const Generator &winograd();
/// Depthwise convs, and those of small groups.
const Generator &stencil();
/// Matmuls and convs, a register tile at a time.
const Generator &tiled();
/// Attention, with only a few rows of scores in memory.
const Generator &attention();
/// Reductions, softmax and norms along the last axis.
const Generator &rows();
/// Kernels with no anchor that read along one axis and write along another.
const Generator &transpose();
/// Any kernel, an element or a vector of elements at a time.
const Generator &loops();

Schedule scalarLoops();

/// Copies the part of a matrix that lies in two spans, which are aligned to
/// `lanes`. `load` gets lanes along the rows, and `store` along the columns.
void emitTransposition(
    Emitter &e, const Span &rows, const SymInt &rowCount, const Span &columns,
    const SymInt &columnCount, int64_t lanes,
    function_ref<Value(const SymInt &row, const SymInt &column, const Lanes &)>
        load,
    function_ref<void(Value, const SymInt &row, const SymInt &column,
                      const Lanes &)>
        store);

/// The elements, or multiply-adds, that make a task worth handing to a thread:
/// a few microseconds' work.
inline Choice grainChoice() {
  return {"grain", {2048, 8192, 32768, 131072, 524288}};
}
inline constexpr int64_t defaultGrain = 32768;

/// Cuts `shape` into tasks of about `grain` elements. Each is a span of one
/// axis, with all that lies inside it.
struct Partition {
  /// `lanes` is the multiple that the last axis is cut at.
  Partition(TaskEmitter &e, ArrayRef<SymInt> shape, int64_t grain,
            int64_t lanes);

  /// Visits this task's elements, with vectors along the last axis.
  void forEach(function_ref<void(const Index &, const Lanes &)> body) const;

private:
  TaskEmitter &e;
  Shape shape;
  int64_t lanes;
  Index outer; // The coordinates before the axis that is cut.
  Span span;
};

} // namespace kerf::cpu
