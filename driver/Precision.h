// The stage that gives products other formats than f32: those of `--precision
// int8`, or those that the tuner has chosen for `--max-error`.

#pragma once

#include "driver/Library.h"
#include "driver/Pipeline.h"

namespace kerf {

Error lowerPrecision(Draft &draft);

bool wantsSmallPairs(const Targets &targets);

// These take a draft that is just before that stage.

/// With what the samples show, if there are any.
Expected<Quantizing> quantizingFor(const Draft &draft);
/// Names the graph, the elements of its weights, and the samples.
std::string fingerprintOf(const Draft &draft);
/// Takes a `changed` copy of its module through the later stages, untuned, for
/// this machine's CPU; or for `target`, if that is given.
Expected<std::unique_ptr<Library>> loadHere(const Draft &draft,
                                            OwningOpRef<ModuleOp> changed,
                                            std::optional<Target> target = {});

/// Whether a planned `model` has an error budget that nothing was tuned for.
bool isUntunedBudget(func::FuncOp model);
inline constexpr StringLiteral untunedBudgetWarning =
    "the library is all f32, as the database has no precision for this error "
    "budget, these weights and these samples; tune with the same options first";

} // namespace kerf
