// The anchors, written as their definitions read.

#pragma once

#include "codegen/emit/KernelEmitter.h"

namespace kerf {

/// Computes and stores one slice of the anchor's result, by inner loops of its
/// own. `point` has the axes that are not among its `getSliceAxes`.
void emitPlainLoops(KernelEmitter &e, const Index &point, const Lanes &lanes);

/// One element of its result.
Value emitConv(KernelEmitter &e, ConvOp op, const Index &index,
               const Lanes &lanes);

using ElementFunction = std::function<Real(Real)>;
/// Combines a function of each element of one slice.
using SliceReduction = function_ref<Real(Combiner, const ElementFunction &)>;

/// Takes the statistics of a slice of a softmax or a norm, and returns what
/// turns each of its elements into the result.
ElementFunction emitNormalizer(KernelEmitter &e, SliceReduction reduce);

/// Combines `element` over `shape`, in each lane by itself.
Value emitReduction(Emitter &e, Combiner combiner, Type elementType,
                    ArrayRef<SymInt> shape, const Lanes &lanes,
                    function_ref<Value(const Index &)> element);

/// Combines `element` over [0, count), `width` at a time. The lanes of the
/// result are still to be combined.
Value emitRowReduction(
    Emitter &e, Combiner combiner, Type elementType, const SymInt &count,
    int64_t width, function_ref<Value(const SymInt &, const Lanes &)> element);

/// What a softmax subtracts, given its `largest` element: 0 if that is
/// -infinity, so that all weights are 0.
Real unlessAllMasked(Real largest);
/// What it divides by: a `total` is below 1 only if all weights are 0.
Real atLeastOne(Real total);

/// An attention's score at `index` once its body has scaled and masked
/// `product`, and causality has too.
Value emitScore(KernelEmitter &e, Value product, const Index &index,
                const Lanes &lanes);

/// Its `weight` at `index`, after any dropout.
Value emitDropout(KernelEmitter &e, Value weight, const Index &index,
                  const Lanes &lanes);

} // namespace kerf
