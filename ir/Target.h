// The machine that code is generated for.

#pragma once

#include "ir/Support.h"

namespace kerf {

struct Target {
  std::string triple;
  /// LLVM's name for the CPU, and the features that code may use, such as
  /// "avx2". The library checks for them when it is opened.
  std::string cpu;
  SmallVector<std::string> features;

  int64_t vectorBytes = 16;
  int64_t vectorRegisters = 16;
  /// What one core can count on, in bytes.
  int64_t l1Bytes = 32 << 10, l2Bytes = 512 << 10;
  /// The number of threads that schedules are chosen for.
  int64_t threads = 1;

  /// `arch` is "native", "aarch64" or an LLVM CPU name, such as "x86-64-v3".
  static Expected<Target> forArch(StringRef arch);

  bool isX86() const { return StringRef(triple).starts_with("x86_64"); }
  bool has(StringRef feature) const;
  /// Whether this machine can run the code.
  bool runsHere() const;
  /// The number of f32 elements in a vector register.
  int64_t lanes() const { return vectorBytes / 4; }
};

} // namespace kerf
