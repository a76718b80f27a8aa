// Multiplies vectors by small matrices of constants, as Winograd's algorithm
// does. For vectors of integers, the constants must be whole.

#pragma once

#include "codegen/emit/Emitter.h"
#include "ir/Winograd.h"

namespace kerf::cpu {

Value emitWeightedSum(Emitter &e, ArrayRef<double> weights,
                      ArrayRef<Value> terms);
/// `matrix * terms`.
Emitter::Values emitLinearMap(Emitter &e, Matrix matrix, Emitter::Values terms);
/// `down * x * across'`. Elements are numbered row by row.
void emitTransform(Emitter &e, const Matrix &down, const Matrix &across,
                   function_ref<Value(int64_t)> load,
                   function_ref<void(int64_t, Value)> store);

} // namespace kerf::cpu
