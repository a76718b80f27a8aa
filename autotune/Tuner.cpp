// 1. Times the whole model as it stands, to see where its time goes.
// 2. Over and over, takes the kernel where a trial is expected to gain most for
//    its cost, and races its search's proposal against its best.
// 3. Now and then, and at the end, times the model with each kernel's best.
//    Those that are faster there too become the winners, which `compile` uses.
//    A CPU times each kernel within the model. A GPU, or a short model, can
//    only be judged by whole runs.
// 4. Gives the runners-up the same test, as neighbours change what is fastest.

#include "autotune/Tuner.h"

#include "autotune/measure/TrialSizes.h"
#include "autotune/search/Task.h"
#include "codegen/host/Program.h"

#include <ctime>
#include <deque>

namespace kerf {
namespace {

/// A trial that is expected to gain the model less is not worth making.
constexpr double leastGain = 2e-5;
/// A kernel that has the runner's attention is preferred by this much.
constexpr double inertia = 1.3;
constexpr int64_t confirmingRounds = 15;
/// In the model, a gain that is smaller cannot be told from noise.
constexpr double leastConfirmedGain = 0.003;
/// A runner-up has nothing else to show for itself, and many are tried.
constexpr double leastRunnerUpGain = 0.015;
/// The most of the budget that a confirmation's rounds may take.
constexpr double roundsShare = 0.12;
/// The most of the time that is left which may be kept for a confirmation.
constexpr double maxReserveShare = 0.9;
/// The share of the budget that is kept for the runners-up; of a short model,
/// twice that.
constexpr double runnersUpShare = 0.2;
/// Timing each kernel of a shorter model would change what is timed.
constexpr double shortModelSeconds = 5e-4;
/// Waking a helper thread takes about half of this. The tuner's runs find the
/// helpers awake, but a user's may not, and a shorter model cannot win it back.
constexpr double tinyModelSeconds = 1e-5;
/// So an interrupted run has left winners, at a tenth of its time or less.
constexpr double minSecondsBetweenConfirmations = 120;

/// In UTC, as ISO 8601.
std::string timeOfDay() {
  timespec now{};
  std::timespec_get(&now, TIME_UTC);
  std::tm parts{};
  char text[32];
  std::strftime(text, sizeof text, "%FT%T", gmtime_r(&now.tv_sec, &parts));
  return formatText("{}.{:06}Z", StringRef(text), now.tv_nsec / 1000);
}

/// The multiply-adds and the elements of a kernel, at the sizes of its trials.
double workOf(KernelOp kernel) {
  constexpr double perElement = 20;
  // If there are no such sizes, the task's first step will say so.
  DimensionSizes sizes = llvm::expectedToOptional(trialSizesFor(kernel))
                             .value_or(DimensionSizes());
  auto valueOf = [&](const SymInt &formula) {
    return double(bindDimensions(formula, sizes).typical());
  };
  return valueOf(writtenTypeOf(kernel.getResult(0)).getNumElements()) *
         (perElement + valueOf(workPerElement(kernel.getAnchor())));
}

class Tuner {
public:
  Tuner(const TuningSubject &subject, const TuningOptions &options,
        Runner &runner, Database &database)
      : subject(subject), options(options), database(database),
        context{options, runner, database,
                Measurer(runner, subject.buildCandidate, samplingFor(subject))},
        whole(subject.model, subject.problems, subject.buildModel, runner) {}

  Expected<TuningReport> tune() {
    KERF_TRY(Device device, context.runner.connect());
    KERF_CHECK(findTasks(device.name));
    RunRecord &run = context.run;
    run = {timeOfDay(), subject.name, device.name, device.threads,
           int64_t(std::min(options.budget, 1e9) * 1e3)};
    KERF_CHECK(database.record(run));
    Error outcome = tasks.empty() ? Error::success() : search();
    updateReport();
    run.elapsedMilliseconds = int64_t(report.elapsedSeconds * 1e3);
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
  using Detail = WholeModel::Detail;

  static bool isForGpu(const TuningSubject &subject) {
    return !subject.problems.empty() && subject.problems.front().target.gpu;
  }

  /// Where the rest of the model leaves a kernel's weights.
  static RunnerSampling samplingFor(const TuningSubject &subject) {
    int64_t bytes = WeightBlock(subject.model).bytes;
    // A shared last-level cache seldom keeps more from one run to the next.
    if (bytes > (isForGpu(subject) ? 32 << 20 : 8 << 20))
      return RunnerCold;
    return !isForGpu(subject) && !subject.problems.empty() &&
                   bytes > subject.problems.front().target.l2Bytes
               ? RunnerCrowded
               : RunnerWarm;
  }

  Error findTasks(StringRef device) {
    KERF_TRY(context.earlierWinners, database.winners());
    std::map<TuningKey, Task *> known;
    double work = 0;
    for (auto [position, problem] : llvm::enumerate(subject.problems)) {
      TaskRecord record = TaskRecord::of(problem, device);
      Task *&task = known[record.key];
      if (!task) {
        KERF_TRY(record.key, database.storedKey(record.key));
        KERF_CHECK(database.load(record));
        task = &tasks.emplace_back(problem, record, context);
        task->work = workOf(problem.kernel);
        task->showsInModel = !hasLateSize(problem.kernel);
      }
      task->positions.push_back(position);
      task->share += task->work;
      work += task->work;
    }
    for (Task &task : tasks)
      task.share /= std::max(work, 1.0);
    return Error::success();
  }

  //===- Searching --------------------------------------------------------===//

  Error search() {
    // It takes at least two builds, which must leave time for something else.
    if (3 * whole.costOf(schedules(), 0) < options.seconds)
      profile();
    else
      forgoConfirming();
    // Now that the model has been built, the cost of confirming is known. If
    // it would leave no time for trials, there would be nothing to confirm.
    if (canConfirm && unconfirmed().empty() &&
        reserve() > maxReserveShare * (deadline - clockSeconds()))
      forgoConfirming();

    double confirmed = clockSeconds();
    while (Task *task = mostPromising()) {
      double begun = clockSeconds();
      bool isFirst = !task->hasBegun();
      context.latest.reset();
      KERF_CHECK(task->step());
      double taken = clockSeconds() - begun;
      if (isFirst)
        secondsPerWork = taken / firstStepWork(*task);
      task->stepSeconds = (task->stepSeconds + taken) / 2;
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
    KERF_CHECK(confirm());
    return triesRunnersUp() ? raceRunnersUp() : Error::success();
  }

  bool triesRunnersUp() const {
    return canConfirm && options.maxTrials == 0 && !isForGpu(subject);
  }

  /// Each round has one of each kernel, or in a short model just one.
  Error raceRunnersUp() {
    // By itself, a short kernel's time says less of that in the model.
    double near = isShort() ? 1.12 : 1.03;
    int maxRounds = isShort() ? 12 : 4;
    auto hasTime = [&] {
      return canConfirm && clockSeconds() + reserve() < deadline;
    };
    leastGainInModel = leastRunnerUpGain;
    if (isShort() && hasTime()) {
      for (Task &task : tasks)
        task.nominateSingleThreaded();
      KERF_CHECK(confirm());
    }
    for (int round = 0; round < maxRounds && hasTime(); ++round) {
      for (Task &task : tasks) {
        bool matters = task.share > (isShort() ? 3 : 0.2) * leastRunnerUpGain;
        if (matters && hasTime() && task.nominateRunnerUp(near) && isShort())
          KERF_CHECK(confirm());
      }
      KERF_CHECK(confirm());
      context.latest.reset();
      updateReport();
      KERF_CHECK(options.onProgress(report));
    }
    // One that there was no time to judge promises nothing.
    for (Task &task : tasks)
      if (task.best != task.winner && task.promisedGain() < leastConfirmedGain)
        task.best = task.winner;
    return Error::success();
  }

  static double firstStepWork(const Task &task) {
    constexpr double fixedWork = 1e8; // Below it, the kernel does not matter.
    return std::max(task.work, fixedWork);
  }

  /// Null if nothing is worth a trial, or none fits in the time. One always
  /// does, so that even the shortest runs add up.
  Task *mostPromising() {
    constexpr double usualTrialSeconds = 0.15;
    double forRunnersUp =
        (isShort() ? 2 : 1) * runnersUpShare * options.seconds;
    double kept =
        reserve() +
        (triesRunnersUp() && 2 * reserve() < forRunnersUp ? forRunnersUp : 0);
    double left = current ? deadline - clockSeconds() - kept : INFINITY;
    double most = 0;
    Task *chosen = nullptr;
    for (Task &task : tasks) {
      double gain = task.share * task.expectedGain();
      double cost = task.hasBegun() ? task.stepSeconds
                                    : secondsPerWork * firstStepWork(task);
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

  /// The tasks whose best schedule awaits its test in the model, from the one
  /// that promises most.
  SmallVector<Task *> unconfirmed() {
    SmallVector<Task *> found;
    for (Task &task : tasks)
      if (task.showsInModel && task.best != task.winner)
        found.push_back(&task);
    std::ranges::stable_sort(found, std::greater(), &Task::promisedGain);
    return found;
  }

  /// The winners, but for the best schedules of `changed`.
  WholeModel::Schedules schedules(ArrayRef<Task *> changed = {}) const {
    WholeModel::Schedules all(subject.problems.size());
    for (const Task &task : tasks)
      for (size_t position : task.positions)
        all[position] =
            llvm::is_contained(changed, &task) ? task.best : task.winner;
    return all;
  }

  static double secondsOf(const Task &task,
                          const WholeModel::Seconds &seconds) {
    return llvm::sum_of(llvm::map_range(
        task.positions, [&](size_t position) { return seconds[position]; }));
  }

  /// None if the model cannot run on made-up inputs, or at all.
  std::optional<std::vector<WholeModel::Seconds>>
  timeModel(ArrayRef<WholeModel::Schedules> versions, Detail detail,
            int64_t rounds) {
    // The connection may have lapsed.
    for (int attempt = 0; attempt < 2; ++attempt) {
      Expected<std::vector<WholeModel::Seconds>> seconds =
          whole.time(versions, detail, rounds, deadline);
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
    constexpr int64_t rounds = 3, shortRounds = 200;
    auto seconds = timeModel(schedules(), Detail::Kernels, rounds);
    if (!seconds)
      return;
    double total = llvm::sum_of(seconds->front());
    for (Task &task : tasks) {
      double share = secondsOf(task, seconds->front()) / std::max(total, 1e-9);
      task.showsInModel &= share > 0; // 0 in a branch that was not taken.
      // The others keep their share of the work, as real inputs may give it
      // them.
      task.share = task.showsInModel ? share : std::max(task.share, share);
    }
    // Each of those times includes a reading of the clock, or on a GPU a
    // launch, that a run does not make.
    if (isForGpu(subject) || total < shortModelSeconds)
      if (auto runs =
              timeModel(schedules(), Detail::Run,
                        total < shortModelSeconds ? shortRounds : rounds))
        total = runs->front().front();
    report.secondsBefore = total * options.speedup;
    report.secondsAfter = total;
    context.keepsToOneThread = total < tinyModelSeconds;
  }

  /// The seconds to keep for a confirmation.
  double reserve() const {
    if (!canConfirm)
      return 0;
    WholeModel::Schedules versions[] = {schedules(), {Schedule()}};
    double building = whole.costOf(versions, 0);
    return building +
           std::clamp(roundsShare * options.seconds,
                      whole.costOf(versions, 2) - building,
                      whole.costOf(versions, confirmingRounds) - building);
  }

  //===- Confirming -------------------------------------------------------===//

  bool isShort() const { return report.secondsBefore < shortModelSeconds; }

  Error confirm() {
    if (SmallVector<Task *> all = unconfirmed(); canConfirm && !all.empty())
      KERF_CHECK(isForGpu(subject) || isShort() ? confirmByRuns(all)
                                                : confirmByKernels(all));
    for (Task &task : tasks)
      if (!task.showsInModel && task.best != task.winner)
        KERF_CHECK(task.confirm(task.ratioByItself()));
    return Error::success();
  }

  /// The model's times with the winners, and with the best schedules of
  /// `group`.
  std::optional<std::vector<WholeModel::Seconds>>
  compare(ArrayRef<Task *> group, Detail detail) {
    // A small model has time for more rounds.
    constexpr int64_t maxRounds = 1024;
    double leisure = 0.25 / std::max(report.secondsBefore, 1e-4);
    return timeModel(
        {schedules(), schedules(group)}, detail,
        std::clamp<int64_t>(int64_t(leisure), confirmingRounds, maxRounds));
  }

  /// `ratio` is the time of `group` with its best schedules, over that with its
  /// winners.
  Error conclude(ArrayRef<Task *> group, bool isFaster, double ratio = 1) {
    bool searchesOn = leastGainInModel == leastConfirmedGain &&
                      clockSeconds() < deadline - reserve();
    for (Task *task : group)
      KERF_CHECK(isFaster ? task->confirm(ratio) : task->reject(searchesOn));
    return Error::success();
  }

  /// Judges each of `group` by its own time within the model.
  Error confirmByKernels(ArrayRef<Task *> group) {
    auto seconds = compare(group, Detail::Kernels);
    if (!seconds)
      return Error::success();
    auto isFaster = [&](const Task &task) {
      return secondsOf(task, seconds->back()) <
             (1 - leastGainInModel) * secondsOf(task, seconds->front());
    };
    // A schedule also affects its neighbours, by where it leaves its result.
    double before = llvm::sum_of(seconds->front()), after = 0;
    for (const Task &task : tasks) {
      bool isDropped = llvm::is_contained(group, &task) && !isFaster(task);
      after += secondsOf(task, isDropped ? seconds->front() : seconds->back());
    }
    if (after < before)
      report.secondsAfter *= after / before;
    for (Task *task : group)
      KERF_CHECK(conclude(task, after < before && isFaster(*task),
                          secondsOf(*task, seconds->back()) /
                              secondsOf(*task, seconds->front())));
    return Error::success();
  }

  /// A GPU's events cannot resolve a gain in one launch, and timing a kernel
  /// takes it out of the model's graph. In a short model, what a kernel costs
  /// its neighbours counts as much as its own time. So `group` is judged
  /// together, by whole runs. If it gains nothing, one half may be spoiling the
  /// other, and each is judged anew.
  Error confirmByRuns(ArrayRef<Task *> group) {
    auto seconds = compare(group, Detail::Run);
    if (!seconds)
      return Error::success();
    double before = seconds->front().front(), after = seconds->back().front();
    bool isFaster = after < (1 - leastGainInModel) * before;
    if (isFaster)
      report.secondsAfter *= after / before;
    // Whole runs do not tell the kernels' gains apart, so all get the same.
    double share = llvm::sum_of(llvm::map_range(
        group, [](const Task *task) { return task->share * task->timeKept; }));
    constexpr double leastRatio = 0.1;
    if (isFaster || group.size() == 1)
      return conclude(group, isFaster,
                      std::max(1 - (1 - after / before) / share, leastRatio));

    size_t middle = group.size() / 2;
    for (ArrayRef<Task *> half :
         {group.take_front(middle), group.drop_front(middle)}) {
      if (llvm::sum_of(llvm::map_range(
              half, std::mem_fn(&Task::promisedGain))) < leastConfirmedGain)
        KERF_CHECK(conclude(half, /*isFaster=*/false));
      else if (canConfirm && clockSeconds() + reserve() < deadline)
        KERF_CHECK(confirmByRuns(half));
      else if (canConfirm)
        report.obstacle =
            "together they were no faster in the model, and there was "
            "too little time to try them apart";
    }
    return Error::success();
  }

  Change changeOf(const Task &task) const {
    TaskReport own = task.report();
    double before = report.secondsBefore > 0 && task.showsInModel
                        ? task.share * report.secondsBefore / options.speedup
                        : own.defaultSeconds * double(own.uses);
    return {own.label, task.winner.changesFrom(task.firstWinner), before,
            before * task.timeKept};
  }

  void updateReport() {
    report.elapsedSeconds = clockSeconds() - context.start;
    report.tasks.clear();
    report.changes.clear();
    report.unconfirmed = 0;
    report.latest = context.latest;
    for (const Task &task : tasks) {
      if (&task == current)
        report.latestTask = report.tasks.size();
      report.tasks.push_back(task.report());
      report.unconfirmed += task.best != task.winner;
      if (task.winner != task.firstWinner)
        report.changes.push_back(changeOf(task));
    }
  }

  const TuningSubject &subject;
  const TuningOptions &options;
  Database &database;
  double deadline = clockSeconds() + options.seconds;
  TuningContext context;
  WholeModel whole;
  bool canConfirm = true;
  double leastGainInModel = leastConfirmedGain;
  std::deque<Task> tasks;
  const Task *current = nullptr;
  double secondsPerWork = 0;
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
