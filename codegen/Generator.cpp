#include "codegen/Generator.h"

#include "codegen/cpu/Generators.h"

#include "mlir/IR/AsmState.h"

namespace kerf {

/// From the most specialised to the one that accepts anything.
static ArrayRef<const Generator *> generators() {
  static const Generator *const all[] = {&cpu::winograd(), &cpu::tiled(),
                                         &cpu::attention(), &cpu::rows(),
                                         &cpu::loops()};
  return all;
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

int64_t Choice::atMost(int64_t limit) const {
  const int64_t *above = llvm::upper_bound(values, limit);
  return above == values.begin() ? values.front() : above[-1];
}

int64_t Choice::atLeast(int64_t limit) const {
  const int64_t *found = llvm::lower_bound(values, limit);
  return found == values.end() ? values.back() : *found;
}

const Generator *findGenerator(StringRef name) {
  for (const Generator *generator : generators())
    if (generator->name() == name)
      return generator;
  return nullptr;
}

bool isLegal(const Problem &problem, const Schedule &schedule) {
  const Generator *generator = findGenerator(schedule.generator);
  if (!generator || !generator->accepts(problem))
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
  for (const Generator *generator : generators()) {
    if (!generator->accepts(problem))
      continue;
    bool wins = preferred.empty() && generator->isPreferred(problem);
    // Plain loops stand no chance against a generator that wants the kernel.
    if (wins || generator != &cpu::loops())
      llvm::append_range(wins ? preferred : others,
                         generator->suggest(problem));
  }
  llvm::append_range(preferred, others);
  return preferred;
}

Schedule plainSchedule() { return cpu::scalarLoops(); }

std::string signatureOf(KernelOp kernel) {
  AsmState state(kernel, OpPrintingFlags().useLocalScope().assumeVerified());
  std::string text;
  llvm::raw_string_ostream stream(text);
  llvm::interleaveComma(kernel.getOperandTypes(), stream);
  for (Operation &op : *kernel.getBody())
    op.print(stream << '\n', state);
  return text;
}

} // namespace kerf
