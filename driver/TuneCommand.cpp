#include "driver/Commands.h"

namespace kerf {
namespace {

/// A bar that redraws itself on a terminal, and a line now and then in a log.
class ProgressBar {
public:
  explicit ProgressBar(double budget) : budget(budget) {}
  ~ProgressBar() { llvm::errs() << (isTerminal && shown > 0 ? "\n" : ""); }

  void show(const TuningReport &report) {
    constexpr int width = 20, linesInLog = 5;
    double done = std::min(report.elapsedSeconds / budget, 1.0);
    if (!isTerminal && done * linesInLog < shown)
      return;
    shown = int(done * linesInLog) + 1;
    std::string bar(size_t(done * width), '#');
    bar.resize(width, '.');
    llvm::errs() << formatText(
        "{0}[{1}] {2:f0} of {3:f0} s, {4} trials, {5} -> {6}{7}",
        isTerminal ? "\r" : "", bar, report.elapsedSeconds, budget,
        report.trials(), durationText(report.defaultSeconds()),
        durationText(report.bestSeconds()), isTerminal ? "\033[K" : "\n");
  }

private:
  double budget;
  bool isTerminal = llvm::errs().is_displayed();
  int shown = 0;
};

Expected<TuningReport> tune(const Invocation &invocation) {
  KERF_TRY(auto compilation,
           Compilation::open(invocation.file, invocation.compile));
  ProgressBar progress(invocation.seconds);
  return compilation->tune(invocation.seconds, invocation.runner,
                           [&](const TuningReport &report) -> Error {
                             progress.show(report);
                             return Error::success();
                           });
}

} // namespace

Error tuneCommand(const Invocation &invocation) {
  KERF_TRY(TuningReport report, tune(invocation));
  constexpr const char *row = "{0,10} {1,10} {2,4} {3,6}  {4}\n";
  llvm::outs() << formatText(row, "default", "tuned", "uses", "trials",
                             "kernel");
  for (const TaskReport &task : report.tasks) {
    auto time = [&](double seconds) {
      return task.trials ? durationText(seconds) : "-";
    };
    llvm::outs() << formatText(row, time(task.defaultSeconds),
                               time(task.bestSeconds), task.uses, task.trials,
                               task.label);
    if (!task.problem.empty())
      llvm::errs() << formatText("kerf: warning: {} was not tuned: {}\n",
                                 task.label, task.problem);
    if (task.failures > 0)
      llvm::errs() << formatText(
          "kerf: warning: {} had {} candidates that failed or were dropped\n",
          task.label, task.failures);
  }
  llvm::outs() << formatText(
      row, durationText(report.defaultSeconds()),
      durationText(report.bestSeconds()), "", report.trials(),
      formatText("in all, after {0:f1} s", report.elapsedSeconds));
  if (report.isSimulated)
    llvm::errs() << "kerf: note: the device is simulated, so these times mean "
                    "nothing, and none was stored\n";
  return Error::success();
}

} // namespace kerf
