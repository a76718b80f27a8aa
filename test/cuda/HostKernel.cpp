#include "test/cuda/HostKernel.h"

#include <dlfcn.h>
#include <filesystem>
#include <fstream>
#include <semaphore>
#include <spawn.h>
#include <sstream>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

namespace kerf::sim {
namespace {

namespace fs = std::filesystem;

fs::path cacheFolder() {
  const char *cache = std::getenv("XDG_CACHE_HOME"),
             *home = std::getenv("HOME");
  fs::path base = cache && *cache ? fs::path(cache)
                  : home          ? fs::path(home) / ".cache"
                                  : fs::temp_directory_path();
  return base / "kerf/cuda-sim";
}

/// Of all that the code depends on.
std::string fingerprint(const std::string &text) {
  std::ostringstream all;
  for (const char *header :
       {"test/cuda/Twin.h", "test/cuda/HopperTwin.h", "test/cuda/Machine.h",
        "codegen/cuda/Portable.cuh"})
    all << std::ifstream(fs::path(KERF_SOURCE_DIR) / header).rdbuf();
  return std::to_string(std::hash<std::string>()(all.str() + text));
}

void compile(const fs::path &source, const fs::path &library) {
  static std::counting_semaphore<> cpus(std::thread::hardware_concurrency());
  Dl_info simulator;
  dladdr(reinterpret_cast<void *>(compile), &simulator);
  // Unused indices may overflow. Kernels say where they fuse a multiply and an
  // add.
  const char *arguments[] = {KERF_CLANGXX,
                             "-std=c++20",
                             "-O1",
                             "-march=native",
                             "-fwrapv",
                             "-ffp-contract=off",
                             "-fno-math-errno",
                             "-w",
                             "-shared",
                             "-fPIC",
                             "-fuse-ld=lld",
                             "-I",
                             KERF_SOURCE_DIR,
                             "-include",
                             "test/cuda/Twin.h",
                             source.c_str(),
                             simulator.dli_fname,
                             "-o",
                             library.c_str(),
                             nullptr};
  pid_t process = 0;
  int status = -1;
  cpus.acquire();
  if (posix_spawn(&process, arguments[0], nullptr, nullptr,
                  const_cast<char **>(arguments), environ) == 0)
    while (waitpid(process, &status, 0) < 0 && errno == EINTR)
      ;
  cpus.release();
  if (status != 0)
    throw std::runtime_error("cannot compile " + source.string());
}

Code load(const std::string &text) {
  fs::path folder = cacheFolder(),
           library = folder / (fingerprint(text) + ".so");
  if (!fs::exists(library)) {
    // Other processes may be making the same one.
    fs::path draft =
        library.string() + "." + std::to_string(syscall(SYS_gettid));
    fs::path source = draft.string() + ".cpp";
    fs::create_directories(folder);
    std::ofstream(source) << text;
    compile(source, draft);
    fs::remove(source);
    fs::rename(draft, library);
  }
  void *handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle)
    throw std::runtime_error(dlerror());
  auto number = [&](const char *name) {
    return *static_cast<int *>(dlsym(handle, name));
  };
  return {.entry = reinterpret_cast<void (*)(const char *)>(
              dlsym(handle, "kerfEntry")),
          .parameterBytes =
              std::vector<int>(number("kerfParameterCount"), sizeof(u64)),
          .maxThreads = number("kerfMaxThreads"),
          .usesEngines = text.find("initBarrier") != std::string::npos};
}

} // namespace

std::shared_future<Code> compileForHost(const std::string &source,
                                        const std::string &name) {
  return std::async(std::launch::async, load,
                    source + "KERF_ENTRY(" + name + ")\n");
}

} // namespace kerf::sim
