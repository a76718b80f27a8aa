#include "codegen/cuda/Nvrtc.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Regex.h"

#include <dlfcn.h>

namespace kerf::cuda {
namespace {

/// The first to know sm_100 and sm_120.
constexpr int oldestNvrtc = 1208;

/// The files to try, in order. A bare name is left to the system's search.
SmallVector<std::string> nvrtcCandidates() {
  if (const char *given = std::getenv("KERF_NVRTC"); given && *given)
    return {given};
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

Expected<Nvrtc> Nvrtc::load() {
  SmallVector<std::string> candidates = nvrtcCandidates();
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
  return makeError(
      "compiling for CUDA needs NVRTC 12.8 or later, which was not found as "
      "{}. "
      "Install the CUDA Toolkit or NVIDIA's nvidia-cuda-nvrtc package, and if "
      "need be set KERF_NVRTC to the library's path",
      llvm::join(candidates, ", "));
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
                                       int64_t architecture) const {
  std::string machine = formatText("--gpu-architecture=sm_{}", architecture);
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
    return makeError("NVRTC failed for sm_{}: {}\n{}", architecture,
                     errorText(status), messages);
  KERF_TRY(result.registers, reported(messages, "Used ([0-9]+) registers"));
  KERF_TRY(result.spillBytes,
           reported(messages, "([0-9]+) bytes spill stores"));
  return result;
}

} // namespace kerf::cuda
