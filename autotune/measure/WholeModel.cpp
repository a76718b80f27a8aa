#include "autotune/measure/WholeModel.h"

#include "codegen/host/Program.h"

namespace kerf {

Expected<unsigned> WholeModel::load(const Schedules &schedules,
                                    std::optional<unsigned> keep) {
  // Without slot 0, the timer starts afresh and drops the other too.
  for (unsigned slot = 0; slot < RunnerSlots && timer.isLoaded(0); ++slot)
    if (timer.isLoaded(slot) && loaded[slot] == schedules)
      return slot;
  unsigned slot = keep == 0U ? 1 : 0;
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
  loaded[slot] = schedules;
  KERF_CHECK(timer.load(slot, library, modelIn(*copy)));
  loadSeconds = clockSeconds() - start;
  return slot;
}

Expected<std::vector<WholeModel::Seconds>>
WholeModel::time(ArrayRef<Schedules> versions, Detail detail, int64_t rounds,
                 double deadline) {
  SmallVector<unsigned> slots;
  for (const Schedules &schedules : versions) {
    KERF_TRY(unsigned slot,
             load(schedules,
                  slots.empty() ? std::nullopt : std::optional(slots.front())));
    slots.push_back(slot);
  }
  KERF_TRY(auto seconds, timer.time(detail, rounds, deadline));
  std::vector<Seconds> result;
  for (unsigned slot : slots) {
    if (detail == Detail::Run) {
      result.push_back(seconds[slot]);
      continue;
    }
    Seconds &own = result.emplace_back(problems.size());
    for (auto [owner, time] : llvm::zip(owners[slot], seconds[slot]))
      own[owner] += time;
  }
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
  for (const Schedules &wanted : versions)
    cost += (llvm::is_contained(loaded, wanted) ? 0 : each) +
            timer.turnSeconds * double(rounds);
  return cost;
}

} // namespace kerf
