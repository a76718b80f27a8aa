// Finds the fastest mix of formats whose error is within a budget.

#pragma once

#include "autotune/model/ModelContext.h"

namespace kerf {

/// Measures how far a mix's outputs are from f32's. An *error* is that of one
/// sample: the largest relative L2 error among its outputs.
class ErrorMeter {
public:
  virtual ~ErrorMeter() = default;

  /// Only those for `Choosing` have had a part in any calibration.
  enum class Samples : uint8_t { Choosing, HeldOut };

  /// Makes `measure` ready for any mix of these options, of which each
  /// product's first is f32. It then has nothing to compile.
  virtual Error prepare(ArrayRef<std::vector<Format>> options) = 0;
  /// On the first `count` of the samples, or all if they are fewer.
  virtual Expected<std::vector<double>> measure(const Mix &mix, Samples samples,
                                                size_t count) = 0;
  /// With the library that `compile` would write, on all held-out samples.
  virtual Expected<std::vector<double>> confirm(const Mix &mix) = 0;
};

struct PrecisionSubject {
  /// Names the graph, its weights and the samples, which errors depend on.
  std::string fingerprint;
  SmallVector<ProductOp> products;
  Target target;
  double maxError;
  ErrorMeter &meter;
};

/// The record of mixes for the largest budget that is at most `maxError`, with
/// its trials. None if `key`'s device has no winner for such a budget.
Expected<std::optional<TaskRecord>> findMixes(Database &database,
                                              const TuningKey &key,
                                              StringRef fingerprint,
                                              double maxError);

/// Leaves a winner in the database, if only f32. It aims to be done by
/// `deadline`, but skips no check for that.
Error tunePrecision(const ModelContext &context,
                    const PrecisionSubject &subject, double deadline);

} // namespace kerf
