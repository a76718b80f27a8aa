// Finds fast schedules for a model's kernels by timing them.

#pragma once

#include "autotune/database/Database.h"
#include "autotune/measure/WholeModel.h"

#include <set>

namespace kerf {

/// How tuning stands with one distinct kernel.
struct TaskReport {
  std::string label;
  int64_t uses = 0; // In the model.
  /// Per use, by itself. Both are 0 if the kernel has not been measured.
  double defaultSeconds = 0, bestSeconds = 0;
  int64_t trials = 0, failures = 0;
  std::string firstFailure;
  /// Why the kernel could not be tuned, if it could not.
  std::string problem;
};

/// A schedule, or an answer, that has become a winner in this run.
struct Change {
  std::string subject, choice;
  /// Of all that it is about, in one run of the model.
  double secondsBefore = 0, secondsAfter = 0;
};

/// What an error budget has bought.
struct PrecisionReport {
  double maxError = 0;
  /// The whole model's, in f32 and with the mix that was chosen.
  double exactSeconds = 0, seconds = 0;
  /// On so many held-out samples: the largest, and their `errorBound`.
  int64_t heldOut = 0;
  double error = 0, errorBound = 0;
  /// How many products have each format.
  std::map<std::string, int64_t> formats;
  /// The formats that there was no time for.
  std::vector<std::string> untimed;
};

struct TuningReport {
  std::vector<TaskReport> tasks;
  std::vector<Change> changes;
  std::optional<PrecisionReport> precision;
  /// Of answers, formats and mixes. `trials` counts those of schedules.
  int64_t otherTrials = 0;
  /// The trial that has just ended, if one has, and its place in `tasks`.
  std::optional<Trial> latest;
  size_t latestTask = 0;
  double elapsedSeconds = 0;
  /// The whole model's, with the schedules that this run found and left. Both
  /// are 0 if it was not timed.
  double secondsBefore = 0, secondsAfter = 0;
  /// The kernels whose best schedule awaits its test in the model, and why.
  int64_t unconfirmed = 0;
  std::string obstacle;
  /// If so, nothing was stored.
  bool isSimulated = false;

  int64_t trials() const;
  /// The measured kernels' time in one run of the model.
  double defaultSeconds() const;
  double bestSeconds() const;
};

/// Stands for a model's precision and its decisions, which come before its
/// kernels, and change them.
inline constexpr StringLiteral graphId = "graph";

struct TuningOptions {
  double seconds = 60;
  /// What to record as the budget, of which reading the model has taken some.
  double budget = 0;
  /// How many times as fast this run has made the model already.
  double speedup = 1;
  /// For each kernel, in this run; 0 for no limit. With a limit, the graph
  /// keeps its answers.
  int64_t maxTrials = 0;
  /// Draws schedules blindly, to compare the search with.
  bool isRandom = false;
  /// The `kernelId`s to tune, and perhaps `graphId`; all if there are none.
  std::set<std::string> kernels;
  /// A shell command that starts kerf-runner.
  std::string runner;
  /// Called after each trial. An error stops the tuning.
  std::function<Error(const TuningReport &)> onProgress;
};

struct TuningSubject {
  std::string name;
  func::FuncOp model; // Fused, but not yet scheduled.
  /// One for each of `kernelsOf` the model.
  std::vector<Problem> problems;
  /// Of one kernel, where an error drops the candidate; and of the model.
  Build buildCandidate, buildModel;
};

/// Carries on from what `database` has, and records each trial as it ends.
Expected<TuningReport> tuneKernels(const TuningSubject &subject,
                                   const TuningOptions &options, Runner &runner,
                                   Database &database);

} // namespace kerf
