// NVIDIA's compiler for CUDA C++. It is loaded when it is first needed, so that
// Kerf builds, and works for CPUs, without it.

#pragma once

#include "target/Target.h"

namespace kerf::cuda {

class Nvrtc {
public:
  /// The error says where it was looked for, and how to get it.
  static Expected<const Nvrtc *> get();

  struct Result {
    std::string cubin, ptx;
    int64_t registers = 0, spillBytes = 0;
    /// Whether the assembler has each of a warpgroup's products wait for the
    /// last.
    bool isSerialized = false;
  };
  /// Any number of threads may compile at once.
  Expected<Result> compile(const std::string &source, const Gpu &gpu) const;

private:
  using Program = void *;
  /// A result that is fetched by its size, and then by its contents.
  struct Output {
    int (*size)(Program, size_t *);
    int (*contents)(Program, char *);
  };

  static Expected<Nvrtc> load();
  /// The first of the files that is a whole NVRTC, and new enough.
  static std::optional<Nvrtc> loadFirst(ArrayRef<std::string> candidates);
  static std::string fetch(Program program, const Output &output);

  int (*createProgram)(Program *, const char *source, const char *name, int,
                       const char *const *, const char *const *);
  int (*compileProgram)(Program, int count, const char *const *options);
  int (*destroyProgram)(Program *);
  const char *(*errorText)(int);
  Output log, ptx, cubin;
  int version; // 1209 is 12.9.
};

} // namespace kerf::cuda
