#include "autotune/search/Task.h"

namespace kerf {
namespace {

int64_t nanosecondsOf(double seconds) {
  return std::max<int64_t>(std::llround(seconds * 1e9), 1);
}

/// A stored schedule may be any text.
std::optional<Schedule> legalSchedule(const Problem &problem, StringRef text) {
  std::optional<Schedule> schedule =
      llvm::expectedToOptional(Schedule::parse(text));
  return schedule && isLegal(problem, *schedule) ? schedule : std::nullopt;
}

} // namespace

Task::Task(const Problem &problem, TaskRecord loaded, Workshop &shop)
    : problem(problem), shop(shop), record(std::move(loaded)),
      standard(suggestSchedules(problem).front()), progress{record.label},
      finished(!shop.options.kernels.empty() &&
               !shop.options.kernels.contains(record.key.kernelId())) {
  winner = best = legalSchedule(problem, record.winner).value_or(standard);
  if (const Trial *first = record.find(standard.str());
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
  ratios[standard.str()] = 1;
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
  return shop.options.isRandom
             ? gain
             : gain / (1 + double(trialsSinceWin) / discouragement);
}

Error Task::begin() {
  search.emplace(problem);
  if (ratios.empty())
    best = standard;
  Expected<double> seconds = openContest();
  if (!seconds && shop.runner.wasCutOff()) {
    llvm::consumeError(seconds.takeError());
    KERF_CHECK(shop.runner.connect().takeError());
    seconds = openContest();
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
    KERF_CHECK(shop.database.crown(record, winner.str()));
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
  KERF_CHECK(note(standard, {.ratio = 1}));
  return best == standard ? Error::success() : seatBest();
}

Error Task::seatBest() {
  contest->incumbent = best;
  contest->ratio = ratios[best.str()];
  return shop.track.open(*contest).takeError();
}

Expected<double> Task::openContest() {
  KERF_TRY(Specimen specimen, Specimen::of(problem));
  double ratio = ratios.empty() ? 1 : ratios[best.str()];
  return shop.track.open(
      contest.emplace(Contest{std::move(specimen), standard, best, ratio}));
}

void Task::seedSearch() {
  constexpr size_t maxSimilar = 6;
  SmallVector<const TaskRecord *> similar;
  for (const TaskRecord &other : shop.precedents)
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
  next = shop.options.isRandom ? search->proposeAtRandom() : search->propose();
  finished = !next ||
             (progress.trials > 0 && progress.trials == shop.options.maxTrials);
}

Error Task::challenge() {
  Schedule candidate = next->schedule;
  KERF_TRY(Verdict verdict, shop.track.challenge(*contest, candidate));
  if (!verdict.failure.empty() && progress.failures++ == 0)
    progress.firstFailure = verdict.failure;
  trialsSinceWin = verdict.wins ? 0 : trialsSinceWin + 1;
  if (verdict.wins) {
    best = candidate;
    shop.precedents.emplace_back(record).winner = candidate.str();
  }
  KERF_CHECK(note(candidate, verdict));
  search->observe(candidate, ratios[candidate.str()]);
  propose();
  return Error::success();
}

Error Task::note(const Schedule &schedule, const Verdict &verdict) {
  bool failed = !verdict.failure.empty();
  Trial trial{
      schedule.str(),
      failed ? 0 : nanosecondsOf(verdict.ratio * progress.defaultSeconds),
      verdict.failure,
      nanosecondsOf(search->estimate(schedule) * progress.defaultSeconds),
      std::ssize(record.trials)};
  ratios[trial.schedule] = failed ? INFINITY : verdict.ratio;
  shop.latest = record.trials.emplace_back(trial);
  ++progress.trials;
  ++shop.run.trials;
  shop.run.elapsedMilliseconds = int64_t((clockSeconds() - shop.start) * 1e3);
  return shop.database.record(record, trial, shop.run);
}

//===- The model's verdict ------------------------------------------------===//

double Task::promisedGain() const {
  return share * (1 - ratios.at(best.str()) / ratios.at(winner.str()));
}

Error Task::confirm() {
  winner = best;
  record.winner = winner.str();
  return shop.database.crown(record, record.winner);
}

Error Task::reject(bool searchesOn) {
  best = winner;
  return contest && !finished && searchesOn ? seatBest() : Error::success();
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
