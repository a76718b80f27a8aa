// Tries one schedule of a kernel against another. They run in alternation, so
// the verdict is a ratio, which holds when the machine's speed drifts.

#pragma once

#include "autotune/Specimen.h"
#include "autotune/WholeModel.h"

namespace kerf {

/// A kernel by itself, and the library to beat.
struct Contest {
  Specimen specimen;
  Schedule incumbent;
  std::string library;
  double seconds = 0; // When the contest was opened.
};

struct Verdict {
  /// The candidate's time over the incumbent's; or else why it has none.
  double ratio = 0;
  std::string failure;
  /// If so, it has become the incumbent.
  bool wins = false;
};

class Racetrack {
public:
  /// If `isCold`, the weights are evicted from the caches before each run.
  Racetrack(Runner &runner, Build build, bool isCold)
      : runner(runner), build(std::move(build)), isCold(isCold) {}

  /// Builds and checks the incumbent, and returns its time.
  Expected<double> open(Contest &contest);
  /// An error is no fault of the candidate's: the incumbent cannot run either.
  Expected<Verdict> challenge(Contest &contest, const Schedule &candidate);

private:
  Error seat(Contest &contest);
  Expected<Verdict> race(Contest &contest, StringRef library);

  Runner &runner;
  Build build;
  bool isCold;
  const Contest *seated = nullptr;
  double seatedRunSeconds = 0;
};

} // namespace kerf
