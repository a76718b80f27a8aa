#include "codegen/schedule/Generator.h"

#include "codegen/cpu/generators/Generators.h"
#include "codegen/cuda/generators/Generators.h"

#include "mlir/IR/AsmState.h"

namespace kerf {

/// From the most specialised to the one that accepts anything.
static ArrayRef<const Generator *> generatorsFor(const Target &target) {
  static const Generator *const ofCpu[] = {
      &cpu::winograd(), &cpu::stencil(),   &cpu::tiled(), &cpu::attention(),
      &cpu::rows(),     &cpu::transpose(), &cpu::loops()};
  static const Generator *const ofGpu[] = {&cuda::tiled(), &cuda::attention(),
                                           &cuda::teams(), &cuda::threads()};
  return target.gpu ? ArrayRef(ofGpu) : ArrayRef(ofCpu);
}

Problem Problem::of(KernelOp kernel, const Target &target,
                    WeightAnalysis &weights) {
  Operation *anchor = kernel.getAnchor();
  Value rhs = isa_and_present<MatmulOp, ConvOp>(anchor)
                  ? kernel.getOutside(anchor->getOperand(1))
                  : Value();
  bool isWeight = rhs && weights.isWeight(rhs);
  return {kernel, target, isWeight, isWeight};
}

static constexpr const char *layoutChoices[] = {
    Schedule::panel, Schedule::group, Schedule::winograd};

void Problem::pinLayout(Schedule &schedule) const {
  for (const char *name : layoutChoices)
    if (layout && schedule.choices.contains(name))
      schedule.choices[name] = (*layout)[name];
}

SmallVector<double, 8> formOf(const Schedule &schedule) {
  SmallVector<double, 8> form;
  for (int64_t value : llvm::make_second_range(schedule.choices))
    form.push_back(std::log2(double(value) + 1));
  return form;
}

Choice Choice::powersOfTwo(StringRef name, int64_t least, int64_t most) {
  Choice choice{name, {least}};
  while (2 * choice.values.back() <= most)
    choice.values.push_back(2 * choice.values.back());
  return choice;
}

int64_t Choice::atMost(int64_t limit) const {
  const int64_t *above = llvm::upper_bound(values, limit);
  return above == values.begin() ? values.front() : above[-1];
}

int64_t Choice::atLeast(int64_t limit) const {
  const int64_t *found = llvm::lower_bound(values, limit);
  return found == values.end() ? values.back() : *found;
}

const Generator *findGenerator(const Target &target, StringRef name) {
  for (const Generator *generator : generatorsFor(target))
    if (generator->name() == name)
      return generator;
  return nullptr;
}

bool isLegal(const Problem &problem, const Schedule &schedule) {
  const Generator *generator =
      findGenerator(problem.target, schedule.generator);
  if (!generator || !generator->accepts(problem))
    return false;
  for (const char *name : layoutChoices)
    if (problem.layout && schedule[name] != (*problem.layout)[name])
      return false;
  SmallVector<Choice> choices = generator->choices(problem);
  return choices.size() == schedule.choices.size() &&
         llvm::all_of(choices,
                      [&](const Choice &choice) {
                        return schedule.choices.contains(
                                   std::string_view(choice.name)) &&
                               llvm::is_contained(choice.values,
                                                  schedule[choice.name]);
                      }) &&
         generator->allows(problem, schedule);
}

SmallVector<Schedule> suggestSchedules(const Problem &problem) {
  SmallVector<Schedule> preferred, others;
  ArrayRef<const Generator *> generators = generatorsFor(problem.target);
  for (const Generator *generator : generators) {
    if (!generator->accepts(problem))
      continue;
    bool wins = preferred.empty() && generator->isPreferred(problem);
    // Plain loops stand no chance against a generator that wants the kernel.
    if (wins || generator != generators.back())
      llvm::append_range(wins ? preferred : others,
                         generator->suggest(problem));
  }
  llvm::append_range(preferred, others);
  if (!problem.layout)
    return preferred;
  for (Schedule &schedule : preferred) {
    int64_t width = schedule[Schedule::panel];
    problem.pinLayout(schedule);
    if (schedule[Schedule::panel] != width)
      schedule = findGenerator(problem.target, schedule.generator)
                     ->adjust(problem, schedule, Schedule::panel);
  }
  llvm::erase_if(preferred, [&](const Schedule &schedule) {
    return !isLegal(problem, schedule);
  });
  preferred.push_back(*problem.layout);
  return preferred;
}

Schedule drawSchedule(const Generator &generator, ArrayRef<Choice> choices,
                      const Problem &problem, std::mt19937 &random) {
  Schedule schedule{generator.name().str()};
  for (const Choice &choice : choices)
    schedule.choices[choice.name.str()] =
        choice.values[random() % choice.values.size()];
  problem.pinLayout(schedule);
  return schedule;
}

Schedule randomSchedule(const Problem &problem, std::mt19937 &random) {
  constexpr int attempts = 200;
  SmallVector<Schedule> suggestions = suggestSchedules(problem);
  suggestions.push_back(plainSchedule(problem.target));
  const Generator &generator = *findGenerator(
      problem.target, suggestions[random() % suggestions.size()].generator);
  SmallVector<Choice> choices = generator.choices(problem);
  for (int attempt = 0; attempt < attempts; ++attempt)
    if (Schedule schedule = drawSchedule(generator, choices, problem, random);
        isLegal(problem, schedule))
      return schedule;
  return suggestions.front();
}

Schedule plainSchedule(const Target &target) {
  return target.gpu ? cuda::scalarThreads() : cpu::scalarLoops();
}

std::string signatureOf(KernelOp kernel) {
  AsmState state(kernel, OpPrintingFlags().useLocalScope().assumeVerified());
  std::string text;
  llvm::raw_string_ostream stream(text);
  llvm::interleaveComma(kernel.getOperandTypes(), stream);
  for (Operation &op : *kernel.getBody())
    op.print(stream << '\n', state);
  return text;
}

DistinctKernels::DistinctKernels(func::FuncOp model) {
  llvm::StringMap<size_t> seen;
  for (KernelOp kernel : kernelsOf(model)) {
    std::string key =
        kernel.getSchedule().value_or("").str() + signatureOf(kernel);
    for (Operation &op : *kernel.getBody())
      if (isa<GatherOp, ScatterOp>(op)) // Its errors name its node.
        key += sourceNodeOf(&op);
    auto [entry, isNew] = seen.try_emplace(key, kernels.size());
    if (isNew)
      kernels.push_back(kernel);
    numbers.push_back(entry->second);
  }
}

} // namespace kerf
