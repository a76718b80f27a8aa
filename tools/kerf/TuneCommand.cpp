#include "tools/kerf/Commands.h"

namespace kerf {
namespace {

Expected<TuningReport> tune(const Invocation &invocation) {
  KERF_TRY(auto compilation,
           Compilation::open(invocation.file, invocation.compile));
  Foreground foreground;
  TuningOptions options = invocation.tuning;
  options.seconds = invocation.seconds;
  options.onProgress = [&](const TuningReport &report) -> Error {
    foreground.bar.showTuning(report, invocation.seconds);
    if (foreground.isInterrupted())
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
  constexpr const char *row = "{0:>10} {1:>10} {2:>4} {3:>6}  {4}\n";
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
          "kerf: warning: {} lost {} of its candidates; the first: {}\n",
          task.label, task.failures, task.firstFailure);
  }
  llvm::outs() << formatText(
      row, durationText(report.defaultSeconds()),
      durationText(report.bestSeconds()), "", report.trials(),
      formatText("in all, after {0:.1f} s", report.elapsedSeconds));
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
