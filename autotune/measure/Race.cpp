#include "autotune/measure/Race.h"

#include "llvm/Support/SaveAndRestore.h"

namespace kerf {
namespace {

enum Slot : uint8_t { Incumbent, Candidate };

/// A race goes on while the median of its ratios stays below each stage's
/// limit. So clear losers cost little, and a winner needs a margin.
struct Stage {
  uint32_t rounds;
  double limit;
};
constexpr Stage stages[] = {{1, 1.5}, {2, 1.06}, {4, 1.0}, {8, 0.99}};

/// A short kernel's times vary most and cost least, so it gets more rounds.
constexpr double roundSeconds = 1.5e-3, maxRepeats = 12;

/// A candidate that takes this many times as long as the incumbent has hung.
constexpr double hungRatio = 200;
constexpr uint32_t minPatience = 2;

double median(std::vector<double> values) {
  llvm::sort(values);
  return values[values.size() / 2];
}

} // namespace

Error Racetrack::seat(Contest &contest) {
  if (seated == &contest && runner.isConnected())
    return Error::success();
  seated = nullptr;
  KERF_CHECK(runner.load(Incumbent, contest.library));
  KERF_CHECK(runner.setInputs(contest.specimen.inputs()));
  double start = clockSeconds();
  KERF_TRY(std::string result, runner.run(Incumbent));
  seatedRunSeconds = clockSeconds() - start;
  KERF_CHECK(contest.specimen.check(result));
  seated = &contest;
  return Error::success();
}

Expected<double> Racetrack::open(Contest &contest) {
  constexpr uint32_t rounds = 5;
  KERF_TRY(contest.library,
           build(*contest.specimen.scheduled(contest.incumbent)));
  if (contest.incumbent == contest.standard)
    contest.standardLibrary = contest.library;
  seated = nullptr;
  KERF_CHECK(seat(contest));
  KERF_TRY(std::vector<double> seconds, runner.time({rounds, sampling}));
  std::erase(seconds, 0); // Of the empty slot.
  return contest.seconds = seconds.empty() ? 0 : median(seconds);
}

Error Racetrack::timeRounds(const Contest &contest, uint32_t rounds,
                            std::vector<double> &ratios) {
  rounds *=
      uint32_t(std::clamp(roundSeconds / contest.seconds, 1.0, maxRepeats));
  KERF_TRY(std::vector<double> seconds, runner.time({rounds, sampling}));
  for (size_t i = 0; i < seconds.size(); i += RunnerSlots)
    ratios.push_back(
        seconds[i] > 0 && seconds[i + 1] > 0 ? seconds[i + 1] / seconds[i] : 1);
  return Error::success();
}

Expected<Verdict> Racetrack::race(Contest &contest, StringRef library) {
  KERF_CHECK(seat(contest));
  KERF_CHECK(runner.load(Candidate, library));
  llvm::SaveAndRestore patience(
      runner.patience, minPatience + uint32_t(hungRatio * seatedRunSeconds));
  KERF_TRY(std::string result, runner.run(Candidate));
  KERF_CHECK(contest.specimen.check(result));
  std::vector<double> ratios;
  for (const Stage &stage : stages) {
    KERF_CHECK(timeRounds(contest, stage.rounds, ratios));
    if (median(ratios) > stage.limit)
      return Verdict{median(ratios) * contest.ratio};
  }
  runner.patience = Runner::longPatience;
  return replay(contest, library);
}

/// A library may win by the pages that it was loaded into, and a chain of such
/// wins would multiply into a gain that is not there. So a winner is loaded
/// anew, and measured against the default schedule itself.
Expected<Verdict> Racetrack::replay(Contest &contest, StringRef library) {
  constexpr uint32_t rounds = 15;
  constexpr double margin = 0.995;
  if (contest.standardLibrary.empty()) {
    KERF_TRY(contest.standardLibrary,
             build(*contest.specimen.scheduled(contest.standard)));
  }
  seated = nullptr;
  KERF_CHECK(runner.load(Incumbent, library));
  KERF_CHECK(runner.load(Candidate, contest.standardLibrary));
  std::vector<double> ratios;
  KERF_CHECK(timeRounds(contest, rounds, ratios));
  double ratio = 1 / median(ratios);
  return Verdict{.ratio = ratio, .wins = ratio < margin * contest.ratio};
}

Expected<Verdict> Racetrack::challenge(Contest &contest,
                                       const Schedule &candidate) {
  Expected<std::string> library = build(*contest.specimen.scheduled(candidate));
  if (!library) { // The disk may be full.
    std::string failure = llvm::toString(library.takeError());
    KERF_CHECK(
        build(*contest.specimen.scheduled(contest.incumbent)).takeError());
    return Verdict{.failure = failure};
  }
  for (bool isRetry = false;; isRetry = true) {
    Expected<Verdict> verdict = race(contest, *library);
    if (verdict && verdict->wins) {
      contest.incumbent = candidate;
      contest.ratio = verdict->ratio;
      contest.library = std::move(*library);
    }
    if (verdict)
      return verdict;
    std::string failure = llvm::toString(verdict.takeError());
    bool mayBeInnocent = runner.wasCutOff() && !isRetry;
    // A wild store may have harmed the inputs, too.
    seated = nullptr;
    KERF_CHECK(seat(contest));
    if (!mayBeInnocent)
      return Verdict{.failure = failure};
  }
}

} // namespace kerf
