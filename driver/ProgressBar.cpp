#include "driver/ProgressBar.h"

namespace kerf {

static constexpr StringLiteral eraseLine = "\r\033[K";

void ProgressBar::showCompiling(double done) {
  double elapsed = clockSeconds() - start;
  if (elapsed > (isTerminal ? 0.5 : 5) && done > 0)
    show(done, elapsed * (1 - done) / done, "compiling");
}

void ProgressBar::showTuning(const TuningReport &report, double budget) {
  double done = std::min(report.elapsedSeconds / budget, 1.0);
  if (report.tasks.empty())
    return show(done, (1 - done) * budget,
                formatText("{} trials of the whole model", report.otherTrials));
  show(done, (1 - done) * budget,
       formatText("{} trials, {} -> {}", report.trials(),
                  durationText(report.defaultSeconds()),
                  durationText(report.bestSeconds())));
}

void ProgressBar::show(double done, double secondsLeft, StringRef status) {
  constexpr int width = 20, linesInLog = 5;
  std::string text = formatText("{0:>3.0f}%, {1:.0f} s left: {2}", 100 * done,
                                secondsLeft, status);
  if (isTerminal) {
    std::string bar(size_t(done * width), '#');
    bar.resize(width, '.');
    llvm::errs() << formatText("{}[{}] {}", eraseLine, bar, text);
    isDrawn = true;
  } else if (done * linesInLog >= linesShown) {
    linesShown = int(done * linesInLog) + 1;
    llvm::errs() << StringRef(text).ltrim() << '\n';
  }
}

void ProgressBar::clear() {
  if (std::exchange(isDrawn, false))
    llvm::errs() << eraseLine;
}

std::string percentText(double share) {
  return formatText("{0:.3g}%", 100 * share);
}

std::string durationText(double seconds) {
  return seconds < 1e-3 ? formatText("{0:.1f} us", seconds * 1e6)
                        : formatText("{0:.2f} ms", seconds * 1e3);
}

} // namespace kerf
