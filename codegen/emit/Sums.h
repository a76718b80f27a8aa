// Sums whose error does not grow with their length. A long sum of f32 is cut
// into runs: each is added up in f32, and their totals in f64.

#pragma once

#include "codegen/emit/Emitter.h"

namespace kerf {

/// Calls `add` at each index of `shape` with the sum so far, which has `width`
/// lanes of `scalar`, and returns the last.
Value emitSum(Emitter &e, Type scalar, ArrayRef<SymInt> shape, int64_t width,
              function_ref<Value(const Index &, Value sum)> add);

/// An f64 `total` of runs that are `like` this one, before the first.
Value emptyTotal(Emitter &e, Value like);
Value addToTotal(Emitter &e, Value total, Value run);
/// A total, as f32.
Value roundTotal(Emitter &e, Value total);
/// An f32, as f64.
Value toDouble(Emitter &e, Value value);

} // namespace kerf
