// What the commands share.

#include "tools/kerf/Commands.h"

#include "driver/TensorFiles.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

#include <csignal>

namespace kerf {

static volatile std::sig_atomic_t hasSeenInterrupt = 0;

Foreground::Foreground()
    : formerHandler(std::signal(SIGINT, [](int) {
        hasSeenInterrupt = 1;
        std::signal(SIGINT, SIG_DFL);
      })) {}

Foreground::~Foreground() { std::signal(SIGINT, formerHandler); }

bool Foreground::isInterrupted() const { return hasSeenInterrupt; }

CompileOptions Foreground::watching(CompileOptions options) {
  options.progress.listener = [this](double done) -> Error {
    bar.showCompiling(done);
    return isInterrupted() ? makeError("interrupted") : Error::success();
  };
  return options;
}

/// A library's dimensions can still be given sizes, but nothing else can
/// change.
static Expected<DimensionSizes> sizesForLibrary(const Invocation &invocation) {
  const CompileOptions &options = invocation.compile;
  const CompileOptions defaults;
  if (!options.constants.empty() || !options.from.empty() ||
      !options.to.empty() || !options.inputLayouts.empty() ||
      !options.disabledPasses.empty() || !options.device.empty() ||
      !options.state.empty() || !options.weights.empty() ||
      !options.samples.empty() || options.maxError ||
      options.arch != defaults.arch ||
      options.precision != defaults.precision ||
      options.target != defaults.target)
    return makeError(
        "{}: this is a compiled library, but options were given that "
        "apply to compiling a model",
        invocation.file);
  DimensionSizes sizes;
  for (const auto &[name, range] : options.dimensions)
    sizes[name] = range.typical;
  return sizes;
}

Expected<Workload> Workload::open(const Invocation &invocation,
                                  MissingInputs missing) {
  Workload work;
  Foreground foreground;
  DimensionSizes sizes;
  if (isLibraryFile(invocation.file)) {
    KERF_TRY(sizes, sizesForLibrary(invocation));
    work.ownContext =
        std::make_unique<MLIRContext>(MLIRContext::Threading::DISABLED);
    work.ownContext->loadDialect<KerfDialect>();
  } else {
    KERF_TRY(work.compilation,
             Compilation::open(invocation.file,
                               foreground.watching(invocation.compile)));
  }
  MLIRContext *context =
      work.compilation ? work.compilation->context() : work.ownContext.get();
  std::map<std::string, Literal> given;
  for (const auto &[name, path] : invocation.inputs) {
    KERF_TRY(given[name], readTensor(path, context));
  }

  int64_t threads = invocation.compile.threads;
  KERF_TRY(work.library, work.compilation
                             ? work.compilation->load(threads)
                             : Library::open(invocation.file, threads));
  if (missing == MissingInputs::Refuse)
    KERF_CHECK(within(invocation.file,
                      work.library->checkInputNames(
                          llvm::to_vector(llvm::make_first_range(given)))));
  KERF_CHECK(within(invocation.file,
                    prepareSampleCall(*work.library, given, sizes, context)
                        .moveInto(work.call)));
  return work;
}

/// An output's name may hold anything, but its file must stay in the folder.
static std::string fileNameFor(StringRef output, std::set<std::string> &taken) {
  constexpr size_t maxLength = 200;
  std::string stem = output.take_front(maxLength).str(), name;
  std::ranges::replace_if(
      stem,
      [](char c) {
        return c == '/' || (llvm::isASCII(c) && !llvm::isPrint(c));
      },
      '_');
  for (int copy = 1; name.empty() || !taken.insert(name).second; ++copy)
    name = copy == 1 ? stem + ".npy" : formatText("{}.{}.npy", stem, copy);
  return name;
}

Error Workload::writeOutputs(StringRef folder) const {
  if (std::error_code code = llvm::sys::fs::create_directories(folder))
    return makeError("{}: cannot create the folder: {}", folder,
                     code.message());
  std::set<std::string> taken;
  std::vector<PendingFile> files;
  for (auto [info, tensor] : llvm::zip(library->outputs(), call.outputs)) {
    KERF_TRY(PendingFile file,
             PendingFile::create(
                 formatText("{}/{}", folder, fileNameFor(info.name, taken))));
    KERF_CHECK(file.write([&](llvm::raw_ostream &out) -> Error {
      printNpy(tensor, out);
      return Error::success();
    }));
    files.push_back(std::move(file));
  }
  for (PendingFile &file : files)
    KERF_CHECK(file.commit());
  return Error::success();
}

std::string typeText(const llvm::json::Object &tensor) {
  SmallVector<std::string> extents;
  if (const llvm::json::Array *shape = tensor.getArray("shape"))
    for (const llvm::json::Value &extent : *shape)
      extents.push_back(
          extent.getAsString().value_or(formatText("{}", extent)).str());
  return formatText("{}[{}]", tensor.getString("dtype").value_or("?"),
                    llvm::join(extents, ", "));
}

std::string indentedJson(const llvm::json::Value &value) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  llvm::json::OStream(stream, /*IndentSize=*/2).value(value);
  return text + "\n";
}

} // namespace kerf
