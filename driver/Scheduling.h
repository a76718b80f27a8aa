// The stages that give each kernel its schedule.

#pragma once

#include "driver/Pipeline.h"

namespace kerf {

/// The key of any record for that target of `draft`, but for its `kernel`.
TuningKey recordKeyOf(Draft &draft, const Target &target);

/// From here on, passes get the database's answers to their questions. With an
/// error budget they do not, until `lower-precision`: its records are for one
/// graph, which a later answer must not change.
Error hearDecisions(Draft &draft);
/// The same, whatever the options.
Error loadAnswers(Draft &draft);

/// Copies the one module for each target and typical size.
Error specialize(Draft &draft);

/// One for each kernel of a module of the specialised `draft`. All its modules
/// share one copy of each weight, so where there are several, the packing is
/// fixed.
std::vector<Problem> problemsOf(const Draft &draft, size_t target, size_t size);

/// Takes each kernel's schedule from the database, or else the default one.
Error schedule(Draft &draft);
/// Gives default schedules to the kernels that prepare weights.
Error schedulePreparation(Draft &draft);
/// Has runs of kernels take turns on bands of lines, where that pays.
Error chain(Draft &draft);

} // namespace kerf
