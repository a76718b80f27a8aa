// One distinct kernel of a model, and the search for its best schedule.

#pragma once

#include "autotune/Tuner.h"
#include "autotune/measure/Measurer.h"
#include "autotune/search/Search.h"

namespace kerf {

/// What the tasks of one run share.
struct TuningContext {
  const TuningOptions &options;
  Runner &runner;
  Database &database;
  Measurer measurer;
  /// The winners of all kernels, with which similar ones start.
  std::vector<TaskRecord> earlierWinners;
  /// The trial that has just ended, if one has.
  std::optional<Trial> latest;
  /// As it stands after that trial.
  RunRecord run;
  Experience experience;
  /// The model is so short that no candidate may call on helper threads.
  bool keepsToOneThread = false;
  double start = clockSeconds();
};

class Task {
public:
  /// Carries on from `record`, which has been loaded.
  Task(const Problem &problem, TaskRecord record, TuningContext &context);

  /// The first step times the best so far, and each later one a candidate.
  Error step() { return hasBegun() ? tryCandidate() : begin(); }
  bool hasBegun() const { return search.has_value(); }
  bool isFinished() const { return finished; }
  /// Of the next step, as a share of the kernel's time.
  double expectedGain() const;

  /// What `best` gains over the winner by itself, as a share of the model's
  /// time.
  double promisedGain() const;
  /// `best` was faster in the model too, where it took that `ratio` of the
  /// winner's time, and becomes the winner.
  Error confirm(double ratio);
  /// The time of `best` over the winner's, each by itself.
  double ratioByItself() const;
  /// `best` was no faster in the model, and gives way to the winner for the
  /// rest of this run. Nothing is stored: the verdict may be noise, and another
  /// model may share the record.
  Error reject(bool searchesOn);

  /// Makes `best` the next schedule that took at most `near` times as long as
  /// the winner by itself, and so may beat it among its neighbours. False if
  /// there is none.
  bool nominateRunnerUp(double near);
  /// Makes `best` the schedule for one thread, if that was little slower by
  /// itself. The kernel's inputs are then in the right cache only if its
  /// neighbours keep to that thread too.
  void nominateSingleThreaded();

  TaskReport report() const;

  const Problem problem;
  /// What `compile` uses, and what is fastest by itself.
  Schedule winner, best;
  Schedule firstWinner; // As this run found it.
  /// What the winners of this run have made of its time in the model.
  double timeKept = 1;
  SmallVector<size_t> positions; // Among the model's kernels.
  double share = 0;              // Of the model's time.
  double work = 0;               // Of one use, as `workOf` counts it.
  double stepSeconds = 0;
  /// False if the model's made-up inputs skip the kernel, or decide its size.
  /// Then the model's time says nothing of it, and its own races decide.
  bool showsInModel = true;

private:
  void resume(int64_t defaultNanoseconds);
  Error begin();
  Expected<double> openBaseline();
  Error recordDefault(double seconds);
  /// Makes `best` the schedule to beat.
  Error makeBestTheBaseline();
  void seedSearch();
  void propose();
  Error tryCandidate();
  Error note(const Schedule &schedule, const Measurement &measurement);

  TuningContext &context;
  TaskRecord record;
  Schedule byDefault;
  /// Over the default's time.
  std::map<std::string, double> ratios;
  std::set<std::string> judged; // In the model, in this run.
  TaskReport progress;
  bool finished;

  // From its first step on.
  std::optional<Search> search;
  std::optional<Baseline> baseline;
  std::optional<Search::Proposal> next;
  int64_t trialsSinceWin = 0;
};

} // namespace kerf
