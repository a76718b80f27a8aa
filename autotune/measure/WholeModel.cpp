#include "autotune/measure/WholeModel.h"

#include "autotune/measure/IsolatedKernel.h"
#include "codegen/host/Program.h"

#include <chrono>

namespace kerf {

double clockSeconds() {
  return std::chrono::duration<double>(
             std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

/// Other work on the machine only ever adds time, so the fastest third says
/// most.
static double undisturbed(std::vector<double> times) {
  llvm::sort(times);
  times.resize(llvm::divideCeil(times.size(), 3));
  return llvm::sum_of(times) / double(times.size());
}

Error WholeModel::load(unsigned slot, const Schedules &schedules) {
  if (loaded[slot] == schedules)
    return Error::success();
  double start = clockSeconds();
  OwningOpRef<ModuleOp> copy = model->getParentOfType<ModuleOp>().clone();
  for (auto [kernel, problem, schedule] :
       llvm::zip(kernelsOf(modelIn(*copy)), problems, schedules))
    applySchedule(kernel, problem, schedule);
  KERF_TRY(std::string library, build(*copy));
  owners[slot].clear();
  for (size_t owner = 0; KernelOp kernel : kernelsOf(modelIn(*copy))) {
    owners[slot].push_back(owner);
    owner += !kernel->hasAttr(preparesAttribute);
  }
  KERF_CHECK(runner.load(slot, library));
  // This also takes the page faults of a first run.
  KERF_CHECK(loaded[0].empty() ? setInputs() : runner.run(slot).takeError());
  loaded[slot] = schedules;
  loadSeconds = clockSeconds() - start;
  return Error::success();
}

Error WholeModel::setInputs() {
  auto attempt = [&](bool zeroesIntegers) -> Error {
    std::mt19937 random;
    std::string bytes;
    for (Value input : model.getArguments()) {
      Literal elements = randomLiteral(typeOf(input), random);
      if (zeroesIntegers && elements.elementType().isInteger())
        std::memset(elements.data(), 0, elements.byteSize());
      bytes.append(elements.data(), elements.byteSize());
    }
    KERF_CHECK(runner.setInputs(bytes));
    return runner.run(0).takeError();
  };
  // Where even 1 is too large an index, 0 is not.
  return llvm::errorToBool(attempt(false)) ? attempt(true) : Error::success();
}

Expected<std::vector<WholeModel::Seconds>>
WholeModel::time(ArrayRef<Schedules> versions, Detail detail, int64_t rounds,
                 double deadline) {
  constexpr int64_t minRounds = 2;
  if (!runner.isConnected())
    llvm::fill(loaded, Schedules());
  for (auto [slot, schedules] : llvm::enumerate(versions))
    KERF_CHECK(load(slot, schedules));

  RunnerTiming timing{.rounds = 1, .sampling = RunnerWhole};
  for (size_t slot = 0; detail == Detail::Kernels && slot < RunnerSlots; ++slot)
    if (!loaded[slot].empty())
      timing.kernels = std::max<uint32_t>(timing.kernels, owners[slot].size());
  size_t parts = std::max(timing.kernels, 1U);
  std::vector<std::vector<double>> samples(RunnerSlots * parts);
  for (int64_t round = 0; round < rounds; ++round) {
    double start = clockSeconds();
    if (round >= minRounds &&
        start + runSeconds * double(versions.size()) > deadline)
      break;
    KERF_TRY(std::vector<double> seconds, runner.time(timing));
    for (auto [all, one] : llvm::zip(samples, seconds))
      all.push_back(one);
    runSeconds = (clockSeconds() - start) / double(versions.size());
  }
  std::vector<Seconds> result(versions.size(),
                              Seconds(timing.kernels ? problems.size() : 1));
  for (auto [slot, seconds] : llvm::enumerate(result))
    for (size_t part = 0; part < (timing.kernels ? owners[slot].size() : 1);
         ++part)
      seconds[timing.kernels ? owners[slot][part] : 0] +=
          undisturbed(samples[slot * parts + part]);
  return result;
}

double WholeModel::costOf(ArrayRef<Schedules> versions, int64_t rounds) const {
  constexpr double guessPerKernel = 0.02, guessPerByte = 8e-9;
  double each =
      loadSeconds > 0
          ? loadSeconds
          : guessPerKernel *
                    double(DistinctKernels(model, problems.front().target)
                               .kernels.size()) +
                guessPerByte * double(WeightBlock(model).bytes);
  double cost = 0;
  for (auto [wanted, present] : llvm::zip(versions, loaded))
    cost += (wanted == present ? 0 : each) + runSeconds * double(rounds);
  return cost;
}

} // namespace kerf
