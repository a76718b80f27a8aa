#include "driver/Commands.h"

#include <csignal>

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
  // The first Ctrl-C lets the trial end, and the second does not.
  static volatile std::sig_atomic_t isInterrupted = 0;
  std::signal(SIGINT, [](int) {
    isInterrupted = 1;
    std::signal(SIGINT, SIG_DFL);
  });
  TuningOptions options = invocation.tuning;
  options.seconds = invocation.seconds;
  options.onProgress = [&](const TuningReport &report) -> Error {
    progress.show(report);
    if (isInterrupted)
      return makeError(
          "interrupted after {} trials, which are stored; the next run resumes",
          report.trials());
    return Error::success();
  };
  return compilation->tune(options);
}

} // namespace

Error tuneCommand(const Invocation &invocation) {
  KERF_TRY(TuningReport report, tune(invocation));
  constexpr const char *row = "{0,10} {1,10} {2,4} {3,6}  {4}\n";
  llvm::outs() << formatText(row, "default", "tuned", "uses", "trials",
                             "kernel");
  for (const TaskReport &task : report.tasks) {
    auto time = [&](double seconds) {
      return task.defaultSeconds > 0 ? durationText(seconds) : "-";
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
  if (report.secondsBefore > 0)
    llvm::outs() << formatText(row, durationText(report.secondsBefore),
                               durationText(report.secondsAfter), "", "",
                               "the whole model, before this run and after it");
  if (report.unconfirmed > 0)
    llvm::errs() << formatText(
        "kerf: warning: the best schedules of {} kernels are stored, but will "
        "not be used until a run confirms them: {}\n",
        report.unconfirmed, report.obstacle);
  if (report.isSimulated)
    llvm::errs() << "kerf: note: the device is simulated, so these times mean "
                    "nothing, and none was stored\n";
  return Error::success();
}

} // namespace kerf
