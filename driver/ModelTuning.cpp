// Runs the searches that change a model's graph: for its precision, and for its
// decisions.

#include "autotune/measure/IsolatedKernel.h"
#include "autotune/model/DecisionSearch.h"
#include "codegen/library/Link.h"
#include "driver/Compilation.h"
#include "driver/ErrorProbe.h"
#include "driver/Scheduling.h"

#include "llvm/ADT/ScopeExit.h"

namespace kerf {

/// The most of the time that is left which each search is to take.
static constexpr double precisionShare = 0.7, decisionsShare = 0.3;

Expected<std::shared_ptr<BuiltVariant>>
Compilation::buildVariant(const Variant &variant, size_t tuned,
                          const Target &target, size_t size) {
  std::map<std::string, Question> questions;
  Draft fresh = freshDraft(draft.targets);
  fresh.variant = variant;
  fresh.asked = &questions;
  llvm::scope_exit stopAsking([&] { Decisions::of(&mlir).asked = nullptr; });
  KERF_CHECK(runStages(fresh, stagesThrough("imported"), "kernels"));
  func::FuncOp model = fresh.modelFor(tuned, size);
  KERF_TRY(PendingFile library, PendingFile::temporary("so"));
  KERF_CHECK(
      kerf::writeLibrary(Program{target, {model}}, {"candidate"}, library));
  // Roundings add up from layer to layer.
  constexpr double growth = 10;
  return std::make_shared<BuiltVariant>(
      std::move(fresh.modules[tuned * fresh.sizeCount() + size]),
      std::move(library), questions, growth * toleranceFor(model, target));
}

Error Compilation::tuneGraph(const TuningOptions &tuning, size_t tuned,
                             const Target &target, const Runner &runner,
                             Database &database, double deadline,
                             TuningReport &report) {
  // The library that is confirmed is the next to be raced.
  std::optional<std::pair<Variant, std::shared_ptr<BuiltVariant>>> confirmed;
  auto build = [&](const Variant &variant,
                   size_t size) -> Expected<std::shared_ptr<BuiltVariant>> {
    if (confirmed && confirmed->first == variant && size == 0)
      return confirmed->second;
    return buildVariant(variant, tuned, target, size);
  };
  size_t sizeCount = 1;
  for (const auto &[name, sizes] : options.moreSizes)
    sizeCount = 1 + sizes.size();
  auto contextWith = [&](VariantRace &race) {
    return ModelContext{race, database,
                        recordKeyOf(draft, draft.targets[tuned]), report, [&] {
                          report.elapsedSeconds = clockSeconds() - opened;
                          return tuning.onProgress(report);
                        }};
  };
  auto timeAt = [&](double share) {
    bool isAlone = tuning.kernels == std::set{graphId.str()};
    return std::lerp(clockSeconds(), deadline,
                     isAlone ? 0.5 + share / 2 : share);
  };

  if (options.maxError) {
    Draft before = freshDraft(draft.targets);
    KERF_CHECK(runStages(before, stagesThrough("imported"), "merge-products"));
    auto loadOwn = [&](const Mix &mix) -> Expected<std::unique_ptr<Library>> {
      if (target.gpu || draft.device != Device::localCpu().name)
        return nullptr;
      KERF_TRY(auto built, build({.mix = mix}, 0));
      confirmed.emplace(Variant{.mix = mix}, built);
      return Library::open(built->library.path(), target.threads);
    };
    ErrorProbe meter(before, loadOwn);
    VariantRace race(build, sizeCount, runner);
    KERF_CHECK(
        tunePrecision(contextWith(race),
                      {fingerprintOf(before),
                       lowerableProductsOf(modelIn(*before.modules.front())),
                       target, *options.maxError, meter},
                      timeAt(precisionShare)));
  }

  // With less time, its builds would leave too little for the kernels.
  constexpr double leastSeconds = 2;
  double end = timeAt(decisionsShare);
  if (tuning.maxTrials > 0 || end - clockSeconds() < leastSeconds)
    return Error::success();
  VariantRace race(build, sizeCount, runner);
  return tuneDecisions(contextWith(race), end);
}

} // namespace kerf
