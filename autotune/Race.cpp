#include "autotune/Race.h"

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
constexpr Stage stages[] = {
    {1, 1.5}, {2, 1.06}, {4, 1.0}, {8, 0.99}, {10, 0.99}};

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
  seated = nullptr;
  KERF_CHECK(seat(contest));
  KERF_TRY(std::vector<double> seconds, runner.time({rounds, isCold}));
  std::erase(seconds, 0); // Of the empty slot.
  return contest.seconds = seconds.empty() ? 0 : median(seconds);
}

Expected<Verdict> Racetrack::race(Contest &contest, StringRef library) {
  KERF_CHECK(seat(contest));
  KERF_CHECK(runner.load(Candidate, library));
  llvm::SaveAndRestore patience(
      runner.patience, minPatience + uint32_t(hungRatio * seatedRunSeconds));
  KERF_TRY(std::string result, runner.run(Candidate));
  KERF_CHECK(contest.specimen.check(result));
  auto repeats =
      uint32_t(std::clamp(roundSeconds / contest.seconds, 1.0, maxRepeats));
  std::vector<double> ratios;
  for (const Stage &stage : stages) {
    KERF_TRY(std::vector<double> seconds,
             runner.time({stage.rounds * repeats, isCold}));
    for (size_t i = 0; i < seconds.size(); i += RunnerSlots)
      ratios.push_back(seconds[i + Incumbent] > 0
                           ? seconds[i + Candidate] / seconds[i + Incumbent]
                           : 1);
    if (median(ratios) > stage.limit)
      return Verdict{median(ratios)};
  }
  return Verdict{.ratio = median(ratios), .wins = true};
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
      contest.library = std::move(*library);
      seated = nullptr;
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
