#include "codegen/schedule/Generator.h"

#include "codegen/cpu/Arithmetic.h"
#include "codegen/cpu/generators/Generators.h"
#include "codegen/cuda/generators/Generators.h"

namespace kerf {

/// From the most specialised to the one that accepts anything.
static ArrayRef<const Generator *> generatorsFor(const Target &target) {
  static const Generator *const ofCpu[] = {&cpu::packed(),
                                           &cpu::planar(),
                                           &cpu::thin(),
                                           &cpu::winograd(),
                                           &cpu::stencil(),
                                           &cpu::tiled(),
                                           &cpu::decoding(),
                                           &cpu::attention(),
                                           &cpu::attentionGradient(),
                                           &cpu::depthwiseGradient(),
                                           &cpu::filterGradient(),
                                           &cpu::scatterRows(),
                                           &cpu::rows(),
                                           &cpu::sorting(),
                                           &cpu::interleave(),
                                           &cpu::transpose(),
                                           &cpu::loops()};
  static const Generator *const ofGpu[] = {
      &cuda::stem(),        &cuda::unpacking(),  &cuda::warpgroups(),
      &cuda::tiled(),       &cuda::decoding(),   &cuda::groupAttention(),
      &cuda::attention(),   &cuda::teams(),      &cuda::scanning(),
      &cuda::sorting(),     &cuda::scattering(), &cuda::suppressing(),
      &cuda::transposing(), &cuda::threads()};
  return target.gpu ? ArrayRef(ofGpu) : ArrayRef(ofCpu);
}

static WeightKind kindOf(KernelOp kernel, Value weight,
                         WeightAnalysis &weights) {
  SmallVector<Value> sources = inputsBehind(kernel, weight);
  if (!llvm::all_of(sources,
                    [&](Value source) { return weights.isConstant(source); }))
    return WeightKind::Given;
  if (kernel.getOutside(weight))
    return WeightKind::Stored;
  return !sources.empty() && weight.getDefiningOp<MapOp>() ? WeightKind::Widened
                                                           : WeightKind::None;
}

Problem Problem::of(KernelOp kernel, const Target &target,
                    WeightAnalysis &weights) {
  Problem problem{kernel, target};
  if (auto product = dyn_cast_if_present<ProductOp>(kernel.getAnchor())) {
    problem.weight = kindOf(kernel, product.getWeight(), weights);
    problem.mayPack = problem.mayTransform = problem.weight != WeightKind::None;
    problem.transformsAtRunTime =
        problem.weight != WeightKind::Stored ||
        !elementTypeOf(beforeNarrowing(kernel.getOutside(product.getWeight())))
             .isF32();
  }
  problem.mayTransform |= isa_and_present<FilterGradientOp>(kernel.getAnchor());
  return problem;
}

Choice Choice::powersOfTwo(int64_t least, int64_t most) {
  Choice choice{least};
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

void generateBody(KernelEmitter &e, const Target &target) {
  Schedule schedule = *Schedule::of(e.kernel);
  findGenerator(target, schedule.generator)->emit(e, schedule, target);
  e.endFunction();
}

static Packing packingOf(const Problem &problem, const Schedule &schedule) {
  return findGenerator(problem.target, schedule.generator)
      ->packingFor(problem, schedule);
}

bool isLegal(const Problem &problem, const Schedule &schedule) {
  const Generator *generator =
      findGenerator(problem.target, schedule.generator);
  if (!generator || !generator->accepts(problem))
    return false;
  auto isOnOffer = [&](const NamedChoice &choice) {
    auto made = schedule.choices.find(std::string_view(choice.name));
    return made != schedule.choices.end() &&
           llvm::is_contained(choice.values, made->second);
  };
  SmallVector<NamedChoice> choices = generator->choices(problem);
  return choices.size() == schedule.choices.size() &&
         llvm::all_of(choices, isOnOffer) &&
         generator->allows(problem, schedule) &&
         (!problem.packing || packingOf(problem, schedule) == problem.packing);
}

SmallVector<Schedule> suggestSchedules(const Problem &problem) {
  SmallVector<Schedule> preferred, others;
  ArrayRef<const Generator *> generators = generatorsFor(problem.target);
  // A weight that is packed already was packed for the generator that reads it.
  bool isPacked = problem.packing && problem.packing->width > 0;
  for (const Generator *generator : generators) {
    if (!generator->accepts(problem))
      continue;
    bool wins =
        preferred.empty() && (isPacked || generator->isPreferred(problem));
    // Plain loops stand no chance against a generator that wants the kernel.
    if (!wins && generator == generators.back())
      continue;
    for (const Schedule &schedule : generator->suggest(problem))
      if (!problem.packing || isLegal(problem, schedule))
        (wins ? preferred : others).push_back(schedule);
  }
  llvm::append_range(preferred, others);
  return preferred;
}

/// `loops` has its vectors along the result's last axis. Of small kernels, that
/// may beat vectors along a slice, a line or the depth.
SmallVector<Schedule> furtherSchedules(const Problem &problem) {
  constexpr int64_t littleWork = 64;
  if (problem.target.gpu ||
      workPerElement(problem.anchor()).typical() > littleWork)
    return {};
  return llvm::filter_to_vector(
      cpu::loops().suggest(problem),
      [&](const Schedule &schedule) { return isLegal(problem, schedule); });
}

Schedule drawSchedule(const Generator &generator, ArrayRef<NamedChoice> choices,
                      std::mt19937 &random) {
  Schedule schedule{generator.name().str()};
  for (const NamedChoice &choice : choices)
    schedule.choices[choice.name.str()] =
        choice.values[random() % choice.values.size()];

  return schedule;
}

Schedule randomSchedule(const Problem &problem, std::mt19937 &random) {
  constexpr int attempts = 200;
  SmallVector<Schedule> suggestions = suggestSchedules(problem);
  suggestions.push_back(plainSchedule(problem.target));
  const Generator &generator = *findGenerator(
      problem.target, suggestions[random() % suggestions.size()].generator);
  SmallVector<NamedChoice> choices = generator.choices(problem);
  for (int attempt = 0; attempt < attempts; ++attempt)
    if (Schedule schedule = drawSchedule(generator, choices, random);
        isLegal(problem, schedule))
      return schedule;
  return suggestions.front();
}

Schedule plainSchedule(const Target &target) {
  return target.gpu ? cuda::scalarThreads() : cpu::scalarLoops();
}

void applySchedule(KernelOp kernel, const Problem &problem,
                   const Schedule &schedule) {
  kernel.setSchedule(schedule.str());
  auto [width, group, winograd] = packingOf(problem, schedule);
  kernel.setPackingAttr(
      width ? PackingAttr::get(kernel.getContext(), width, group, winograd)
            : nullptr);
}

/// The estimated time of the default schedule; 0 if there is no model of it.
static double defaultCycles(const Problem &problem) {
  Schedule schedule = suggestSchedules(problem).front();
  return findGenerator(problem.target, schedule.generator)
      ->costModel(problem)(schedule)
      .cycles;
}

Packing sharedPacking(ArrayRef<Problem> problems) {
  auto wishes = llvm::map_to_vector(problems, [](const Problem &problem) {
    return packingOf(problem, suggestSchedules(problem).front());
  });
  // The other generators for GPUs read any form about as fast.
  for (auto [problem, wish] : llvm::zip(problems, wishes))
    if (problem.target.gpu && problem.target.gpu->hasWarpgroups)
      return wish;
  if (llvm::all_equal(wishes) || wishes.front().width <= 1 ||
      problems.front().target.gpu)
    return wishes.front();

  // A tile may span several strips, so one vector of the widest target suits
  // all. A group suits those that have instructions for it or for a larger one.
  Packing shared{
      cpu::sumLanes(problems.front().anchor(), problems.front().target),
      wishes.front().group};
  for (const Packing &wish : wishes)
    shared.group =
        wish.width ? std::min(shared.group, wish.group) : shared.group;

  // Of the algorithms that some target wants, the one whose worst slowdown on
  // any target is least.
  auto worstSlowdown = [&](const Packing &wish) {
    double worst = 1;
    for (Problem problem : problems) {
      double alone = defaultCycles(problem);
      problem.packing = {shared.width,
                         wish.winograd ? wish.group : shared.group,
                         wish.winograd};
      worst = std::max(worst, alone > 0 ? defaultCycles(problem) / alone : 1);
    }
    return worst;
  };
  shared.winograd = std::ranges::min(wishes, {}, worstSlowdown).winograd;
  return shared;
}

} // namespace kerf
