// 1. Times the whole model as it stands, to see where its time goes.
// 2. Over and over, takes the kernel where a trial is expected to gain most for
//    its cost, and races its search's proposal against its best.
// 3. Now and then, and at the end, times the model with each kernel's best.
//    Those that are faster there too become the winners, which `compile` uses.

#include "autotune/Tuner.h"

#include "autotune/Task.h"
#include "codegen/Program.h"

#include <ctime>
#include <deque>

namespace kerf {
namespace {

/// A trial that is expected to gain the model less is not worth making.
constexpr double leastGain = 2e-5;
/// A kernel that has the runner's attention is preferred by this much.
constexpr double inertia = 1.3;
constexpr int64_t confirmingRounds = 15;
/// The most of the budget that a confirmation's rounds may take.
constexpr double roundsShare = 0.12;
/// The most of the time that is left which may be kept for a confirmation.
constexpr double maxReserveShare = 0.9;
/// So an interrupted run has left winners, at a tenth of its time or less.
constexpr double minSecondsBetweenConfirmations = 120;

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

class Tuner {
public:
  Tuner(const TuningSubject &subject, const TuningOptions &options,
        Runner &runner, Database &database)
      : subject(subject), options(options), database(database),
        shop{
            options, runner, database,
            Racetrack(runner, subject.buildCandidate, hasColdWeights(subject))},
        whole(subject.model, subject.buildModel, runner) {}

  Expected<TuningReport> tune() {
    KERF_TRY(Device device, shop.runner.connect());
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
    KERF_TRY(shop.precedents, database.winners());
    std::map<TuningKey, Task *> known;
    double work = 0;
    for (auto [position, problem] : llvm::enumerate(subject.problems)) {
      TaskRecord record = TaskRecord::of(problem, device);
      Task *&task = known[record.key];
      if (!task) {
        KERF_CHECK(database.load(record));
        task = &tasks.emplace_back(problem, record, shop);
      }
      task->positions.push_back(position);
      task->share += workOf(problem.kernel);
      work += workOf(problem.kernel);
    }
    for (Task &task : tasks)
      task.share /= std::max(work, 1.0);
    return Error::success();
  }

  //===- Searching --------------------------------------------------------===//

  Error search() {
    // It takes at least two builds, which must leave time for something else.
    if (3 * whole.costOf(schedules(&Task::winner), 0) < options.seconds)
      profile();
    else
      forgoConfirming();
    // That was a guess. With no trials there would be nothing to confirm.
    if (canConfirm && schedules(&Task::winner) == schedules(&Task::best) &&
        reserve() > maxReserveShare * (deadline - clockSeconds()))
      forgoConfirming();

    double confirmed = clockSeconds();
    while (Task *task = mostPromising()) {
      double begun = clockSeconds();
      bool isFirst = !task->hasBegun();
      shop.latest.reset();
      KERF_CHECK(task->takeTurn());
      double taken = clockSeconds() - begun;
      if (isFirst)
        secondsPerWork = taken / firstTurnWork(*task);
      task->turnSeconds = (task->turnSeconds + taken) / 2;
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

  static double firstTurnWork(const Task &task) {
    constexpr double fixedWork = 1e8; // Below it, the kernel does not matter.
    return std::max(workOf(task.problem.kernel), fixedWork);
  }

  /// Null if nothing is worth a trial, or none fits in the time. One always
  /// does, so that even the shortest runs add up.
  Task *mostPromising() {
    constexpr double usualTrialSeconds = 0.15;
    double left = current ? deadline - clockSeconds() - reserve() : INFINITY;
    double most = 0;
    Task *chosen = nullptr;
    for (Task &task : tasks) {
      double gain = task.share * task.expectedGain();
      double cost = task.hasBegun() ? task.turnSeconds
                                    : secondsPerWork * firstTurnWork(task);
      // A given number of trials is made whatever they promise.
      if (task.isFinished() || cost >= left ||
          (gain < leastGain && options.maxTrials == 0))
        continue;
      double rate =
          gain /
          (task.hasBegun() ? cost + usualTrialSeconds : 2 * usualTrialSeconds) *
          (&task == current ? inertia : 1);
      if (!chosen || rate > most)
        std::tie(chosen, most) = std::pair(&task, rate);
    }
    return chosen;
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
    // The connection may have lapsed.
    for (int attempt = 0; attempt < 2; ++attempt) {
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

  void forgoConfirming() {
    canConfirm = false;
    report.obstacle = "there was too little time to build the whole model";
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
        KERF_CHECK(after < before && ratioOf(task) < margin
                       ? task.confirm()
                       : task.reject(ratioOf(task),
                                     clockSeconds() < deadline - reserve()));
    return Error::success();
  }

  void updateReport() {
    report.elapsedSeconds = clockSeconds() - start;
    report.tasks.clear();
    report.unconfirmed = 0;
    report.latest = shop.latest;
    for (const Task &task : tasks) {
      if (&task == current)
        report.latestTask = report.tasks.size();
      report.tasks.push_back(task.report());
      report.unconfirmed += task.best != task.winner;
    }
  }

  const TuningSubject &subject;
  const TuningOptions &options;
  Database &database;
  double start = clockSeconds(), deadline = start + options.seconds;
  Workshop shop;
  WholeModel whole;
  bool canConfirm = true;
  std::deque<Task> tasks;
  const Task *current = nullptr;
  double secondsPerWork = 0;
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
