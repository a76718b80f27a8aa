#include "driver/Scheduling.h"

#include "autotune/measure/Runner.h"
#include "codegen/cpu/Chaining.h"
#include "codegen/library/Description.h"
#include "ir/State.h"
#include "ir/TypicalSizes.h"

namespace kerf {
namespace {

/// The dimensions that differ, for each typical size after the first.
Expected<SmallVector<Shape>> otherSizes(const CompileOptions &options) {
  SmallVector<Shape> all;
  for (const auto &[name, sizes] : options.moreSizes) {
    if (!all.empty() && sizes.size() != all.size())
      return makeError("dimensions '{}' and '{}' must have as many typical "
                       "sizes as each other, or one",
                       options.moreSizes.begin()->first, name);
    all.resize(sizes.size());
    DimensionRange range = options.dimensions.at(name);
    for (auto [dimensions, size] : llvm::zip(all, sizes))
      dimensions.push_back(
          SymInt::dimension(name, {range.min, size, range.max}));
  }
  return all;
}

/// A decoder's dimension that counts the new tokens, bounded to a step's few.
/// Empty unless some attention has more keys than those, as with a cache.
Shape sizesOfStep(func::FuncOp model) {
  bool hasState = !stateOf(model).empty();
  for (KernelOp kernel : kernelsOf(model)) {
    auto op = dyn_cast_if_present<AttentionOp>(kernel.getAnchor());
    if (!op)
      continue;
    SymInt queries = shapeOf(op).end()[-2],
           keys = shapeOf(op.getKey()).end()[-2];
    auto [least, most] = queries.range();
    if (llvm::is_contained(dimensionsOf(model), queries) && keys != queries &&
        least < maxStepLength && most > maxStepLength &&
        (hasState || keys.dependsOn(queries) ||
         op.getCausal() == Causality::Last))
      return {SymInt::dimension(
          queries.asAtom()->name,
          {least, std::max<int64_t>(least, 1), maxStepLength})};
  }
  return {};
}

/// The same as `problemsOf`, with each free to choose its packing.
std::vector<Problem> freeProblemsOf(const Draft &draft, size_t target,
                                    size_t size) {
  WeightAnalysis weights;
  std::vector<Problem> problems;
  func::FuncOp model = draft.modelFor(target, size);
  for (KernelOp kernel : kernelsOf(model)) {
    Problem &problem = problems.emplace_back(
        Problem::of(kernel, draft.targets[target], weights));
    problem.mayPack &= draft.options.isEnabled("pack");
    problem.mayTransform &= draft.options.isEnabled("winograd");
    if (auto points =
            model->getAttrOfType<IntegerAttr>(winogradPointsAttribute);
        points && isa_and_present<ConvOp>(problem.anchor()))
      problem.winogradPoints = points.getInt();
  }
  return problems;
}

/// Of the forms that can be read at every size, one that suits all targets at
/// some typical size: by default, the earliest.
Packing packingForAll(ArrayRef<std::vector<Problem>> bySize) {
  SmallVector<Packing> packings;
  KernelOp kernel = bySize[0][0].kernel;
  for (ArrayRef<Problem> targets : bySize) {
    Packing packing = sharedPacking(targets);
    auto canRead = [&](Problem problem) {
      problem.packing = packing;
      return !suggestSchedules(problem).empty();
    };
    if (!llvm::is_contained(packings, packing) &&
        llvm::all_of(bySize, [&](ArrayRef<Problem> problems) {
          return llvm::all_of(problems, canRead);
        }))
      packings.push_back(packing);
  }
  if (packings.empty())
    return {};
  auto options = llvm::map_to_vector(packings, [](const Packing &packing) {
    return formatText("width={} group={} winograd={}", packing.width,
                      packing.group, packing.winograd);
  });
  SmallVector<Operation *> site;
  for (ArrayRef<Problem> targets : bySize)
    for (const Problem &problem : targets)
      site.push_back(problem.kernel);
  return packings[decide("weight-layout", site, options, [&] {
    // The kernel, and its typical result at each size.
    std::string text = signatureOf(kernel, bySize[0][0].target);
    for (ArrayRef<Problem> targets : bySize)
      text += formatText("\n{}",
                         KernelOp(targets[0].kernel).getResult(0).getType());
    return text;
  })];
}

/// For each kernel. Empty if there is just one module.
std::vector<std::optional<Packing>> sharedPackings(const Draft &draft) {
  if (draft.modules.size() == 1)
    return {};
  // By kernel, then by size, then by target.
  std::vector<SmallVector<std::vector<Problem>>> all(
      kernelsOf(draft.modelFor(0, 0)).size(),
      SmallVector<std::vector<Problem>>(draft.sizeCount()));
  for (size_t size = 0; size < draft.sizeCount(); ++size)
    for (size_t target = 0; target < draft.targets.size(); ++target)
      for (auto [bySize, problem] :
           llvm::zip(all, freeProblemsOf(draft, target, size)))
        bySize[size].push_back(problem);
  std::vector<std::optional<Packing>> packings;
  packings.reserve(all.size());
  for (const auto &bySize : all)
    packings.push_back(bySize[0][0].mayPack
                           ? std::optional(packingForAll(bySize))
                           : std::nullopt);
  return packings;
}

std::vector<Problem> withPackings(std::vector<Problem> problems,
                                  ArrayRef<std::optional<Packing>> packings) {
  for (auto [problem, packing] : llvm::zip(problems, packings))
    problem.packing = packing;
  return problems;
}

/// Also takes the winner of the same kernel in a library of its own, if that
/// can read the shared weight.
Error applyTunedOrDefault(const Problem &problem, Database &database,
                          StringRef device) {
  KernelOp kernel = problem.kernel;
  Schedule byDefault = suggestSchedules(problem).front();
  SmallVector<Problem, 2> forms{problem};
  if (problem.packing)
    forms.emplace_back(problem).packing.reset();
  for (const Problem &form : forms) {
    KERF_TRY(TuningKey key, database.storedKey(TuningKey::of(form, device)));
    KERF_TRY(std::optional<Schedule> tuned, database.winner(key));
    if (!tuned || !isLegal(problem, *tuned))
      continue;
    applySchedule(kernel, problem, *tuned);
    kernel->setAttr(tunedAttribute,
                    StringAttr::get(kernel.getContext(), key.id()));
    if (*tuned == byDefault)
      kernel->setAttr(keptDefaultAttribute, UnitAttr::get(kernel.getContext()));
    return Error::success();
  }
  applySchedule(kernel, problem, byDefault);
  return Error::success();
}

} // namespace

TuningKey recordKeyOf(Draft &draft, const Target &target) {
  if (!draft.device && !draft.options.device.empty())
    draft.device = draft.options.device;
  // With no GPU its name is empty, and no record is for such a device.
  if (!draft.device)
    draft.device = target.gpu ? llvm::expectedToOptional(Device::localGpu())
                                    .value_or(Device())
                                    .name
                              : Device::localCpu().name;
  return {*draft.device, target.str(), target.threads};
}

static Decisions &forgetAnswers(Draft &draft) {
  Decisions &decisions = Decisions::of(draft.modules.front()->getContext());
  decisions.answers.clear();
  decisions.random.reset();
  decisions.asked = nullptr;
  return decisions;
}

Error hearDecisions(Draft &draft) {
  forgetAnswers(draft);
  return draft.options.maxError ? Error::success() : loadAnswers(draft);
}

Error loadAnswers(Draft &draft) {
  Decisions &decisions = forgetAnswers(draft);
  decisions.asked = draft.asked;
  if (draft.options.scheduleSeed) {
    decisions.random.emplace(*draft.options.scheduleSeed);
    return Error::success();
  }
  decisions.answers = draft.variant.answers;
  KERF_TRY(Database database, Database::openToRead(draft.options.database));
  // All programs have one graph, so the first target with an answer gives it.
  for (const Target &target : draft.targets) {
    KERF_TRY(
        std::vector<TaskRecord> tasks,
        database.winnersFor(RecordKind::Decision, recordKeyOf(draft, target)));
    for (const TaskRecord &task : tasks)
      decisions.answers.try_emplace(task.key.kernel, task.winner);
  }
  return Error::success();
}

Error specialize(Draft &draft) {
  KERF_TRY(SmallVector<Shape> sizes, otherSizes(draft.options));
  ModuleOp original = *draft.modules.front();
  if (Shape step = sizesOfStep(modelIn(original)); !step.empty())
    sizes.push_back(step);
  for (size_t target = 0; target < draft.targets.size(); ++target) {
    if (target > 0)
      draft.modules.emplace_back(original.clone());
    for (const Shape &dimensions : sizes)
      draft.modules.push_back(withDimensions(original, dimensions));
  }
  return Error::success();
}

std::vector<Problem> problemsOf(const Draft &draft, size_t target,
                                size_t size) {
  return withPackings(freeProblemsOf(draft, target, size),
                      sharedPackings(draft));
}

Error schedule(Draft &draft) {
  const CompileOptions &options = draft.options;
  KERF_TRY(Database database, Database::openToRead(options.database));
  std::string device = recordKeyOf(draft, draft.targets.front()).device;
  std::mt19937 random(options.scheduleSeed.value_or(0));
  std::vector<std::optional<Packing>> packings = sharedPackings(draft);
  for (size_t target = 0; target < draft.targets.size(); ++target) {
    for (size_t size = 0; size < draft.sizeCount(); ++size) {
      for (const Problem &problem :
           withPackings(freeProblemsOf(draft, target, size), packings)) {
        if (options.scheduleSeed)
          applySchedule(problem.kernel, problem,
                        randomSchedule(problem, random));
        else if (!options.isEnabled("schedule"))
          applySchedule(problem.kernel, problem, plainSchedule(problem.target));
        else
          KERF_CHECK(applyTunedOrDefault(problem, database, device));
      }
    }
  }
  return Error::success();
}

Error schedulePreparation(Draft &draft) {
  for (size_t target = 0; target < draft.targets.size(); ++target)
    for (size_t size = 0; size < draft.sizeCount(); ++size)
      for (KernelOp kernel : kernelsOf(draft.modelFor(target, size)))
        if (!kernel.getSchedule()) {
          Problem problem{kernel, draft.targets[target]};
          applySchedule(kernel, problem, suggestSchedules(problem).front());
        }
  return Error::success();
}

Error chain(Draft &draft) {
  const CompileOptions &options = draft.options;
  if (draft.targets.front().gpu || !options.isEnabled("chain"))
    return Error::success();
  std::mt19937 random(options.scheduleSeed.value_or(0));
  for (auto [number, target] : llvm::enumerate(draft.targets)) {
    SmallVector<func::FuncOp> versions;
    for (size_t size = 0; size < draft.sizeCount(); ++size)
      versions.push_back(draft.modelFor(number, size));
    cpu::chainKernels(versions, target,
                      options.scheduleSeed ? &random : nullptr);
  }
  return Error::success();
}

} // namespace kerf
