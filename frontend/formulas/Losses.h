// Classification losses.

#pragma once

#include "ir/build/Builder.h"

namespace kerf {

enum class LossReduction : uint8_t { Mean, Sum, None };

/// `logs` is [batch, classes, ...]. `classWeights` is optional, and a mean is
/// over those of the labels.
Tensor negativeLikelihood(Tensor logs, Tensor labels, Tensor classWeights,
                          std::optional<int64_t> ignoredLabel,
                          LossReduction reduction,
                          Negatives negatives = Negatives::FromEnd);

/// Connectionist temporal classification: for each sequence of `logs`, which is
/// [time, batch, classes], how unlikely its row of `labels` is.
Tensor ctcLoss(Tensor logs, Tensor labels, Tensor logCounts, Tensor labelCounts,
               int64_t blank);

} // namespace kerf
