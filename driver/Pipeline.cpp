//     import -> optimise -> fuse -> schedule -> plan -> generate and link

#include "driver/Pipeline.h"

#include "codegen/host/Program.h"
#include "codegen/library/Description.h"
#include "codegen/library/Link.h"
#include "driver/TensorFiles.h"
#include "ir/Folding.h"
#include "ir/TypicalSizes.h"
#include "passes/Passes.h"
#include "runtime/kerf.h"

#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

namespace kerf {

/// About how much of a compilation's time is over when the passes are.
static constexpr double passesShare = 0.15;

/// Runs those of `passes` that are not disabled, and verifies after each.
template <typename... Passes>
static Error runPasses(ModuleOp module, const CompileOptions &options,
                       Passes... passes) {
  PassManager manager(module.getContext());
  auto add = [&](std::unique_ptr<Pass> pass) {
    // These two cannot be left out; their own options turn them down.
    bool isEssential =
        llvm::is_contained({"fuse", "plan-memory"}, pass->getArgument());
    if (isEssential ||
        !options.disabledPasses.contains(pass->getArgument().str()))
      manager.addNestedPass<func::FuncOp>(std::move(pass));
  };
  (add(std::move(passes)), ...);
  return expectSuccess(module.getContext(),
                       [&] { return manager.run(module); });
}

//===- The stages ---------------------------------------------------------===//

Error Compilation::optimize() {
  module = imported->clone();
  // A GPU copies a pixel of four channels at once, but not one of three.
  // A CPU may multiply channels in pairs.
  bool hasPairs =
      machine.precision == Precision::BF16 && machine.has("avx512bf16");
  PlacePaddingPassOptions padding{.channelMultiple = machine.gpu ? 4
                                                     : hasPairs  ? 2
                                                                 : 1};
  return runPasses(*module, options,
                   createSimplifyPass(),            //
                   createRecomposePass(),           //
                   createChannelsLastPass(),        //
                   createFoldBatchNormPass(),       //
                   createShrinkEarlyPass(),         //
                   createPlacePaddingPass(padding), //
                   createSimplifyPass());
}

Error Compilation::fuse() {
  KERF_CHECK(runPasses(
      *module, options,
      createFusePass({.merge = isEnabled("fuse"), .forCpu = !machine.gpu})));
  if (machine.precision != Precision::F16 &&
      machine.precision != Precision::BF16)
    return Error::success();
  return runPasses(*module, options,
                   createNarrowPass({.type = machine.precision == Precision::F16
                                                 ? "float16"
                                                 : "bfloat16"}));
}

Error Compilation::resize() {
  for (size_t number = 0; !options.moreSizes.empty() &&
                          number < options.moreSizes.begin()->second.size();
       ++number) {
    Shape dimensions;
    for (const auto &[name, sizes] : options.moreSizes) {
      if (sizes.size() != options.moreSizes.begin()->second.size())
        return makeError("dimensions '{}' and '{}' must have as many typical "
                         "sizes as each other, or one",
                         options.moreSizes.begin()->first, name);
      DimensionRange range = options.dimensions[name];
      dimensions.push_back(
          SymInt::dimension(name, {range.min, sizes[number], range.max}));
    }
    resized.push_back(withDimensions(*module, dimensions));
  }
  return Error::success();
}

/// Takes each kernel's schedule from the database, or else the default one.
Error Compilation::schedule() {
  KERF_TRY(Database database, Database::openToRead(options.database));
  std::string device = options.device;
  // With no GPU it stays empty, and no record is for such a device.
  if (device.empty())
    device = machine.gpu ? llvm::expectedToOptional(Device::localGpu())
                               .value_or(Device())
                               .name
                         : Device::localCpu().name;
  std::vector<Problem> all;
  for (ModuleOp version : versions())
    llvm::append_range(all, problems(version));
  std::mt19937 random(options.scheduleSeed.value_or(0));
  for (Problem &problem : all) {
    if (options.scheduleSeed) {
      problem.kernel.setSchedule(randomSchedule(problem, random).str());
      continue;
    }
    if (!isEnabled("schedule")) {
      problem.kernel.setSchedule(plainSchedule(machine).str());
      continue;
    }
    KERF_TRY(TuningKey key, database.storedKey(TuningKey::of(problem, device)));
    KERF_TRY(std::optional<Schedule> tuned, database.winner(key));
    Schedule standard = suggestSchedules(problem).front();
    if (tuned && isLegal(problem, *tuned)) {
      problem.kernel.setSchedule(tuned->str());
      problem.kernel->setAttr(tunedAttribute, StringAttr::get(&mlir, key.id()));
      if (*tuned == standard)
        problem.kernel->setAttr(keptDefaultAttribute, UnitAttr::get(&mlir));
    } else {
      problem.kernel.setSchedule(standard.str());
    }
  }
  return Error::success();
}

Error Compilation::plan(ModuleOp scheduled) {
  return runPasses(scheduled, options, createWinogradPass(), createPackPass(),
                   createPlanMemoryPass({.reuse = isEnabled("plan-memory")}));
}

Error Compilation::advanceTo(Stage wanted) {
  auto reaches = [&](Stage next) {
    return stage < next && next <= wanted && (stage = next, true);
  };
  if (reaches(Stage::Optimized))
    KERF_CHECK(optimize());
  if (reaches(Stage::Fused)) {
    KERF_CHECK(options.progress(passesShare / 2));
    KERF_CHECK(fuse());
    KERF_CHECK(resize());
  }
  if (reaches(Stage::Planned)) {
    KERF_CHECK(schedule());
    for (ModuleOp version : versions())
      KERF_CHECK(plan(version));
  }
  return Error::success();
}

ArrayRef<StringLiteral> optionalPasses() {
  static constexpr StringLiteral names[] = {
      "simplify",     "recompose",     "channels-last", "fold-batch-norm",
      "shrink-early", "place-padding", "fuse",          "schedule",
      "winograd",     "pack",          "plan-memory"};
  return names;
}

bool Compilation::isEnabled(StringRef pass) const {
  return !options.disabledPasses.contains(pass.str());
}

SmallVector<ModuleOp> Compilation::versions() const {
  SmallVector<ModuleOp> all{*module};
  for (const OwningOpRef<ModuleOp> &copy : resized)
    all.push_back(*copy);
  return all;
}

std::vector<Problem> Compilation::problems(ModuleOp version) const {
  WeightAnalysis weights;
  std::vector<Problem> problems;
  auto problemOf = [&](KernelOp kernel) {
    Problem problem = Problem::of(kernel, machine, weights);
    problem.mayPack &= isEnabled("pack");
    problem.mayTransform &= isEnabled("winograd");
    return problem;
  };
  for (auto [kernel, original] :
       llvm::zip(kernelsOf(modelIn(version)), kernelsOf(modelIn(*module)))) {
    Problem &problem = problems.emplace_back(problemOf(kernel));
    if (!resized.empty() &&
        problem.mayPack) // All sizes share one copy of a weight.
      problem.layout = suggestSchedules(problemOf(original)).front();
  }
  return problems;
}

//===- Opening ------------------------------------------------------------===//

static Expected<ImportOptions> importOptionsFor(const CompileOptions &options,
                                                MLIRContext *context) {
  ImportOptions import{.dimensions = options.dimensions};
  for (const auto &[name, path] : options.constants) {
    KERF_TRY(import.constants[name], readTensor(path, context));
  }
  for (const auto &[name, layout] : options.inputLayouts) {
    if (layout != "nhwc" && layout != "nchw")
      return makeError("input '{}' has layout '{}'; wanted nhwc or nchw", name,
                       layout);
    if (layout == "nhwc")
      import.channelsLast.insert(name);
  }
  return import;
}

Compilation::Compilation(onnx::Model file, CompileOptions options,
                         Target machine)
    : file(std::move(file)), options(std::move(options)),
      machine(std::move(machine)), mlir(MLIRContext::Threading::DISABLED) {
  mlir.loadDialect<KerfDialect>();
  // LLVM's containers would abort, where the standard ones throw.
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::install_bad_alloc_error_handler(
        [](void *, const char *, bool) { throw std::bad_alloc(); });
  });
}

Expected<std::unique_ptr<Compilation>>
Compilation::open(StringRef path, CompileOptions options) {
  double opened = clockSeconds();
  for (StringRef pass : options.disabledPasses)
    if (!llvm::is_contained(optionalPasses(), pass))
      return makeError("there is no pass '{}'; wanted one of {}", pass,
                       llvm::join(optionalPasses(), ", "));
  KERF_TRY(Target target, chooseTarget(options));
  KERF_TRY(onnx::Model file, onnx::Model::read(path));
  std::unique_ptr<Compilation> self(
      new Compilation(std::move(file), std::move(options), target));
  self->opened = opened;
  KERF_TRY(ImportOptions import, importOptionsFor(self->options, &self->mlir));
  KERF_CHECK(within(path, cutModel(self->file, self->options.from,
                                   self->options.to, import, &self->mlir)));
  KERF_TRY(self->imported, importModel(self->file, import, &self->mlir));
  FunctionType type = self->source().getFunctionType();
  for (Type tensor :
       llvm::concat<const Type>(type.getInputs(), type.getResults()))
    if (cast<TensorType>(tensor).getRank() > KERF_MAX_RANK)
      return makeError(
          "{}: an input or output is {}, but may have at most {} axes", path,
          toString(cast<TensorType>(tensor)), KERF_MAX_RANK);
  return self;
}

//===- Results ------------------------------------------------------------===//

func::FuncOp Compilation::source() const { return modelIn(*imported); }

Expected<func::FuncOp> Compilation::planned() {
  KERF_CHECK(advanceTo(Stage::Planned));
  return modelIn(*module);
}

std::string Compilation::symbolName() const {
  bool isFile = !file.path.starts_with(onnx::operatorPrefix);
  std::string name = !options.name.empty() ? options.name
                     : isFile ? llvm::sys::path::stem(file.path).str()
                              : file.graph.nodes[0].opType.lower();
  std::ranges::replace_if(name, [](char c) { return !llvm::isAlnum(c); }, '_');
  return name;
}

Error Compilation::writeLibrary(PendingFile &library, StringRef fileName) {
  KERF_TRY(func::FuncOp model, planned());
  LinkOptions link{
      symbolName(), fileName.ends_with(".a"),
      llvm::map_to_vector(resized, [](auto &copy) { return modelIn(*copy); }),
      options.progress.part(passesShare, 1), fileName.str()};
  return within(file.path, kerf::writeLibrary(model, machine, link, library));
}

Expected<std::unique_ptr<Library>> Compilation::load(int64_t threads) {
  KERF_TRY(PendingFile library, PendingFile::temporary("so"));
  KERF_CHECK(writeLibrary(library));
  return Library::open(library.path(), threads);
}

Error Compilation::writeLibraryAndHeader(StringRef path) {
  SmallString<128> headerPath(path);
  llvm::sys::path::replace_extension(headerPath, "h");
  if (headerPath == path || llvm::sys::fs::equivalent(path, file.path))
    return makeError("{}: the library would replace its own header or model",
                     path);
  KERF_TRY(PendingFile library, PendingFile::create(path));
  KERF_TRY(PendingFile header, PendingFile::create(headerPath));
  KERF_CHECK(writeLibrary(library, llvm::sys::path::filename(path)));
  KERF_CHECK(header.write(headerFor(source(), symbolName())));
  KERF_CHECK(library.commit());
  return header.commit();
}

} // namespace kerf
