// The sizes that a kernel is tried at.

#pragma once

#include "ir/Kernels.h"
#include "ir/evaluate/Evaluator.h"

namespace kerf {

/// A size for each dimension of the kernel's model: the typical one, wherever
/// that makes sense.
///
/// Each late dimension's typical size is a guess of its own. Together they may
/// leave a slice empty, or give a reshape another number of elements. Then this
/// finds nearby sizes at which the kernel has work, and keeps to its tensors.
Expected<DimensionSizes> trialSizesFor(KernelOp kernel);

} // namespace kerf
