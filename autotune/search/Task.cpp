#include "autotune/search/Task.h"

namespace kerf {
namespace {

/// A stored schedule may be any text.
std::optional<Schedule> legalSchedule(const Problem &problem, StringRef text) {
  std::optional<Schedule> schedule =
      llvm::expectedToOptional(Schedule::parse(text));
  return schedule && isLegal(problem, *schedule) ? schedule : std::nullopt;
}

} // namespace

Task::Task(const Problem &problem, TaskRecord loaded, TuningContext &context)
    : problem(problem), context(context), record(std::move(loaded)),
      byDefault(suggestSchedules(problem).front()), progress{record.label},
      finished(!context.options.kernels.empty() &&
               !context.options.kernels.contains(record.key.kernelId())) {
  firstWinner = winner = best =
      legalSchedule(problem, record.winner).value_or(byDefault);
  if (const Trial *first = record.find(byDefault.str());
      !finished && first && first->failure.empty())
    resume(first->nanoseconds);
}

/// An earlier run may have found a best that it had no time to confirm.
void Task::resume(int64_t defaultNanoseconds) {
  constexpr double margin = 0.99;
  progress.defaultSeconds = double(defaultNanoseconds) * 1e-9;
  for (const Trial &trial : record.trials)
    ratios[trial.schedule] =
        trial.failure.empty()
            ? double(trial.nanoseconds) / double(defaultNanoseconds)
            : INFINITY;
  ratios[byDefault.str()] = 1;
  best = winner;
  double least = ratios.try_emplace(winner.str(), 1).first->second;
  for (const auto &[text, ratio] : ratios)
    if (std::optional<Schedule> schedule = legalSchedule(problem, text);
        schedule && ratio < margin * least)
      std::tie(least, best) = std::pair(ratio, *schedule);
}

//===- Searching ----------------------------------------------------------===//

double Task::expectedGain() const {
  constexpr double untriedGain = 0.02;
  // The trials without a win that halve a kernel's expectations.
  constexpr double discouragement = 10;
  double gain = next ? next->expectedGain : untriedGain;
  return context.options.isRandom
             ? gain
             : gain / (1 + double(trialsSinceWin) / discouragement);
}

Error Task::begin() {
  search.emplace(problem, context.experience, context.keepsToOneThread);
  if (ratios.empty())
    best = byDefault;
  Expected<double> seconds = openBaseline();
  if (!seconds && context.runner.wasCutOff()) {
    llvm::consumeError(seconds.takeError());
    KERF_CHECK(context.runner.connect().takeError());
    seconds = openBaseline();
  }
  if (!seconds) {
    progress.problem = llvm::toString(seconds.takeError());
    finished = true;
    best = winner;
    return Error::success();
  }

  if (ratios.empty())
    KERF_CHECK(recordDefault(*seconds));
  if (record.winner != winner.str())
    KERF_CHECK(context.database.recordWinner(record, winner.str()));
  for (const auto &[text, ratio] : ratios)
    if (std::optional<Schedule> schedule = legalSchedule(problem, text))
      search->observe(*schedule, ratio);
  seedSearch();
  propose();
  return Error::success();
}

/// The record may have trials already, from when another schedule was the
/// default: on another kind of core, or in an earlier release.
Error Task::recordDefault(double seconds) {
  resume(nanosecondsOf(seconds));
  KERF_CHECK(note(byDefault, {.ratio = 1}));
  return best == byDefault ? Error::success() : makeBestTheBaseline();
}

Error Task::makeBestTheBaseline() {
  baseline->schedule = best;
  baseline->ratio = ratios[best.str()];
  return context.measurer.open(*baseline).takeError();
}

Expected<double> Task::openBaseline() {
  KERF_TRY(IsolatedKernel isolated, IsolatedKernel::of(problem));
  double ratio = ratios.empty() ? 1 : ratios[best.str()];
  return context.measurer.open(
      baseline.emplace(Baseline{std::move(isolated), byDefault, best, ratio}));
}

void Task::seedSearch() {
  constexpr size_t maxSimilar = 6;
  SmallVector<const TaskRecord *> similar;
  for (const TaskRecord &other : context.earlierWinners)
    if (other.family == record.family && other.key != record.key)
      similar.push_back(&other);
  std::ranges::stable_sort(similar, {}, [&](const TaskRecord *other) {
    return record.distanceTo(*other);
  });
  for (const TaskRecord *other : ArrayRef(similar).take_front(maxSimilar))
    if (std::optional<Schedule> schedule =
            llvm::expectedToOptional(Schedule::parse(other->winner)))
      search->seed(*schedule);
}

void Task::propose() {
  next =
      context.options.isRandom ? search->proposeAtRandom() : search->propose();
  if (!next && context.options.maxTrials > 0) // The climb is at its end.
    next = search->proposeAtRandom();
  finished = !next || (progress.trials > 0 &&
                       progress.trials == context.options.maxTrials);
}

Error Task::tryCandidate() {
  Schedule candidate = next->schedule;
  KERF_TRY(Measurement measurement,
           context.measurer.measure(*baseline, candidate));
  if (measurement.changesNothing) {
    search->dismiss(candidate);
    propose();
    return Error::success();
  }
  if (!measurement.failure.empty() && progress.failures++ == 0)
    progress.firstFailure = measurement.failure;
  trialsSinceWin = measurement.wins ? 0 : trialsSinceWin + 1;
  if (measurement.wins) {
    best = candidate;
    context.earlierWinners.emplace_back(record).winner = candidate.str();
  }
  KERF_CHECK(note(candidate, measurement));
  search->observe(candidate, ratios[candidate.str()]);
  propose();
  return Error::success();
}

Error Task::note(const Schedule &schedule, const Measurement &measurement) {
  bool failed = !measurement.failure.empty();
  Trial trial{
      schedule.str(),
      failed ? 0 : nanosecondsOf(measurement.ratio * progress.defaultSeconds),
      measurement.failure,
      nanosecondsOf(search->estimate(schedule) * progress.defaultSeconds),
      std::ssize(record.trials)};
  ratios[trial.schedule] = failed ? INFINITY : measurement.ratio;
  context.latest = record.trials.emplace_back(trial);
  ++progress.trials;
  ++context.run.trials;
  context.run.elapsedMilliseconds =
      int64_t((clockSeconds() - context.start) * 1e3);
  return context.database.record(record, trial, context.run);
}

//===- The model's verdict ------------------------------------------------===//

double Task::promisedGain() const { return share * (1 - ratioByItself()); }

double Task::ratioByItself() const {
  return ratios.at(best.str()) / ratios.at(winner.str());
}

bool Task::nominateRunnerUp(double near) {
  if (!hasBegun() || !showsInModel || !ratios.contains(winner.str()))
    return false;
  double least = near * ratios.at(winner.str());
  for (const auto &[text, ratio] : ratios)
    if (std::optional<Schedule> schedule = legalSchedule(problem, text);
        schedule && ratio < least && schedule != winner &&
        !judged.contains(text))
      std::tie(least, best) = std::pair(ratio, *schedule);
  return best != winner;
}

void Task::nominateSingleThreaded() {
  // About what it takes for threads to meet, and to trade their results.
  constexpr double fewMicroseconds = 5e-6;
  std::optional<Schedule> alone =
      hasBegun() && showsInModel ? search->singleThreaded() : std::nullopt;
  if (alone && ratios.contains(alone->str()) && ratios.contains(winner.str()) &&
      (ratios.at(alone->str()) - ratios.at(winner.str())) *
              progress.defaultSeconds <
          fewMicroseconds)
    best = *alone;
}

Error Task::confirm(double ratio) {
  judged.insert(winner.str());
  timeKept *= ratio;
  winner = best;
  record.winner = winner.str();
  return context.database.recordWinner(record, record.winner);
}

Error Task::reject(bool searchesOn) {
  judged.insert(best.str());
  best = winner;
  return baseline && !finished && searchesOn ? makeBestTheBaseline()
                                             : Error::success();
}

TaskReport Task::report() const {
  TaskReport report = progress;
  auto found = ratios.find(best.str());
  report.uses = std::ssize(positions);
  report.bestSeconds =
      progress.defaultSeconds * (found == ratios.end() ? 1 : found->second);
  return report;
}

} // namespace kerf
