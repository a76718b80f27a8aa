// Classification losses.

#pragma once

#include "ir/build/Builder.h"

namespace kerf {

enum class LossReduction : uint8_t { Mean, Sum, None };

/// `logs` is [batch, classes, ...]. `classWeights` is optional, and a mean is
/// over those of the labels.
Tensor negativeLikelihood(Tensor logs, Tensor labels, Tensor classWeights,
                          std::optional<int64_t> ignoredLabel,
                          LossReduction reduction);

} // namespace kerf
