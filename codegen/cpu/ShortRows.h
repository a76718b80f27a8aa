// The run-time half of ir/Shorts.h: rounds rows of lhs, and scales sums back.

#pragma once

#include "codegen/emit/Scalars.h"
#include "ir/Shorts.h"

namespace kerf::cpu {

/// The two parts of a weight that the `prepare` pass has rounded.
struct ShortWeight {
  explicit ShortWeight(Value weight)
      : shorts(weight.getDefiningOp()->getOperand(0)),
        scales(weight.getDefiningOp()->getOperand(1)) {}

  Value shorts, scales; // Each has the weight's shape.
};

/// The elements that are rounded at once. A row has a multiple of so many.
inline int64_t shortsAtOnce(const Target &target) { return 2 * target.lanes(); }

/// Where so many `rows` of f32 are, one after another, and where they go.
struct ShortRows {
  SymInt rows;
  int64_t length;
  Pointer from, to;
  SymInt toStep;
  /// For what one unit of each row stands for. They are adjacent.
  Pointer scales;
};

/// A row that is not finite gets a scale that is not.
void emitRounding(Emitter &e, const ShortRows &rows);

/// What a tile's `sums` stand for.
Value emitScaling(Emitter &e, Value sums, Value columnScales, Value rowScale);

} // namespace kerf::cpu
