// Finds the answers to a model's questions (ir/Decisions.h) by timing them.

#pragma once

#include "autotune/model/ModelContext.h"

namespace kerf {

/// Tries options that the database has no trial of, until there are none or the
/// clock nears `deadline`. Only the database's errors, and interruptions, are
/// errors: a model that does not run just keeps its answers.
Error tuneDecisions(const ModelContext &context, double deadline);

} // namespace kerf
