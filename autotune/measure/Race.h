// Tries one schedule of a kernel against another. They run in alternation, so
// the verdict is a ratio, which holds when the machine's speed drifts.

#pragma once

#include "autotune/measure/Specimen.h"
#include "autotune/measure/WholeModel.h"

namespace kerf {

/// A kernel by itself, and the library to beat.
struct Contest {
  Specimen specimen;
  Schedule standard, incumbent;
  /// The incumbent's time over the default schedule's.
  double ratio = 1;
  std::string library, standardLibrary;
  double seconds = 0; // When the contest was opened.
};

struct Verdict {
  /// The candidate's time over the default schedule's; or else why it has none.
  double ratio = 0;
  std::string failure;
  /// If so, it has become the incumbent.
  bool wins = false;
};

class Racetrack {
public:
  /// If `isCold`, the weights are evicted from the caches before each run.
  Racetrack(Runner &runner, Build build, bool isCold)
      : runner(runner), build(std::move(build)),
        sampling(isCold ? RunnerCold : RunnerWarm) {}

  /// Builds and checks the incumbent, and returns its time.
  Expected<double> open(Contest &contest);
  /// An error is no fault of the candidate's: the incumbent cannot run either.
  Expected<Verdict> challenge(Contest &contest, const Schedule &candidate);

private:
  Error seat(Contest &contest);
  /// Appends the second slot's time over the first's, for each round.
  Error timeRounds(const Contest &contest, uint32_t rounds,
                   std::vector<double> &ratios);
  Expected<Verdict> race(Contest &contest, StringRef library);
  Expected<Verdict> replay(Contest &contest, StringRef library);

  Runner &runner;
  Build build;
  RunnerSampling sampling;
  const Contest *seated = nullptr;
  double seatedRunSeconds = 0;
};

} // namespace kerf
