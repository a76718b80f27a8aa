#include "codegen/cuda/Nvrtc.h"

#include "support/Files.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/Regex.h"

#include <cerrno>
#include <dlfcn.h>

namespace kerf::cuda {
namespace {

/// The first to know sm_100 and sm_120.
constexpr int oldestNvrtc = 1208;

/// The files to try first, in order. A bare name is left to the system's
/// search.
SmallVector<std::string> usualCandidates() {
  SmallVector<std::string> folders;
  for (const char *variable : {"CUDA_HOME", "CUDA_PATH"})
    if (const char *toolkit = std::getenv(variable); toolkit && *toolkit)
      folders.push_back(formatText("{}/lib64/", toolkit));
  folders.append({"", "/usr/local/cuda/lib64/"});
  // Where scripts/setup.sh puts NVIDIA's package.
  if (SmallString<128> cache; llvm::sys::path::cache_directory(cache))
    folders.push_back(formatText("{}/kerf/cuda/nvidia/cu13/lib/", cache));

  SmallVector<std::string> files;
  for (const std::string &folder : folders)
    files.append({folder + "libnvrtc.so.13", folder + "libnvrtc.so.12"});
  return files;
}

/// Where pip puts NVIDIA's packages, which come with PyTorch. The Python that
/// is asked is the one that this process is, or else the PATH's.
Expected<SmallVector<std::string>> pythonCandidates() {
  StringRef self = program_invocation_name;
  bool isPython = llvm::sys::path::filename(self).starts_with("python");
  SmallVector<std::string> files;
  llvm::ErrorOr<std::string> python =
      llvm::sys::findProgramByName(isPython ? self : "python3");
  if (!python)
    return files;
  KERF_TRY(PendingFile listing, PendingFile::temporary("txt"));
  std::string listingPath(listing.path());
  llvm::sys::ExecuteAndWait(
      *python, {*python, "-c", R"(import sys; print(*sys.path, sep="\n"))"},
      std::nullopt, {"", listingPath, ""});
  KERF_TRY(auto folders, mapFile(listingPath));
  // The first is empty, and stands for the current folder, which may be
  // anyone's.
  for (StringRef folder : llvm::split(folders->getBuffer(), '\n'))
    if (!folder.empty())
      files.append({folder.str() + "/nvidia/cu13/lib/libnvrtc.so.13",
                    folder.str() + "/nvidia/cuda_nvrtc/lib/libnvrtc.so.12"});
  return files;
}

/// NVRTC opens its second library by name, and does not look beside itself.
/// If this fails, its own search may still succeed, or else says what it lacks.
void preloadBuiltins(StringRef nvrtc, int version) {
  SmallString<128> file(llvm::sys::path::parent_path(nvrtc));
  llvm::sys::path::append(file, formatText("libnvrtc-builtins.so.{}.{}",
                                           version / 100, version % 100));
  dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
}

/// The number that `pattern` finds in the assembler's report.
Expected<int64_t> reported(StringRef log, StringRef pattern) {
  SmallVector<StringRef> groups;
  int64_t number = 0;
  if (!llvm::Regex(pattern).match(log, &groups) ||
      groups[1].getAsInteger(10, number))
    return makeError("NVRTC's report lacks '{}': {}", pattern, log);
  return number;
}

} // namespace

std::optional<Nvrtc> Nvrtc::loadFirst(ArrayRef<std::string> candidates) {
  for (const std::string &file : candidates) {
    void *library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (!library)
      continue;
    bool isWhole = true;
    auto find = [&]<typename Function>(Function *&function,
                                       const std::string &name) {
      function = reinterpret_cast<Function *>(dlsym(library, name.c_str()));
      isWhole &= function != nullptr;
    };
    auto findOutput = [&](Output &output, const std::string &name) {
      find(output.size, name + "Size");
      find(output.contents, name);
    };
    Nvrtc nvrtc{};
    int (*getVersion)(int *, int *) = nullptr;
    find(getVersion, "nvrtcVersion");
    find(nvrtc.createProgram, "nvrtcCreateProgram");
    find(nvrtc.compileProgram, "nvrtcCompileProgram");
    find(nvrtc.destroyProgram, "nvrtcDestroyProgram");
    find(nvrtc.errorText, "nvrtcGetErrorString");
    findOutput(nvrtc.log, "nvrtcGetProgramLog");
    findOutput(nvrtc.ptx, "nvrtcGetPTX");
    findOutput(nvrtc.cubin, "nvrtcGetCUBIN");
    if (int major = 0, minor = 0; isWhole && getVersion(&major, &minor) == 0)
      nvrtc.version = 100 * major + minor;
    if (nvrtc.version >= oldestNvrtc) {
      preloadBuiltins(file, nvrtc.version);
      return nvrtc;
    }
    dlclose(library);
  }
  return std::nullopt;
}

Expected<Nvrtc> Nvrtc::load() {
  const char *given = std::getenv("KERF_NVRTC");
  bool isGiven = given && *given;
  SmallVector<std::string> candidates =
      isGiven ? SmallVector<std::string>{given} : usualCandidates();
  std::optional<Nvrtc> nvrtc = loadFirst(candidates);
  if (!nvrtc && !isGiven) { // This comes last, as it starts a process.
    KERF_TRY(SmallVector<std::string> packaged, pythonCandidates());
    nvrtc = loadFirst(packaged);
  }
  if (nvrtc)
    return *nvrtc;
  return makeError(
      "compiling for CUDA needs NVRTC 12.8 or later, which was not found as "
      "{}{}. Install the CUDA Toolkit or NVIDIA's nvidia-cuda-nvrtc package, "
      "and if need be set KERF_NVRTC to the library's path",
      llvm::join(candidates, ", "),
      isGiven ? "" : ", or in Python's site-packages");
}

Expected<const Nvrtc *> Nvrtc::get() {
  static std::mutex mutex;
  static std::optional<Nvrtc> loaded;
  std::scoped_lock lock(mutex);
  if (!loaded) {
    KERF_TRY(loaded, load());
  }
  return &*loaded;
}

std::string Nvrtc::fetch(Program program, const Output &output) {
  size_t size = 0;
  if (output.size(program, &size) != 0)
    return "";
  std::string bytes(size, '\0');
  return output.contents(program, bytes.data()) == 0 ? bytes : "";
}

Expected<Nvrtc::Result> Nvrtc::compile(const std::string &source,
                                       const Gpu &gpu) const {
  std::string machine = "--gpu-architecture=" + gpu.name();
  // Kernels say where they fuse, so that the simulator rounds as the GPU does.
  SmallVector<const char *> options{
      machine.c_str(), "--std=c++17",        "--minimal",
      "--fmad=false",  "--disable-warnings", "--ptxas-options=--verbose"};
  if (version >= 1209) // A cached result comes without the assembler's report.
    options.push_back("--no-cache");

  Program program = nullptr;
  if (int status = createProgram(&program, source.c_str(), "kernel.cu", 0,
                                 nullptr, nullptr))
    return makeError("NVRTC failed: {}", errorText(status));
  llvm::scope_exit destroy([&] { destroyProgram(&program); });
  int status = compileProgram(program, int(options.size()), options.data());
  std::string messages = fetch(program, log).c_str();
  Result result{fetch(program, cubin), fetch(program, ptx).c_str()};
  if (status != 0 || result.cubin.empty() || result.ptx.empty())
    return makeError("NVRTC failed for {}: {}\n{}", gpu.name(),
                     errorText(status), messages);
  KERF_TRY(result.registers, reported(messages, "Used ([0-9]+) registers"));
  KERF_TRY(result.spillBytes,
           reported(messages, "([0-9]+) bytes spill stores"));
  result.isSerialized = StringRef(messages).contains("are serialized");
  return result;
}

} // namespace kerf::cuda
