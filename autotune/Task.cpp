#include "autotune/Task.h"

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
  if (!finished)
    resume();
}

/// An earlier run may have found a best that it had no time to confirm.
void Task::resume() {
  constexpr double margin = 0.99;
  const Trial *first = record.find(standard.str()),
              *fastest = record.find(winner.str());
  if (!first || !fastest || first->nanoseconds == 0)
    return;
  progress.defaultSeconds = double(first->nanoseconds) * 1e-9;
  for (const Trial &trial : record.trials) {
    double &ratio = ratios[trial.schedule] = INFINITY;
    if (!trial.failure.empty())
      continue;
    ratio = double(trial.nanoseconds) / double(first->nanoseconds);
    if (std::optional<Schedule> schedule =
            legalSchedule(problem, trial.schedule);
        schedule &&
        double(trial.nanoseconds) < margin * double(fastest->nanoseconds))
      std::tie(fastest, best) = std::pair(&trial, *schedule);
  }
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

  for (const auto &[text, ratio] : ratios)
    if (std::optional<Schedule> schedule = legalSchedule(problem, text))
      search->observe(*schedule, ratio);
  if (ratios.empty()) {
    progress.defaultSeconds = *seconds;
    ++progress.trials;
    KERF_CHECK(note(standard, {.ratio = 1}));
    KERF_CHECK(confirm());
  }
  seedSearch();
  propose();
  return Error::success();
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
  ++progress.trials;
  if (!verdict.failure.empty() && progress.failures++ == 0)
    progress.firstFailure = verdict.failure;
  trialsSinceWin = verdict.wins ? 0 : trialsSinceWin + 1;
  if (verdict.wins) {
    best = candidate;
    shop.precedents.emplace_back(record).winner = candidate.str();
  }
  KERF_CHECK(note(candidate, verdict));
  propose();
  return Error::success();
}

Error Task::note(const Schedule &schedule, const Verdict &verdict) {
  bool failed = !verdict.failure.empty();
  const Trial *earlier = record.find(schedule.str());
  Trial trial{
      schedule.str(),
      failed ? 0 : nanosecondsOf(verdict.ratio * progress.defaultSeconds),
      verdict.failure, 0, earlier ? earlier->number : std::ssize(ratios)};
  ratios[trial.schedule] = failed ? INFINITY : verdict.ratio;
  if (search) {
    search->observe(schedule, ratios[trial.schedule]);
    trial.estimate =
        nanosecondsOf(search->estimate(schedule) * progress.defaultSeconds);
  }
  if (!earlier)
    shop.latest = record.trials.emplace_back(trial);
  return shop.database.record(record, trial);
}

//===- The model's verdict ------------------------------------------------===//

Error Task::confirm() {
  winner = best;
  return shop.database.crown(record, winner.str());
}

Error Task::reject(double ratioInModel, bool searchesOn) {
  // Lest a later run take them up again, no trial may seem to beat the winner.
  double winning = ratios[winner.str()];
  for (const auto &[text, ratio] : std::map(ratios))
    if (std::optional<Schedule> schedule = legalSchedule(problem, text);
        schedule && ratio < winning)
      KERF_CHECK(
          note(*schedule, {.ratio = winning * std::max(ratioInModel, 1.0)}));
  best = winner;
  if (!contest || finished || !searchesOn)
    return Error::success();
  contest->incumbent = winner;
  contest->ratio = winning;
  return shop.track.open(*contest).takeError();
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
