#include "autotune/measure/ModelTimer.h"

#include "autotune/measure/IsolatedKernel.h"

#include <chrono>

namespace kerf {

double clockSeconds() {
  return std::chrono::duration<double>(
             std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

static constexpr size_t maxReloadedBytes = 8 << 20;

/// Other work on the machine only ever adds time, so the fastest third says
/// most.
static double undisturbed(std::vector<double> times) {
  llvm::sort(times);
  times.resize(llvm::divideCeil(times.size(), 3));
  return llvm::sum_of(times) / double(times.size());
}

Error ModelTimer::load(unsigned slot, StringRef library, func::FuncOp model) {
  bool isFirst = !isLoaded(0);
  assert((slot == 0 || !isFirst) && "the inputs are made for slot 0");
  if (isFirst)
    slots = {};
  slots[slot] = {};
  KERF_CHECK(runner.load(slot, library));
  // This also takes the page faults of a first run.
  KERF_TRY(std::string outputs, isFirst ? setInputs(model) : runner.run(slot));
  slots[slot] = {true, kernelsOf(model).size(), std::move(outputs),
                 library.size() < maxReloadedBytes ? library.str() : ""};
  return Error::success();
}

/// Returns the outputs for them.
Expected<std::string> ModelTimer::setInputs(func::FuncOp model) {
  auto attempt = [&](bool zeroesIntegers) -> Expected<std::string> {
    std::mt19937 random;
    std::string bytes;
    for (Value input : model.getArguments()) {
      Literal elements = randomLiteral(typeOf(input), random);
      if (zeroesIntegers && elements.elementType().isInteger())
        std::memset(elements.data(), 0, elements.byteSize());
      bytes.append(elements.data(), elements.byteSize());
    }
    KERF_CHECK(runner.setInputs(bytes));
    return runner.run(0);
  };
  if (std::optional<std::string> outputs =
          llvm::expectedToOptional(attempt(false)))
    return *outputs;
  return attempt(true); // Where even 1 is too large an index, 0 is not.
}

/// The pages that a small library happens to get decide how its weights share a
/// cache, which is worth several percent. So it is timed in several loadings.
Expected<std::array<ModelTimer::Seconds, RunnerSlots>>
ModelTimer::time(Detail detail, int64_t rounds, double deadline) {
  constexpr int64_t loadings = 8, minRounds = 64;
  if (rounds < minRounds || turnSeconds > 1e-3 ||
      llvm::any_of(slots,
                   [](const Slot &slot) { return slot.library.empty(); }))
    return timeAsLoaded(detail, rounds, deadline);
  std::array<Seconds, RunnerSlots> means;
  for (int64_t loading = 0; loading < loadings; ++loading) {
    for (unsigned turn = 0; turn < RunnerSlots && loading > 0; ++turn) {
      unsigned slot = (turn + loading) % RunnerSlots;
      KERF_CHECK(runner.load(slot, slots[slot].library));
    }
    KERF_TRY(auto seconds,
             timeAsLoaded(detail, rounds / loadings,
                          std::lerp(clockSeconds(), deadline,
                                    1 / double(loadings - loading))));
    for (auto [all, own] : llvm::zip(means, seconds)) {
      all.resize(own.size());
      for (auto [mean, one] : llvm::zip(all, own))
        mean += one / loadings;
    }
  }
  return means;
}

Expected<std::array<ModelTimer::Seconds, RunnerSlots>>
ModelTimer::timeAsLoaded(Detail detail, int64_t rounds, double deadline) {
  constexpr int64_t minRounds = 2;
  // Between two requests the helpers fall asleep, which a short run would show.
  constexpr double requestSeconds = 0.02;
  RunnerTiming timing{.rounds = 1, .sampling = RunnerWhole};
  if (detail == Detail::Kernels)
    timing.kernels = std::max(slots[0].kernels, slots[1].kernels);
  size_t parts = std::max(timing.kernels, 1U);
  auto turns = double(llvm::count_if(slots, std::mem_fn(&Slot::isLoaded)));
  std::vector<std::vector<double>> samples(RunnerSlots * parts);
  for (int64_t done = 0; done < rounds; done += timing.rounds) {
    double start = clockSeconds();
    if (done >= minRounds && start + turnSeconds * turns > deadline)
      break;
    if (done > 0)
      timing.rounds = uint32_t(std::clamp<double>(
          requestSeconds / (turnSeconds * turns), 1,
          double(std::min<int64_t>(rounds - done, RunnerMaxRounds))));
    KERF_TRY(std::vector<double> seconds, runner.time(timing));
    for (auto [position, one] : llvm::enumerate(seconds))
      samples[position % samples.size()].push_back(one);
    turnSeconds = (clockSeconds() - start) / (turns * timing.rounds);
  }
  std::array<Seconds, RunnerSlots> result;
  for (auto [number, slot] : llvm::enumerate(slots))
    for (size_t part = 0;
         slot.isLoaded && part < (detail == Detail::Kernels ? slot.kernels : 1);
         ++part)
      result[number].push_back(undisturbed(samples[number * parts + part]));
  return result;
}

} // namespace kerf
