// 1. Times the whole model as it stands, to see where its time goes.
// 2. Over and over, takes the kernel where a trial is expected to gain most for
//    its cost, and races its search's proposal against its best.
// 3. Now and then, and at the end, times the model with each kernel's best.
//    Those that are faster there too become the winners, which `compile` uses.

#include "autotune/Tuner.h"

#include "autotune/Race.h"
#include "autotune/Search.h"
#include "codegen/Program.h"

#include <ctime>
#include <deque>

namespace kerf {
namespace {

/// A trial that is expected to gain the model less is not worth making.
constexpr double leastGain = 2e-5;
/// The trials without a win that halve a kernel's expectations.
constexpr double discouragement = 10;
/// A kernel that has the runner's attention is preferred by this much.
constexpr double inertia = 1.3;
constexpr int64_t confirmingRounds = 15;
/// The most of the budget that a confirmation's rounds may take.
constexpr double roundsShare = 0.12;
/// So an interrupted run has left winners, at a tenth of its time or less.
constexpr double minSecondsBetweenConfirmations = 120;

int64_t nanosecondsOf(double seconds) {
  return std::max<int64_t>(std::llround(seconds * 1e9), 1);
}

/// In UTC, as ISO 8601.
std::string timeOfDay() {
  timespec now{};
  std::timespec_get(&now, TIME_UTC);
  std::tm parts{};
  char text[32];
  std::strftime(text, sizeof text, "%FT%T", gmtime_r(&now.tv_sec, &parts));
  return formatText("{0}.{1,0+6}Z", StringRef(text), now.tv_nsec / 1000);
}

/// The multiply-adds and the elements of a kernel.
double workOf(KernelOp kernel) {
  constexpr double perElement = 20;
  return double(kernel.getType().getNumElements().typical()) *
         (perElement + double(workPerElement(kernel.getAnchor()).typical()));
}

struct Task {
  Problem problem;
  TaskRecord record;
  Schedule standard, winner, best;
  SmallVector<size_t> positions; // Among the model's kernels.
  double share = 0;              // Of the model's time.

  // From its first turn on.
  std::optional<Search> search;
  std::optional<Contest> contest;
  std::optional<Search::Proposal> next;
  /// Over the default's time.
  std::map<std::string, double> ratios;
  double trialSeconds = 0;
  int64_t trialsSinceWin = 0;
  bool isFinished = false;
  TaskReport report;
};

class Tuner {
public:
  Tuner(const TuningSubject &subject, const TuningOptions &options,
        Runner &runner, Database &database)
      : subject(subject), options(options), runner(runner), database(database),
        track(runner, subject.buildCandidate, hasColdWeights(subject)),
        whole(subject.model, subject.buildModel, runner) {}

  Expected<TuningReport> tune() {
    KERF_TRY(Device device, runner.connect());
    KERF_CHECK(findTasks(device.name));
    run = {timeOfDay(), subject.name, device.name, device.threads,
           int64_t(std::min(options.budget, 1e9) * 1e3)};
    KERF_CHECK(database.record(run));
    Error outcome = tasks.empty() ? Error::success() : search();
    updateReport();
    run.elapsedMilliseconds = int64_t(report.elapsedSeconds * 1e3);
    run.trials = report.trials();
    run.nanosecondsBefore = int64_t(report.secondsBefore * 1e9);
    run.nanosecondsAfter = int64_t(report.secondsAfter * 1e9);
    Error stored = database.record(run);
    if (outcome) {
      llvm::consumeError(std::move(stored));
      return outcome;
    }
    KERF_CHECK(std::move(stored));
    return report;
  }

private:
  /// A shared last-level cache seldom keeps more from one run to the next.
  static bool hasColdWeights(const TuningSubject &subject) {
    bool isGpu =
        !subject.problems.empty() && subject.problems.front().target.gpu;
    return WeightLayout(subject.model).bytes > (isGpu ? 32 << 20 : 8 << 20);
  }

  Error findTasks(StringRef device) {
    KERF_TRY(precedents, database.winners());
    std::map<TuningKey, Task *> known;
    double work = 0;
    for (auto [position, problem] : llvm::enumerate(subject.problems)) {
      TaskRecord record = TaskRecord::of(problem, device);
      Task *&task = known[record.key];
      if (!task) {
        KERF_CHECK(database.load(record));
        Schedule standard = suggestSchedules(problem).front();
        std::optional<Schedule> won =
            llvm::expectedToOptional(Schedule::parse(record.winner));
        Schedule winner = won && isLegal(problem, *won) ? *won : standard;
        task = &tasks.emplace_back(
            Task{problem, record, standard, winner, winner});
        task->report.label = record.label;
        task->isFinished = !options.kernels.empty() &&
                           !options.kernels.contains(record.key.kernelId());
        if (!task->isFinished)
          resume(*task);
      }
      task->positions.push_back(position);
      ++task->report.uses;
      task->share += workOf(problem.kernel);
      work += workOf(problem.kernel);
    }
    for (Task &task : tasks)
      task.share /= std::max(work, 1.0);
    return Error::success();
  }

  /// An earlier run may have found a best that it had no time to confirm.
  static void resume(Task &task) {
    constexpr double margin = 0.99;
    const Trial *standard = task.record.find(task.standard.str()),
                *best = task.record.find(task.winner.str());
    if (!standard || !best || standard->nanoseconds == 0)
      return;
    task.report.defaultSeconds = double(standard->nanoseconds) * 1e-9;
    for (const Trial &trial : task.record.trials) {
      std::optional<Schedule> schedule =
          llvm::expectedToOptional(Schedule::parse(trial.schedule));
      if (trial.failure.empty() &&
          double(trial.nanoseconds) < margin * double(best->nanoseconds) &&
          schedule && isLegal(task.problem, *schedule)) {
        best = &trial;
        task.best = *schedule;
      }
    }
    for (const Trial &trial : task.record.trials)
      task.ratios[trial.schedule] =
          trial.failure.empty()
              ? double(trial.nanoseconds) / double(standard->nanoseconds)
              : INFINITY;
  }

  //===- Searching --------------------------------------------------------===//

  Error search() {
    // It takes at least two builds, which must leave time for something else.
    canConfirm =
        3 * whole.costOf(schedules(&Task::winner), 0) < options.seconds;
    if (canConfirm)
      profile();
    else
      report.obstacle = "there was too little time to build the whole model";
    double confirmed = clockSeconds();
    while (Task *task = mostPromising()) {
      double begun = clockSeconds();
      bool isFirst = !task->search;
      report.latest.reset();
      KERF_CHECK(isFirst ? begin(*task) : trial(*task));
      double taken = clockSeconds() - begun;
      if (isFirst)
        secondsPerWork =
            taken / std::max(workOf(task->problem.kernel), minWork);
      task->trialSeconds =
          isFirst ? taken / 2 : (task->trialSeconds + taken) / 2;
      current = task;
      updateReport();
      KERF_CHECK(options.onProgress(report));
      double interval =
          std::max(minSecondsBetweenConfirmations, 10 * reserve());
      if (clockSeconds() > confirmed + interval &&
          deadline - clockSeconds() > interval / 2) {
        KERF_CHECK(confirm());
        confirmed = clockSeconds();
      }
    }
    return confirm();
  }

  /// Null if nothing is worth a trial, or none fits in the time.
  Task *mostPromising() {
    constexpr double untriedGain = 0.02, usualTrialSeconds = 0.15;
    double left = deadline - clockSeconds() - reserve(), most = 0;
    Task *chosen = nullptr;
    for (Task &task : tasks) {
      double gain =
          task.share * (task.next ? task.next->expectedGain : untriedGain);
      if (!options.isRandom)
        gain /= 1 + double(task.trialsSinceWin) / discouragement;
      double cost =
          task.search
              ? task.trialSeconds
              : secondsPerWork * std::max(workOf(task.problem.kernel), minWork);
      // A given number of trials is made whatever they promise.
      if (task.isFinished || cost >= left ||
          (gain < leastGain && options.maxTrials == 0))
        continue;
      double rate =
          gain /
          (task.search ? cost + usualTrialSeconds : 2 * usualTrialSeconds) *
          (&task == current ? inertia : 1);
      if (!chosen || rate > most)
        std::tie(chosen, most) = std::pair(&task, rate);
    }
    return chosen;
  }

  Error begin(Task &task) {
    task.search.emplace(task.problem);
    if (task.ratios.empty())
      task.best = task.standard;
    Expected<double> seconds = openContest(task);
    if (!seconds && runner.wasCutOff()) {
      llvm::consumeError(seconds.takeError());
      KERF_CHECK(runner.connect().takeError());
      seconds = openContest(task);
    }
    if (!seconds) {
      task.report.problem = llvm::toString(seconds.takeError());
      task.isFinished = true;
      task.best = task.winner;
      return Error::success();
    }

    for (const auto &[text, ratio] : task.ratios)
      if (std::optional<Schedule> schedule =
              llvm::expectedToOptional(Schedule::parse(text)))
        task.search->observe(*schedule, ratio);
    if (task.ratios.empty()) {
      task.report.defaultSeconds = *seconds;
      ++task.report.trials;
      KERF_CHECK(note(task, task.standard, {.ratio = 1}));
      KERF_CHECK(database.crown(task.record, task.standard.str()));
      task.winner = task.standard;
    }
    SmallVector<const TaskRecord *> similar;
    for (const TaskRecord &other : precedents)
      if (other.family == task.record.family && other.key != task.record.key)
        similar.push_back(&other);
    std::ranges::stable_sort(similar, {}, [&](const TaskRecord *other) {
      return task.record.distanceTo(*other);
    });
    constexpr size_t maxSimilar = 6;
    for (const TaskRecord *other : ArrayRef(similar).take_front(maxSimilar))
      if (std::optional<Schedule> schedule =
              llvm::expectedToOptional(Schedule::parse(other->winner)))
        task.search->seed(*schedule);
    propose(task);
    return Error::success();
  }

  Expected<double> openContest(Task &task) {
    KERF_TRY(Specimen specimen, Specimen::of(task.problem));
    double ratio = task.ratios.empty() ? 1 : task.ratios[task.best.str()];
    return track.open(task.contest.emplace(
        Contest{std::move(specimen), task.standard, task.best, ratio}));
  }

  void propose(Task &task) {
    task.next = options.isRandom ? task.search->proposeAtRandom()
                                 : task.search->propose();
    task.isFinished = !task.next || task.report.trials == options.maxTrials;
  }

  Error trial(Task &task) {
    Schedule candidate = task.next->schedule;
    KERF_TRY(Verdict verdict, track.challenge(*task.contest, candidate));
    ++task.report.trials;
    task.report.failures += !verdict.failure.empty();
    task.trialsSinceWin = verdict.wins ? 0 : task.trialsSinceWin + 1;
    if (verdict.wins) {
      task.best = candidate;
      precedents.push_back(task.record);
      precedents.back().winner = candidate.str();
    }
    KERF_CHECK(note(task, candidate, verdict));
    propose(task);
    return Error::success();
  }

  Error note(Task &task, const Schedule &schedule, const Verdict &verdict) {
    bool failed = !verdict.failure.empty();
    const Trial *earlier = task.record.find(schedule.str());
    int64_t number = earlier ? earlier->number : std::ssize(task.ratios);
    task.ratios[schedule.str()] = failed ? INFINITY : verdict.ratio;
    Trial trial{
        schedule.str(),
        failed ? 0 : nanosecondsOf(verdict.ratio * task.report.defaultSeconds),
        verdict.failure, 0, number};
    if (task.search) {
      task.search->observe(schedule, task.ratios[trial.schedule]);
      trial.estimate = nanosecondsOf(task.search->estimate(schedule) *
                                     task.report.defaultSeconds);
    }
    if (!earlier)
      report.latest = task.record.trials.emplace_back(trial);
    return database.record(task.record, trial);
  }

  //===- The whole model --------------------------------------------------===//

  WholeModel::Schedules schedules(Schedule Task::*which) const {
    WholeModel::Schedules all(subject.problems.size());
    for (const Task &task : tasks)
      for (size_t position : task.positions)
        all[position] = task.*which;
    return all;
  }

  static double secondsOf(const Task &task,
                          const WholeModel::Seconds &seconds) {
    return llvm::sum_of(llvm::map_range(
        task.positions, [&](size_t position) { return seconds[position]; }));
  }

  /// None if the model cannot run on made-up inputs, or at all.
  std::optional<std::vector<WholeModel::Seconds>>
  timeModel(ArrayRef<WholeModel::Schedules> versions, int64_t rounds) {
    for (int attempt = 0; attempt < 2;
         ++attempt) { // The connection may have lapsed.
      Expected<std::vector<WholeModel::Seconds>> seconds =
          whole.time(versions, rounds, deadline);
      if (seconds) {
        report.obstacle.clear();
        return *seconds;
      }
      report.obstacle = formatText("the whole model did not run: {}",
                                   llvm::toString(seconds.takeError()));
    }
    canConfirm = false;
    return std::nullopt;
  }

  void profile() {
    auto seconds = timeModel(schedules(&Task::winner), 2);
    if (!seconds)
      return;
    report.secondsBefore = report.secondsAfter = llvm::sum_of(seconds->front());
    for (Task &task : tasks)
      task.share = secondsOf(task, seconds->front()) /
                   std::max(report.secondsBefore, 1e-9);
  }

  /// The seconds to keep for a confirmation.
  double reserve() const {
    if (!canConfirm)
      return 0;
    WholeModel::Schedules versions[] = {schedules(&Task::winner), {Schedule()}};
    double building = whole.costOf(versions, 0);
    return building +
           std::clamp(roundsShare * options.seconds,
                      whole.costOf(versions, 2) - building,
                      whole.costOf(versions, confirmingRounds) - building);
  }

  Error confirm() {
    constexpr double margin = 0.997;
    WholeModel::Schedules versions[] = {schedules(&Task::winner),
                                        schedules(&Task::best)};
    // A small model has time for more rounds.
    double leisure = 0.5 / std::max(report.secondsBefore, 1e-4);
    auto seconds =
        canConfirm && versions[0] != versions[1]
            ? timeModel(versions,
                        std::clamp<int64_t>(int64_t(leisure), confirmingRounds,
                                            RunnerMaxRounds))
            : std::nullopt;
    if (!seconds)
      return Error::success();
    auto ratioOf = [&](const Task &task) {
      double before = secondsOf(
          task, seconds->front()); // 0 in a branch that was not taken.
      return before > 0 ? secondsOf(task, seconds->back()) / before : 1;
    };
    // A schedule also affects its neighbours, by where it leaves its result.
    double before = llvm::sum_of(seconds->front()), after = 0;
    for (const Task &task : tasks) {
      bool isDropped = task.best != task.winner && ratioOf(task) >= margin;
      after += secondsOf(task, isDropped ? seconds->front() : seconds->back());
    }
    if (after < before)
      report.secondsAfter *= after / before;
    for (Task &task : tasks)
      if (task.best != task.winner)
        KERF_CHECK(settle(task, after < before && ratioOf(task) < margin,
                          ratioOf(task)));
    return Error::success();
  }

  Error settle(Task &task, bool isConfirmed, double ratioInModel) {
    if (isConfirmed) {
      task.winner = task.best;
      return database.crown(task.record, task.winner.str());
    }
    // Lest a later run take them up again, no trial may seem to beat the
    // winner.
    double winning = task.ratios[task.winner.str()];
    for (const auto &[text, ratio] : std::map(task.ratios))
      if (std::optional<Schedule> schedule =
              llvm::expectedToOptional(Schedule::parse(text));
          schedule && ratio < winning)
        KERF_CHECK(note(task, *schedule,
                        {.ratio = winning * std::max(ratioInModel, 1.0)}));
    task.best = task.winner;
    if (!task.contest || task.isFinished ||
        clockSeconds() > deadline - reserve())
      return Error::success();
    task.contest->incumbent = task.winner;
    task.contest->ratio = winning;
    return track.open(*task.contest).takeError();
  }

  void updateReport() {
    report.elapsedSeconds = clockSeconds() - start;
    report.tasks.clear();
    report.unconfirmed = 0;
    for (Task &task : tasks) {
      auto best = task.ratios.find(task.best.str());
      task.report.bestSeconds = task.report.defaultSeconds *
                                (best == task.ratios.end() ? 1 : best->second);
      if (&task == current)
        report.latestTask = report.tasks.size();
      report.tasks.push_back(task.report);
      report.unconfirmed += task.best != task.winner;
    }
  }

  /// Below this, a first turn's cost does not depend on the kernel.
  static constexpr double minWork = 1e8;

  const TuningSubject &subject;
  const TuningOptions &options;
  Runner &runner;
  Database &database;
  double start = clockSeconds(), deadline = start + options.seconds;
  Racetrack track;
  WholeModel whole;
  bool canConfirm = false;
  std::deque<Task> tasks;
  const Task *current = nullptr;
  double secondsPerWork = 0;
  std::vector<TaskRecord> precedents;
  RunRecord run;
  TuningReport report;
};

template <typename Function>
auto sumOver(const TuningReport &report, Function term) {
  return llvm::sum_of(llvm::map_range(report.tasks, term));
}

} // namespace

int64_t TuningReport::trials() const {
  return sumOver(*this, [](const TaskReport &task) { return task.trials; });
}

double TuningReport::defaultSeconds() const {
  return sumOver(*this, [](const TaskReport &task) {
    return task.defaultSeconds * double(task.uses);
  });
}

double TuningReport::bestSeconds() const {
  return sumOver(*this, [](const TaskReport &task) {
    return task.bestSeconds * double(task.uses);
  });
}

Expected<TuningReport> tuneKernels(const TuningSubject &subject,
                                   const TuningOptions &options, Runner &runner,
                                   Database &database) {
  return Tuner(subject, options, runner, database).tune();
}

} // namespace kerf
