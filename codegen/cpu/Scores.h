// The softmax of one query's row, which the generators of attention share.

#pragma once

#include "codegen/emit/KernelEmitter.h"

namespace kerf::cpu {

/// How many keys `queries` need to look at: all, unless the attention is
/// causal.
SymInt visibleKeys(KernelEmitter &e, const Span &queries);

/// Turns the `count` products of `query` in `row` into weights, and returns the
/// factor that would make those add up to 1.
Value exponentiateScores(KernelEmitter &e, const Pointer &row,
                         const Index &query, const SymInt &count,
                         int64_t lanes);

/// The same for just some `keys`. Returns their largest score, which the
/// exponentials are relative to, and the sum of those.
std::pair<Value, Value> exponentiatePart(KernelEmitter &e, const Pointer &row,
                                         const Index &query, const Span &keys,
                                         int64_t lanes);

} // namespace kerf::cpu
