// Tries one schedule of a kernel against another. They run in alternation, so
// the verdict is a ratio, which holds when the machine's speed drifts.

#pragma once

#include "autotune/measure/IsolatedKernel.h"
#include "autotune/measure/WholeModel.h"

namespace kerf {

/// A kernel by itself, with the best schedule so far: the one to beat.
struct Baseline {
  IsolatedKernel isolated;
  Schedule byDefault, schedule;
  /// The baseline's time over the default schedule's.
  double ratio = 1;
  std::string library, defaultLibrary;
  double seconds = 0; // Of one run, when it was first timed.
};

struct Measurement {
  /// The candidate's time over the default schedule's; or else why it has none.
  double ratio = 0;
  std::string failure;
  /// If so, it has become the baseline.
  bool wins = false;
  /// If so, it was not timed: its code is the baseline's.
  bool changesNothing = false;
};

class Measurer {
public:
  Measurer(Runner &runner, Build build, RunnerSampling sampling)
      : runner(runner), build(std::move(build)), sampling(sampling) {}

  /// Builds and checks the baseline, and returns its time.
  Expected<double> open(Baseline &baseline);
  /// An error is no fault of the candidate's: the baseline cannot run either.
  Expected<Measurement> measure(Baseline &baseline, const Schedule &candidate);

private:
  Error loadBaseline(Baseline &baseline);
  /// Appends the second slot's time over the first's, for each round.
  Error timeRounds(const Baseline &baseline, uint32_t rounds,
                   std::vector<double> &ratios);
  Expected<Measurement> compare(Baseline &baseline, StringRef library);
  Expected<Measurement> remeasure(Baseline &baseline, StringRef library);

  Runner &runner;
  Build build;
  RunnerSampling sampling;
  const Baseline *loaded = nullptr;
  double baselineRunSeconds = 0;
};

} // namespace kerf
