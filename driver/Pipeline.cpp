//     import -> optimise -> fuse -> schedule -> plan -> generate and link

#include "driver/Pipeline.h"

#include "codegen/Description.h"
#include "codegen/Embedded.h"
#include "codegen/Link.h"
#include "codegen/Lowering.h"
#include "codegen/Program.h"
#include "codegen/cuda/Nvrtc.h"
#include "driver/TensorFiles.h"
#include "ir/Folding.h"
#include "passes/Passes.h"
#include "runtime/Cpu.h"
#include "runtime/kerf.h"

#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

namespace kerf {

static func::FuncOp modelIn(ModuleOp module) {
  return *module.getOps<func::FuncOp>().begin();
}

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

/// Takes each kernel's schedule from the database, or else the default one.
Error Compilation::schedule() {
  KERF_TRY(Database database, Database::openToRead(options.database));
  std::string device = localDeviceName();
  if (machine.gpu) // No record is for a device of no name.
    device =
        llvm::expectedToOptional(LocalGpu::find()).value_or(LocalGpu()).name;
  for (Problem &problem : problems()) {
    if (!isEnabled("schedule")) {
      problem.kernel.setSchedule(plainSchedule(machine).str());
      continue;
    }
    KERF_TRY(std::optional<Schedule> tuned,
             database.winner(TuningKey::of(problem, device)));
    if (tuned && isLegal(problem, *tuned)) {
      problem.kernel.setSchedule(tuned->str());
      problem.kernel->setAttr(tunedAttribute, UnitAttr::get(&mlir));
    } else {
      problem.kernel.setSchedule(suggestSchedules(problem).front().str());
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
  if (reaches(Stage::Fused))
    KERF_CHECK(fuse());
  if (reaches(Stage::Planned)) {
    KERF_CHECK(schedule());
    KERF_CHECK(plan(*module));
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

std::vector<Problem> Compilation::problems() const {
  WeightAnalysis weights;
  std::vector<Problem> problems;
  for (KernelOp kernel : kernelsOf(modelIn(*module))) {
    problems.push_back(Problem::of(kernel, machine, weights));
    problems.back().mayPack &= isEnabled("pack");
    problems.back().mayTransform &= isEnabled("winograd");
  }
  return problems;
}

//===- Opening ------------------------------------------------------------===//

Expected<DimensionRange> parseDimensionRange(StringRef text) {
  SmallVector<StringRef> parts;
  text.split(parts, ':');
  if (parts.size() == 1)
    parts.assign(3, text);
  DimensionRange range;
  if (parts.size() != 3 || parts[0].getAsInteger(10, range.min) ||
      parts[1].getAsInteger(10, range.typical) ||
      parts[2].getAsInteger(10, range.max) ||
      !std::ranges::is_sorted(std::array<int64_t, 5>{
          0, range.min, range.typical, range.max, INT32_MAX}))
    return makeError("size '{}' must be N or MIN:TYPICAL:MAX, in ascending "
                     "order from 0 to {}",
                     text, INT32_MAX);
  return range;
}

/// "native" is this machine's GPU. If it has none, it is one architecture of
/// each major version, which among them run on all devices.
static Expected<Gpu> gpuFor(StringRef arch) {
  if (arch != "native")
    return Gpu::forArchitectures(arch);
  std::optional<LocalGpu> local = llvm::expectedToOptional(LocalGpu::find());
  int64_t own = local ? Gpu::architectureFor(local->capability) : 0;
  return Gpu::forArchitectures(own ? formatText("sm_{}", own)
                                   : "sm_80,sm_90,sm_100,sm_120");
}

static Expected<Target> targetFor(const CompileOptions &options) {
  if (options.target != "cpu" && options.target != "cuda")
    return makeError("target '{}' is not supported; wanted cpu or cuda",
                     options.target);
  KERF_TRY(Precision precision, precisionNamed(options.precision));
  if (options.target == "cpu" && precision == Precision::TF32)
    return makeError(
        "precision '{}' is not supported on a CPU; wanted f32, bf16, f16, or "
        "the cuda target",
        options.precision);
  if (options.threads < 0 || options.threads > KERF_MAX_THREADS)
    return makeError("threads is {}, but must be from 0 to {}", options.threads,
                     KERF_MAX_THREADS);
  for (StringRef pass : options.disabledPasses)
    if (!llvm::is_contained(optionalPasses(), pass))
      return makeError("there is no pass '{}'; wanted one of {}", pass,
                       llvm::join(optionalPasses(), ", "));
  if (options.target == "cuda") {
    KERF_TRY(Gpu gpu, gpuFor(options.arch));
    Target target = Target::forGpu(gpu);
    target.precision = precision;
    return target;
  }
  KERF_TRY(Target target, Target::forArch(options.arch));
  target.precision = precision;
  target.threads = options.threads > 0 ? options.threads : kerfCpuCount();
  return target;
}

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
}

Expected<std::unique_ptr<Compilation>>
Compilation::open(StringRef path, CompileOptions options) {
  KERF_TRY(Target target, targetFor(options));
  KERF_TRY(onnx::Model file, onnx::Model::read(path));
  std::unique_ptr<Compilation> self(
      new Compilation(std::move(file), std::move(options), target));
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

ArrayRef<StringLiteral> textStages() {
  static constexpr StringLiteral names[] = {
      "imported", "graph", "kernels", "llvm", "asm", "cuda", "ptx"};
  return names;
}

/// The CUDA C++ is one file that nvcc compiles. The PTX is a module a kernel.
static Expected<std::string> deviceText(func::FuncOp model,
                                        const Target &target, bool isPtx) {
  KERF_TRY(std::vector<cuda::Kernel> kernels,
           cuda::generateKernels(model, target));
  if (isPtx)
    KERF_CHECK(cuda::compileKernels(
        kernels, {.architectures = {target.gpu->architectures.front()}}));
  std::string text = isPtx ? "" : cudaPrelude();
  for (const cuda::Kernel &kernel : kernels)
    text += "\n" + (isPtx ? kernel.ptx : kernel.source);
  return text;
}

Expected<std::string> Compilation::text(StringRef wanted) {
  if (!llvm::is_contained(textStages(), wanted))
    return makeError("stage '{}' is not one of {}", wanted,
                     llvm::join(textStages(), ", "));
  if (wanted == "cuda" || wanted == "ptx") {
    if (!machine.gpu)
      return makeError(
          "stage '{}' is not one of the cpu target's; wanted --target cuda",
          wanted);
    KERF_TRY(func::FuncOp model, planned());
    return deviceText(model, machine, wanted == "ptx");
  }
  KERF_CHECK(advanceTo(wanted == "imported" ? Stage::Imported
                       : wanted == "graph"  ? Stage::Optimized
                                            : Stage::Planned));
  std::string text;
  llvm::raw_string_ostream stream(text);
  if (wanted != "llvm" && wanted != "asm") {
    // Weights would be megabytes of hexadecimal.
    (wanted == "imported" ? *imported : *module)
        .print(stream, OpPrintingFlags().elideLargeResourceString(0));
    return text;
  }
  llvm::LLVMContext context;
  KERF_TRY(auto code, generateProgram(modelIn(*module), machine, context));
  if (wanted == "asm")
    return emitMachineCode(*code, machine, llvm::CodeGenFileType::AssemblyFile);
  stream << *code;
  return text;
}

std::string Compilation::symbolName() const {
  std::string name = options.name.empty()
                         ? llvm::sys::path::stem(file.path).str()
                         : options.name;
  std::ranges::replace_if(name, [](char c) { return !llvm::isAlnum(c); }, '_');
  return name;
}

Error Compilation::writeLibrary(PendingFile &library) {
  KERF_TRY(func::FuncOp model, planned());
  return within(file.path,
                kerf::writeLibrary(model, machine, symbolName(), library));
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
  KERF_CHECK(writeLibrary(library));
  KERF_CHECK(header.write(headerFor(source(), symbolName())));
  KERF_CHECK(library.commit());
  return header.commit();
}

//===- Tuning -------------------------------------------------------------===//

/// The bytes of a library of `candidate`, unless it is not worth timing.
Expected<std::string> Compilation::buildCandidate(ModuleOp candidate,
                                                  const Target &target) {
  KERF_CHECK(plan(candidate));
  KERF_TRY(PendingFile library, PendingFile::temporary("so"));
  KERF_CHECK(
      kerf::writeLibrary(modelIn(candidate), target, "candidate", library));
  if (target.gpu) {
    KERF_TRY(llvm::json::Value description, readDescription(library.path()));
    for (const llvm::json::Object *kernel : objectsIn(description, "kernels"))
      if (int64_t bytes = *kernel->getObject("cuda")->getInteger("spill_bytes"))
        return makeError("dropped: it spills {} bytes of registers", bytes);
  }
  KERF_TRY(auto bytes, mapFile(library.path()));
  return bytes->getBuffer().str();
}

Expected<TuningReport>
Compilation::tune(double seconds, StringRef runnerProgram,
                  std::function<Error(const TuningReport &)> onProgress) {
  // A shared last-level cache seldom keeps more than this from one run to the
  // next.
  int64_t cachedWeightBytes = machine.gpu ? 32 << 20 : 8 << 20;
  if (options.database.empty() || !isEnabled("schedule"))
    return makeError("tuning needs a database, and the schedule pass");
  if (!(seconds > 0))
    return makeError("the time to tune for is {} s, but must be positive",
                     seconds);
  if (!machine.runsHere())
    return makeError(
        "this CPU cannot run code for '{}', so it cannot tune for it",
        options.arch);
  // Candidates are legal on all the architectures, but built for this one
  // alone.
  Target local = machine;
  bool isSimulated = false;
  if (machine.gpu) {
    KERF_TRY(LocalGpu device, LocalGpu::find());
    KERF_CHECK(cuda::Nvrtc::get().takeError());
    if (device.capability < machine.gpu->architectures.front())
      return makeError("{} is sm_{}, so it cannot tune for {}", device.name,
                       device.capability, machine.gpu->names().front());
    local.gpu->architectures = {Gpu::architectureFor(device.capability)};
    isSimulated = device.isSimulated();
  }

  assert(stage <= Stage::Fused && "planning has changed the kernels");
  KERF_CHECK(advanceTo(Stage::Fused));
  KERF_TRY(PendingFile scrap, PendingFile::temporary("db"));
  KERF_TRY(
      Database database,
      Database::openToWrite(isSimulated ? scrap.path() : options.database));
  TuningSetup setup{
      .budgetSeconds = seconds,
      .hasColdWeights =
          WeightLayout(modelIn(*module)).bytes > cachedWeightBytes,
      .build =
          [&](ModuleOp candidate) { return buildCandidate(candidate, local); },
      .onProgress = std::move(onProgress)};
  Runner runner(runnerProgram.str(), machine);
  KERF_TRY(TuningReport report,
           tuneKernels(problems(), setup, runner, database));
  report.isSimulated = isSimulated;
  return report;
}

} // namespace kerf
