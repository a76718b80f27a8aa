// Each distinct kernel has an incumbent schedule, at first the default one. A
// trial builds a candidate, checks its result against the evaluator's, and then
// races it against the incumbent. Racing in alternation makes the verdict a
// ratio, which holds when the machine's speed drifts.

#include "autotune/Tuner.h"

#include "autotune/Search.h"
#include "autotune/Specimen.h"
#include "codegen/Anchors.h"
#include "codegen/Description.h"

#include <chrono>

namespace kerf {
namespace {

enum Slot : uint8_t { Incumbent, Candidate };

/// A race goes on while the candidate's median time, over the incumbent's,
/// stays below each stage's limit. Clear losers cost little, and a winner needs
/// a margin.
struct Stage {
  unsigned rounds;
  double limit;
};
constexpr Stage stages[] = {{3, 1.04}, {6, 0.995}, {16, 0.99}};
/// Switching tasks costs about as much as a trial.
constexpr int64_t trialsPerTurn = 3;

double median(std::vector<double> values) {
  llvm::sort(values);
  return values[values.size() / 2];
}

struct Task {
  Task(const Problem &problem, TuningKey key)
      : problem(problem), key(std::move(key)), search(problem) {}

  Problem problem;
  TuningKey key;
  Search search;
  std::optional<Specimen> specimen;
  std::string library; // The incumbent's.
  bool isFinished = false;
  int64_t trialsSinceGain = 0;
};

class Tuner {
public:
  Tuner(const TuningSetup &setup, Runner &runner, Database &database)
      : setup(setup), runner(runner), database(database) {}

  Expected<TuningReport> run(ArrayRef<Problem> kernels) {
    KERF_TRY(std::string device, runner.connect());
    std::map<std::string, size_t> numbers;
    for (const Problem &problem : kernels) {
      TuningKey key = TuningKey::of(problem, device);
      auto [entry, isNew] = numbers.try_emplace(key.kernel, tasks.size());
      if (isNew) {
        tasks.emplace_back(problem, key);
        KernelOp kernel = problem.kernel;
        report.tasks.push_back(
            {.label = labelOf(kernel) + " " + toString(shapeOf(kernel)),
             .best = tasks.back().search.defaultSchedule()});
      }
      ++report.tasks[entry->second].uses;
    }

    while (hasTime()) {
      auto order = llvm::to_vector(llvm::seq(tasks.size()));
      auto most = llvm::max_element(
          order, [&](size_t a, size_t b) { return promise(a) < promise(b); });
      if (most == order.end() || tasks[*most].isFinished)
        break;
      KERF_CHECK(takeTurn(tasks[*most], report.tasks[*most]));
    }
    return report;
  }

private:
  bool hasTime() {
    report.elapsedSeconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start)
            .count();
    return report.elapsedSeconds < setup.budgetSeconds;
  }

  /// What a turn at a task may gain, in proportion. One that has not been
  /// measured is guessed at from its size, with the optimism that gets it its
  /// first turn.
  double promise(size_t number) const {
    constexpr double guessedSecondsPerElement = 1e-9,
                     guessedSecondsPerProduct = 5e-11;
    const Task &task = tasks[number];
    const TaskReport &state = report.tasks[number];
    if (task.isFinished)
      return -1;
    KernelOp kernel = task.problem.kernel;
    double seconds =
        task.specimen
            ? state.bestSeconds
            : double(kernel.getType().getNumElements().typical()) *
                  (guessedSecondsPerElement +
                   guessedSecondsPerProduct *
                       double(workPerElement(kernel.getAnchor()).typical()));
    return seconds * double(state.uses) /
           double(trialsPerTurn + task.trialsSinceGain);
  }

  Error takeTurn(Task &task, TaskReport &state) {
    if (!task.specimen)
      KERF_CHECK(begin(task, state));
    for (int64_t trial = 0;
         trial < trialsPerTurn && !task.isFinished && hasTime(); ++trial) {
      std::optional<Schedule> candidate = task.search.next(state.best);
      task.isFinished = !candidate;
      if (candidate)
        KERF_CHECK(challenge(task, state, *candidate));
    }
    return Error::success();
  }

  /// Measures the default schedule, and lets an earlier run's winner challenge
  /// it.
  Error begin(Task &task, TaskReport &state) {
    KERF_TRY(std::vector<Trial> earlier, database.trials(task.key));
    KERF_TRY(std::optional<Schedule> winner, database.winner(task.key));
    for (const Trial &trial : earlier)
      task.search.markTried(trial.schedule);
    task.search.markTried(state.best);

    if (Error error = measureDefault(task, state)) {
      state.problem = llvm::toString(std::move(error));
      task.isFinished = true;
      return Error::success();
    }
    bool resumes =
        winner && *winner != state.best && isLegal(task.problem, *winner);
    KERF_CHECK(conclude(task, state, {state.best, state.bestSeconds},
                        /*wins=*/!resumes));
    if (!resumes)
      return Error::success();
    KERF_CHECK(challenge(task, state, *winner, /*isChampion=*/true));
    return database.record(task.key, {state.best, state.bestSeconds},
                           /*isWinner=*/true);
  }

  Error measureDefault(Task &task, TaskReport &state) {
    KERF_TRY(task.specimen, Specimen::of(task.problem));
    KERF_TRY(task.library, setup.build(*task.specimen->scheduled(state.best)));
    KERF_CHECK(enter(task, task.library));
    KERF_TRY(auto rounds, runner.time(stages[0].rounds, setup.hasColdWeights));
    std::vector<double> seconds;
    for (const Runner::Round &round : rounds)
      llvm::append_range(seconds, round);
    state.defaultSeconds = state.bestSeconds = median(seconds);
    return Error::success();
  }

  /// Puts `library` beside the task's incumbent in the runner, if its result is
  /// right.
  Error enter(Task &task, StringRef library) {
    if (loaded != &task || !runner.isConnected()) {
      loaded = nullptr;
      KERF_CHECK(runner.load(Incumbent, task.library));
      KERF_CHECK(runner.setInputs(task.specimen->inputs()));
      KERF_CHECK(runner.run(Incumbent).takeError());
      loaded = &task;
    }
    KERF_CHECK(runner.load(Candidate, library));
    KERF_TRY(std::string result, runner.run(Candidate));
    return task.specimen->check(result);
  }

  struct Verdict {
    double ratio, incumbentSeconds;
    bool wins;
  };

  Expected<Verdict> race(Task &task, StringRef library, bool isChampion) {
    KERF_CHECK(enter(task, library));
    std::vector<double> ratios, incumbent;
    for (const Stage &stage : stages) {
      KERF_TRY(auto rounds, runner.time(stage.rounds, setup.hasColdWeights));
      for (const Runner::Round &round : rounds) {
        ratios.push_back(round[Candidate] / round[Incumbent]);
        incumbent.push_back(round[Incumbent]);
      }
      // A champion has shown its margin once, and keeps its title unless it is
      // slower.
      if (median(ratios) > (isChampion ? stages[0].limit : stage.limit))
        return Verdict{median(ratios), median(incumbent), false};
    }
    return Verdict{median(ratios), median(incumbent), true};
  }

  Error challenge(Task &task, TaskReport &state, const Schedule &candidate,
                  bool isChampion = false) {
    Expected<std::string> library =
        setup.build(*task.specimen->scheduled(candidate));
    Expected<Verdict> verdict =
        library ? race(task, *library, isChampion) : library.takeError();
    if (!verdict)
      return conclude(task, state,
                      {candidate, 0, llvm::toString(verdict.takeError())},
                      false);
    // Times are scaled to the machine's quietest moment, keeping their ratios.
    double scale = std::min(verdict->incumbentSeconds / state.bestSeconds, 1.0);
    state.defaultSeconds *= scale;
    state.bestSeconds *= scale;
    if (verdict->wins) {
      task.library = std::move(*library);
      loaded = nullptr;
    }
    return conclude(task, state,
                    {candidate, state.bestSeconds * verdict->ratio},
                    verdict->wins);
  }

  Error conclude(Task &task, TaskReport &state, const Trial &trial, bool wins) {
    ++state.trials;
    state.failures += !trial.failure.empty();
    task.trialsSinceGain = wins ? 0 : task.trialsSinceGain + 1;
    if (wins) {
      state.best = trial.schedule;
      state.bestSeconds = trial.seconds;
    }
    KERF_CHECK(database.record(task.key, trial, wins));
    hasTime();
    return setup.onProgress(report);
  }

  const TuningSetup &setup;
  Runner &runner;
  Database &database;
  std::chrono::steady_clock::time_point start =
      std::chrono::steady_clock::now();
  std::vector<Task> tasks;
  TuningReport report; // Its tasks are in the same order.
  const Task *loaded = nullptr;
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

Expected<TuningReport> tuneKernels(ArrayRef<Problem> kernels,
                                   const TuningSetup &setup, Runner &runner,
                                   Database &database) {
  return Tuner(setup, runner, database).run(kernels);
}

} // namespace kerf
