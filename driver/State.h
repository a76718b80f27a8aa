// Which outputs of a model are inputs of its next run.

#pragma once

#include "driver/Pipeline.h"

namespace kerf {

/// Carries out `--state`, works out what each part starts as, and notes the
/// other pairs that would fit.
Error pairState(Draft &draft);

} // namespace kerf
