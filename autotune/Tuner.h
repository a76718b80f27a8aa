// Finds fast schedules for a model's kernels by timing them.

#pragma once

#include "autotune/Database.h"
#include "autotune/Runner.h"

namespace kerf {

/// How tuning stands with one distinct kernel.
struct TaskReport {
  std::string label;
  int64_t uses = 0; // In the model.
  /// Per use. Both are 0 if the kernel has not been measured.
  double defaultSeconds = 0, bestSeconds = 0;
  int64_t trials = 0, failures = 0;
  Schedule best;
  /// Why the kernel could not be tuned, if it could not.
  std::string problem;
};

struct TuningReport {
  std::vector<TaskReport> tasks;
  double elapsedSeconds = 0;
  /// If so, nothing was stored.
  bool isSimulated = false;

  int64_t trials() const;
  /// The measured kernels' time in one run of the model.
  double defaultSeconds() const;
  double bestSeconds() const;
};

struct TuningSetup {
  double budgetSeconds;
  /// Whether the model's weights outgrow the caches, so that each kernel finds
  /// its own in memory.
  bool hasColdWeights;
  /// Compiles a scheduled model, and returns the library's bytes. An error
  /// drops the candidate.
  std::function<Expected<std::string>(ModuleOp)> build;
  /// Called after each trial. An error stops the tuning.
  std::function<Error(const TuningReport &)> onProgress;
};

/// Carries on from what `database` has, and records each trial as it ends.
Expected<TuningReport> tuneKernels(ArrayRef<Problem> kernels,
                                   const TuningSetup &setup, Runner &runner,
                                   Database &database);

} // namespace kerf
