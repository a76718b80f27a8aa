#include "autotune/measure/Measurer.h"

#include "codegen/library/Weights.h"

#include "llvm/Object/ObjectFile.h"
#include "llvm/Support/SaveAndRestore.h"

namespace kerf {
namespace {

enum Slot : uint8_t { BaselineSlot, CandidateSlot };

/// Timing goes on while the median of its ratios stays below each stage's
/// limit. So clear losers cost little, and a winner needs a margin.
struct Stage {
  uint32_t rounds;
  double limit;
};
constexpr Stage stages[] = {{1, 1.5}, {2, 1.06}, {4, 1.0}, {8, 0.99}};

/// A short kernel's times vary most and cost least, so it gets more rounds.
constexpr double roundSeconds = 1.5e-3, maxRepeats = 12;

/// A candidate that takes this many times as long as the baseline has hung.
constexpr double hungRatio = 200;
constexpr uint32_t minPatience = 2;

double median(std::vector<double> values) {
  llvm::sort(values);
  return values[values.size() / 2];
}

/// All of a library but its description, which names the schedule.
SmallVector<StringRef> sectionsOf(StringRef library) {
  SmallVector<StringRef> sections;
  auto file = llvm::expectedToOptional(
      llvm::object::ObjectFile::createObjectFile({library, ""}));
  if (!file)
    return {library};
  for (const llvm::object::SectionRef &section : (*file)->sections())
    if (StringRef name = llvm::cantFail(section.getName());
        name == ".text" || name == ".rodata" || name == WeightWriter::section)
      sections.push_back(llvm::cantFail(section.getContents()));
  return sections;
}

/// Many choices make no difference to a given kernel, and by timing the same
/// code again and again, one would win by luck.
bool haveSameCode(StringRef first, StringRef second) {
  return sectionsOf(first) == sectionsOf(second);
}

} // namespace

Error Measurer::loadBaseline(Baseline &baseline) {
  if (loaded == &baseline && runner.isConnected())
    return Error::success();
  loaded = nullptr;
  KERF_CHECK(runner.load(BaselineSlot, baseline.library));
  KERF_CHECK(runner.setInputs(baseline.isolated.inputs()));
  double start = clockSeconds();
  KERF_TRY(std::string result, runner.run(BaselineSlot));
  baselineRunSeconds = clockSeconds() - start;
  KERF_CHECK(baseline.isolated.check(result));
  loaded = &baseline;
  return Error::success();
}

Expected<double> Measurer::open(Baseline &baseline) {
  constexpr uint32_t rounds = 5;
  KERF_TRY(baseline.library,
           build(*baseline.isolated.scheduled(baseline.schedule)));
  if (baseline.schedule == baseline.byDefault)
    baseline.defaultLibrary = baseline.library;
  loaded = nullptr;
  KERF_CHECK(loadBaseline(baseline));
  KERF_TRY(std::vector<double> seconds, runner.time({rounds, sampling}));
  std::erase(seconds, 0); // Of the empty slot.
  return baseline.seconds = seconds.empty() ? 0 : median(seconds);
}

Error Measurer::timeRounds(const Baseline &baseline, uint32_t rounds,
                           std::vector<double> &ratios) {
  // Each of a GPU's samples is of many runs already.
  if (!runner.isOnGpu())
    rounds *=
        uint32_t(std::clamp(roundSeconds / baseline.seconds, 1.0, maxRepeats));
  KERF_TRY(std::vector<double> seconds, runner.time({rounds, sampling}));
  for (size_t i = 0; i < seconds.size(); i += RunnerSlots)
    ratios.push_back(
        seconds[i] > 0 && seconds[i + 1] > 0 ? seconds[i + 1] / seconds[i] : 1);
  return Error::success();
}

Expected<Measurement> Measurer::compare(Baseline &baseline, StringRef library) {
  KERF_CHECK(loadBaseline(baseline));
  KERF_CHECK(runner.load(CandidateSlot, library));
  llvm::SaveAndRestore patience(
      runner.patience, minPatience + uint32_t(hungRatio * baselineRunSeconds));
  KERF_TRY(std::string result, runner.run(CandidateSlot));
  KERF_CHECK(baseline.isolated.check(result));
  std::vector<double> ratios;
  for (const Stage &stage : stages) {
    KERF_CHECK(timeRounds(baseline, stage.rounds, ratios));
    if (median(ratios) > stage.limit)
      return Measurement{median(ratios) * baseline.ratio};
  }
  runner.patience = Runner::longPatience;
  return remeasure(baseline, library);
}

/// A library may win by the pages that it was loaded into, and a chain of such
/// wins would multiply into a gain that is not there. So a winner is loaded
/// anew, and measured against the default schedule itself.
Expected<Measurement> Measurer::remeasure(Baseline &baseline,
                                          StringRef library) {
  constexpr uint32_t rounds = 15;
  constexpr double margin = 0.995;
  if (baseline.defaultLibrary.empty()) {
    KERF_TRY(baseline.defaultLibrary,
             build(*baseline.isolated.scheduled(baseline.byDefault)));
  }
  loaded = nullptr;
  KERF_CHECK(runner.load(BaselineSlot, library));
  KERF_CHECK(runner.load(CandidateSlot, baseline.defaultLibrary));
  std::vector<double> ratios;
  KERF_CHECK(timeRounds(baseline, rounds, ratios));
  double ratio = 1 / median(ratios);
  return Measurement{.ratio = ratio, .wins = ratio < margin * baseline.ratio};
}

Expected<Measurement> Measurer::measure(Baseline &baseline,
                                        const Schedule &candidate) {
  Expected<std::string> library =
      build(*baseline.isolated.scheduled(candidate));
  if (!library) { // The disk may be full.
    std::string failure = llvm::toString(library.takeError());
    KERF_CHECK(
        build(*baseline.isolated.scheduled(baseline.schedule)).takeError());
    return Measurement{.failure = failure};
  }
  if (haveSameCode(*library, baseline.library))
    return Measurement{.ratio = baseline.ratio, .changesNothing = true};
  for (bool isRetry = false;; isRetry = true) {
    Expected<Measurement> measurement = compare(baseline, *library);
    if (measurement && measurement->wins) {
      baseline.schedule = candidate;
      baseline.ratio = measurement->ratio;
      baseline.library = std::move(*library);
    }
    if (measurement)
      return measurement;
    std::string failure = llvm::toString(measurement.takeError());
    bool mayBeInnocent = runner.wasCutOff() && !isRetry;
    // A wild store may have harmed the inputs, too.
    loaded = nullptr;
    KERF_CHECK(loadBaseline(baseline));
    if (!mayBeInnocent)
      return Measurement{.failure = failure};
  }
}

} // namespace kerf
