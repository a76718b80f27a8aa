// The one route through the compiler. The list at the end reads top to bottom,
// and passes/Passes.td says what each pass assumes and guarantees.

#include "driver/Pipeline.h"

#include "codegen/cpu/Instructions.h"
#include "driver/Precision.h"
#include "driver/Scheduling.h"
#include "driver/State.h"
#include "passes/Passes.h"

#include "mlir/Pass/PassManager.h"

namespace kerf {
namespace {

/// Gives null if the draft has no need of the pass.
using PassFactory = std::function<std::unique_ptr<Pass>(const Draft &)>;

/// Runs a pass on each module, and verifies that afterwards.
Error runPass(Draft &draft, std::unique_ptr<Pass> pass) {
  if (!pass)
    return Error::success();
  MLIRContext *context = draft.modules.front()->getContext();
  PassManager manager(context, ModuleOp::getOperationName(),
                      PassManager::Nesting::Implicit);
  manager.addPass(std::move(pass));
  for (OwningOpRef<ModuleOp> &module : draft.modules)
    KERF_CHECK(expectSuccess(context, [&] { return manager.run(*module); }));
  return Error::success();
}

/// A pass that later stages rely on. Its `switches` only make it do less.
Stage always(StringRef name, PassFactory create,
             ArrayRef<StringRef> switches = {}) {
  return {name, [=](Draft &draft) { return runPass(draft, create(draft)); },
          SmallVector<StringRef, 2>(switches)};
}

Stage always(StringRef name, std::unique_ptr<Pass> (*create)()) {
  return always(name, [=](const Draft &) { return create(); });
}

Stage optional(StringRef name, PassFactory create) {
  return always(
      name,
      [=](const Draft &draft) {
        return draft.options.isEnabled(name) ? create(draft) : nullptr;
      },
      name);
}

Stage optional(StringRef name, std::unique_ptr<Pass> (*create)()) {
  return optional(name, [=](const Draft &) { return create(); });
}

/// Just a name for the IR at this point.
Stage milestone(StringRef name) {
  return {name, [](Draft &) -> Error { return Error::success(); }};
}

//===- The passes that have options ---------------------------------------===//

Error quantizeWeights(Draft &draft) {
  const CompileOptions &options = draft.options;
  bool roundsLhs = options.precision == "int8";
  if (options.weights.empty() && !roundsLhs)
    return Error::success();
  KERF_CHECK(runPass(draft, createShareWeightsPass()));
  return runPass(
      draft, createQuantizeWeightsPass({.bits = options.weights.empty()     ? 0
                                                : options.weights == "int4" ? 4
                                                                            : 8,
                                        .roundsLhs = roundsLhs}));
}

std::unique_ptr<Pass> spaceToDepth(const Draft &draft) {
  const Target &target = draft.targets.front();
  bool getsWinograd = !target.gpu && target.precision == Precision::F32 &&
                      draft.options.isEnabled("winograd");
  return getsWinograd ? createSpaceToDepthPass() : nullptr;
}

std::unique_ptr<Pass> unfoldGradients(const Draft &draft) {
  return createUnfoldGradientsPass(
      {.all = draft.targets.front().gpu.has_value()});
}

std::unique_ptr<Pass> tally(const Draft &draft) {
  const Target &target = draft.targets.front();
  return target.gpu ? nullptr : createTallyPass({.threads = target.threads});
}

/// A GPU's generators split sums themselves.
std::unique_ptr<Pass> splitSums(const Draft &draft) {
  const Target &target = draft.targets.front();
  return target.gpu ? nullptr
                    : createSplitSumsPass({.threads = target.threads,
                                           .splitsProducts = target.precision ==
                                                             Precision::F32});
}

std::unique_ptr<Pass> boundWeights(const Draft &draft) {
  return draft.targets.front().gpu
             ? nullptr
             : createBoundWeightsPass(
                   {.pairs = wantsSmallPairs(draft.targets)});
}

/// A GPU copies a pixel of four channels at once, but not one of three. A CPU
/// may multiply channels in pairs.
std::unique_ptr<Pass> placePadding(const Draft &draft) {
  const Target &target = draft.targets.front();
  bool hasPairs = target.precision == Precision::BF16 &&
                  cpu::fastestInstruction(cpu::Factors::BFloats, target);
  return createPlacePaddingPass({.channelMultiple = target.gpu ? 4
                                                    : hasPairs ? 2
                                                               : 1});
}

std::unique_ptr<Pass> fuse(const Draft &draft) {
  return createFusePass({.merge = draft.options.isEnabled("fuse"),
                         .forCpu = !draft.targets.front().gpu});
}

std::unique_ptr<Pass> narrow(const Draft &draft) {
  Precision precision = draft.targets.front().precision;
  if (precision != Precision::F16 && precision != Precision::BF16)
    return nullptr;
  return createNarrowPass(
      {.type = precision == Precision::F16 ? "float16" : "bfloat16"});
}

/// For a pass that saves launches, and so also goes with `fuse`.
PassFactory onGpus(std::unique_ptr<Pass> (*create)()) {
  return [=](const Draft &draft) {
    return draft.targets.front().gpu && draft.options.isEnabled("fuse")
               ? create()
               : nullptr;
  };
}

std::unique_ptr<Pass> mergeKernels(const Draft &draft) {
  return draft.options.isEnabled("fuse") ? createMergeKernelsPass() : nullptr;
}

std::unique_ptr<Pass> planMemory(const Draft &draft) {
  // The branches of an Inception block have about so many kernels.
  constexpr int64_t together = 8;
  return createPlanMemoryPass(
      {.reuse = draft.options.isEnabled("plan-memory"),
       .together = draft.targets.front().gpu ? together : 0});
}

} // namespace

ArrayRef<Stage> pipeline() {
  static const Stage stages[] = {
      // Settle what the model means. `kerf verify` evaluates the result.
      milestone("translated"),
      always("cut", createCutPass),
      {"state", pairState},
      always("quantized-products", createQuantizedProductsPass),
      {"quantize-weights", quantizeWeights},
      milestone("imported"),

      // Rewrite the graph.
      {"decisions", hearDecisions},
      optional("simplify", createSimplifyPass),
      optional("share-weights", createShareWeightsPass),
      optional("recompose", createRecomposePass),
      optional("channels-last", createChannelsLastPass),
      optional("fold-batch-norm", createFoldBatchNormPass),
      optional("shrink-early", createShrinkEarlyPass),
      optional("space-to-depth", spaceToDepth),
      optional("place-padding", placePadding),
      optional("widen-late", createWidenLatePass),
      optional("merge-products", createMergeProductsPass),
      {"lower-precision", lowerPrecision},
      always("unfold-gradients", unfoldGradients),
      optional("tally", tally),
      optional("split-sums", splitSums),
      always("hold-state", createHoldStatePass),
      optional("simplify", createSimplifyPass),
      optional("bound-weights", boundWeights),
      milestone("graph"),

      // Group it into kernels, and let them share buffers.
      always("fuse", fuse, {"fuse"}),
      always("narrow", narrow),
      optional("merge-stems", onGpus(createMergeStemsPass)),
      optional("append-in-place", createAppendInPlacePass),
      optional("merge-kernels", mergeKernels),
      optional("concat-in-place", createConcatInPlacePass),
      optional("tie", createTiePass),
      always("overwrite", createOverwritePass),

      // Fit the kernels to each target and typical size.
      {"specialize", specialize},
      {"schedule", schedule, {"schedule", "winograd", "pack"}},
      always("prepare", createPreparePass),
      {"schedule-preparation", schedulePreparation},
      {"chain", chain, {"chain"}},
      always("plan-memory", planMemory, {"plan-memory"}),
      milestone("kernels"),
  };
  return stages;
}

size_t stagesThrough(StringRef name) {
  const Stage *found = llvm::find_if(
      pipeline(), [&](const Stage &stage) { return stage.name == name; });
  return found == pipeline().end() ? 0 : found - pipeline().begin() + 1;
}

Error runStages(Draft &draft, size_t begin, StringRef last) {
  for (const Stage &stage :
       pipeline().take_front(stagesThrough(last)).drop_front(begin))
    KERF_CHECK(stage.run(draft));
  return Error::success();
}

SmallVector<StringRef> optionalPasses() {
  llvm::SmallSetVector<StringRef, 32> names;
  for (const Stage &stage : pipeline())
    names.insert_range(stage.switches);
  return SmallVector<StringRef>(names.getArrayRef());
}

} // namespace kerf
