// Shows long work on standard error: as a bar that redraws itself on a
// terminal, and as a line now and then in a log.

#pragma once

#include "autotune/Tuner.h"

namespace kerf {

class ProgressBar {
public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar &) = delete;
  ProgressBar &operator=(const ProgressBar &) = delete;
  ~ProgressBar() { clear(); }

  /// Says nothing of a compilation that is over in a moment.
  void showCompiling(double done);
  void showTuning(const TuningReport &report, double budget);
  /// Makes way for other output.
  void clear();

private:
  void show(double done, double secondsLeft, StringRef status);

  double start = clockSeconds();
  bool isTerminal = llvm::errs().is_displayed(), isDrawn = false;
  int linesShown = 0;
};

/// `12.3 ms`, `45.6 us`
std::string durationText(double seconds);
/// "1.2%" for 0.012.
std::string percentText(double share);

} // namespace kerf
