// What Interfaces.td needs from C++. That file says what each trait means.

#pragma once

#include "support/Support.h"

#include "mlir/IR/OpDefinition.h"

namespace kerf {

#define KERF_TRAIT(Name)                                                       \
  template <typename Op> struct Name : OpTrait::TraitBase<Op, Name> {}
KERF_TRAIT(Normalizes);
KERF_TRAIT(Serial);
KERF_TRAIT(BranchesOnData);
KERF_TRAIT(ReadsBackResult);
KERF_TRAIT(UpdatesSource);
KERF_TRAIT(ChecksIndices);
KERF_TRAIT(IsFormula);
#undef KERF_TRAIT

/// False for null, which is the anchor of a kernel that has none.
template <template <typename> class Trait> bool hasTrait(Operation *op) {
  return op && op->hasTrait<Trait>();
}

/// How a kernel reads a value, from the most lenient to the least.
enum class Reading : uint8_t {
  Once,       // Anything can be computed in place of the load.
  OnceInRuns, // The same, if it keeps the last axis a run.
  Repeatedly, // Only index arithmetic is worth repeating.
  InRuns,     // Runs along the last axis are read again and again.
  FromMemory, // The same, through pointers.
};

LogicalResult verifyInferredType(Operation *op);
LogicalResult verifyLateSizes(Operation *op);
LogicalResult verifyDefinedSizes(Operation *op);
LogicalResult verifyTies(Operation *op);

} // namespace kerf
