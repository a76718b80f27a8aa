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

void printPrecision(const PrecisionReport &report) {
  llvm::outs() << "precision within " << percentText(report.maxError) << ": ";
  if (report.formats.empty()) {
    llvm::outs() << "the model has no product of f32 by a large weight\n";
    return;
  }
  auto counts = llvm::map_to_vector(report.formats, [](const auto &entry) {
    return formatText("{} in {}", entry.second, entry.first);
  });
  llvm::outs() << "of its products and convs, " << joinText(counts) << '\n';
  if (report.error > 0)
    llvm::outs() << formatText(
        "  time:  {0}, against {1} in f32 ({2:.2f}x)\n"
        "  error: at most {3} on {4} held-out samples, and under {5} is to be "
        "expected\n",
        durationText(report.seconds), durationText(report.exactSeconds),
        report.exactSeconds / report.seconds, percentText(report.error),
        report.heldOut, percentText(report.errorBound));
  else
    llvm::outs() << formatText(
        "  time:  {}\n  error: 0, as no mix within the budget was faster\n",
        durationText(report.seconds));
  if (!report.untimed.empty())
    llvm::errs() << formatText("kerf: warning: there was no time to try {}; "
                               "another run will\n",
                               joinText(report.untimed));
}

/// From the one that has saved most.
void printChanges(std::vector<Change> changes) {
  constexpr const char *row = "{0:>10} {1:>10} {2:>6}  {3}\n";
  std::ranges::stable_sort(changes, {}, [](const Change &change) {
    return change.secondsAfter - change.secondsBefore;
  });
  if (!changes.empty())
    llvm::outs() << formatText(row, "before", "after", "gain", "what changed");
  for (const Change &change : changes)
    llvm::outs() << formatText(
        row, durationText(change.secondsBefore),
        durationText(change.secondsAfter),
        formatText("{0:.2f}x", change.secondsBefore / change.secondsAfter),
        change.subject + ": " + change.choice);
}

void printTotals(const TuningReport &report) {
  llvm::outs() << formatText(
      "{0} trials of {1} of the {2} distinct kernels, and {3} of the graph, in "
      "{4:.1f} s\n",
      report.trials(),
      llvm::count_if(report.tasks,
                     [](const TaskReport &task) { return task.trials > 0; }),
      report.tasks.size(), report.otherTrials, report.elapsedSeconds);
  if (report.secondsBefore > 0)
    llvm::outs() << formatText(
        "the whole model: {0} before, {1} after ({2:.2f}x)\n",
        durationText(report.secondsBefore), durationText(report.secondsAfter),
        report.secondsBefore / report.secondsAfter);
}

} // namespace

Error tuneCommand(const Invocation &invocation) {
  KERF_TRY(TuningReport report, tune(invocation));
  if (report.precision)
    printPrecision(*report.precision);
  printChanges(report.changes);
  printTotals(report);
  for (const TaskReport &task : report.tasks) {
    if (!task.problem.empty())
      llvm::errs() << formatText("kerf: warning: {} was not tuned: {}\n",
                                 task.label, task.problem);
    if (task.failures > 0)
      llvm::errs() << formatText(
          "kerf: warning: {} lost {} of its candidates; the first: {}\n",
          task.label, task.failures, task.firstFailure);
  }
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
