#include "driver/Compilation.h"

#include "codegen/library/Description.h"
#include "codegen/library/Link.h"
#include "driver/TensorFiles.h"
#include "runtime/kerf.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

namespace kerf {

/// About how much of a compilation's time is over when the passes are.
static constexpr double passesShare = 0.15;

//===- Opening ------------------------------------------------------------===//

static Expected<ImportOptions> importOptionsFor(const CompileOptions &options,
                                                MLIRContext *context) {
  ImportOptions import{
      .dimensions = options.dimensions, .from = options.from, .to = options.to};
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

Compilation::Compilation(std::unique_ptr<ModelSource> file,
                         CompileOptions options, Targets targets)
    : file(std::move(file)), options(std::move(options)),
      mlir(MLIRContext::Threading::DISABLED),
      draft{this->options, std::move(targets)} {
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
  KERF_TRY(Targets targets, chooseTargets(options));
  KERF_TRY(std::unique_ptr<ModelSource> file, ModelSource::open(path));
  std::unique_ptr<Compilation> self(
      new Compilation(std::move(file), std::move(options), targets));
  self->opened = opened;
  KERF_TRY(ImportOptions import, importOptionsFor(self->options, &self->mlir));
  KERF_TRY(self->translated, self->file->import(import, &self->mlir));
  addHopperTarget(self->draft.targets, self->options, *self->translated);
  self->draft.modules.emplace_back(self->translated->clone());
  KERF_CHECK(within(path, self->advanceThrough("imported")));
  self->imported = self->draft.modules.front()->clone();
  FunctionType type = self->source().getFunctionType();
  for (Type tensor :
       llvm::concat<const Type>(type.getInputs(), type.getResults()))
    if (cast<TensorType>(tensor).getRank() > KERF_MAX_RANK)
      return makeError(
          "{}: an input or output is {}, but may have at most {} axes", path,
          toString(cast<TensorType>(tensor)), KERF_MAX_RANK);
  if (!self->options.samples.empty()) {
    KERF_TRY(self->draft.samples,
             Samples::read(self->options.samples, self->source(),
                           self->options.maxError.has_value()));
  }
  return self;
}

Draft Compilation::freshDraft(Targets targets) const {
  Draft fresh{options, std::move(targets), {}, draft.samples, draft.device};
  fresh.modules.emplace_back(imported.get().clone());
  return fresh;
}

//===- Results ------------------------------------------------------------===//

func::FuncOp Compilation::source() const { return modelIn(*imported); }

Error Compilation::advanceThrough(StringRef name) {
  for (; finishedStages < stagesThrough(name); ++finishedStages) {
    KERF_CHECK(options.progress(passesShare * double(finishedStages) /
                                double(pipeline().size())));
    KERF_CHECK(pipeline()[finishedStages].run(draft));
  }
  return Error::success();
}

size_t Compilation::localTarget() const {
  if (draft.targets.front().gpu) {
    std::optional<Device> device =
        draft.targets.size() > 1 ? llvm::expectedToOptional(Device::localGpu())
                                 : std::nullopt;
    return device ? gpuTargetFor(device->capability, draft.targets) : 0;
  }
  auto found = llvm::find_if(draft.targets, std::mem_fn(&Target::runsHere));
  return found == draft.targets.end() ? 0 : found - draft.targets.begin();
}

Expected<SmallVector<Program, 1>> Compilation::programs() {
  KERF_CHECK(advanceThrough("kernels"));
  SmallVector<Program, 1> programs;
  for (auto [number, target] : llvm::enumerate(draft.targets)) {
    Program &program = programs.emplace_back(target);
    for (size_t size = 0; size < draft.sizeCount(); ++size)
      program.versions.push_back(draft.modelFor(number, size));
  }
  return programs;
}

Expected<func::FuncOp> Compilation::planned() {
  KERF_TRY(auto all, programs());
  return all[localTarget()].model();
}

std::string Compilation::symbolName() const {
  std::string name = options.name.empty() ? file->name() : options.name;
  std::ranges::replace_if(name, [](char c) { return !llvm::isAlnum(c); }, '_');
  return name;
}

Error Compilation::writeLibrary(PendingFile &library, StringRef fileName) {
  KERF_TRY(auto all, programs());
  LinkOptions link{symbolName(), fileName.ends_with(".a"),
                   options.progress.part(passesShare, 1), fileName.str()};
  return within(file->path(), kerf::writeLibrary(all, link, library));
}

Expected<std::unique_ptr<Library>> Compilation::load(int64_t threads) {
  KERF_TRY(PendingFile library, PendingFile::temporary("so"));
  KERF_CHECK(writeLibrary(library));
  return Library::open(library.path(), threads);
}

Error Compilation::checkOutput(StringRef path) const {
  std::vector<std::pair<std::string, StringRef>> inputs{
      {file->path().str(), "the model"},
      {options.database, "the tuning database"}};
  for (const std::string &data : dataFiles()) {
    SmallString<128> full(llvm::sys::path::parent_path(file->path()));
    llvm::sys::path::append(full, data);
    inputs.emplace_back(full.str(), "the model's weights");
  }
  for (const std::string &constant : llvm::make_second_range(options.constants))
    inputs.emplace_back(constant, "a constant's file");
  for (const auto &[input, role] : inputs)
    if (llvm::sys::fs::equivalent(path, input))
      return makeError("{}: the output would replace {}", path, role);
  return Error::success();
}

Error Compilation::writeLibraryAndHeader(StringRef path) {
  SmallString<128> headerPath(path);
  llvm::sys::path::replace_extension(headerPath, "h");
  if (headerPath == path)
    return makeError("{}: the library would replace its own header", path);
  KERF_CHECK(checkOutput(path));
  KERF_CHECK(checkOutput(headerPath));
  KERF_TRY(PendingFile library, PendingFile::create(path));
  KERF_TRY(PendingFile header, PendingFile::create(headerPath));
  KERF_CHECK(writeLibrary(library, llvm::sys::path::filename(path)));
  KERF_CHECK(header.write(headerFor(source(), symbolName())));
  KERF_CHECK(library.commit());
  return header.commit();
}

} // namespace kerf
