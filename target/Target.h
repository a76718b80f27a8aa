// The machine that code is generated for.

#pragma once

#include "support/Support.h"

#include <vector>

namespace kerf {

/// The arithmetic of an f32 model's contractions.
enum class Precision : uint8_t { F32, TF32, F16, BF16 };
Expected<Precision> precisionNamed(StringRef name);
StringRef precisionName(Precision precision);

/// A kind of NVIDIA GPU.
struct Gpu {
  /// 86 is sm_86.
  int64_t architecture = 0;
  /// The most that a block can have, on any device that may run the code.
  int64_t sharedBytes = 0;
  /// Of a typical card, which default schedules are chosen for.
  int64_t multiprocessors = 0;
  /// Whether it is sm_90a: code may use Hopper's own instructions, and then
  /// runs on no later device.
  bool hasWarpgroups = false;

  static constexpr int64_t warpSize = 32, hopper = 90;
  /// What all architectures have. Default schedules keep to it, as code for one
  /// may come to run on a later one.
  static constexpr int64_t portableSharedBytes = 99 << 10;

  /// Such as "sm_90a".
  std::string name() const;
  /// Whether a kernel can start while the one before it runs.
  bool startsEarly() const { return architecture >= hopper; }
  /// Whether a device of `capability` can run the code, from a cubin or PTX.
  bool runsOn(int64_t capability) const {
    return hasWarpgroups ? architecture == capability
                         : architecture <= capability;
  }
  /// Whether it can from a cubin, which serves one major version.
  bool hasCubinFor(int64_t capability) const {
    return runsOn(capability) && architecture / 10 == capability / 10;
  }

  /// `list` is such as "sm_80,sm_90", or "all". The oldest comes first.
  static Expected<std::vector<Gpu>> forArchitectures(StringRef list);
  /// The architecture whose code suits a device; 0 if it is too old.
  static int64_t architectureFor(int64_t capability);
};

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

  /// If there is one, it runs the kernels, and the CPU only launches them.
  std::optional<Gpu> gpu;
  Precision precision = Precision::F32;

  /// For `gpu`, beside any CPU of this machine's kind.
  static Target forGpu(Gpu gpu);
  /// `arch` is "native", "aarch64" or an LLVM CPU name, such as "x86-64-v3".
  static Expected<Target> forArch(StringRef arch);
  /// `list` has some of those between commas, or "portable" for all levels of
  /// x86-64. The most capable comes first.
  static Expected<std::vector<Target>> forArchs(StringRef list);

  /// What `--arch` calls it, such as "x86-64-v3" or "sm_90".
  std::string architecture() const;

  /// What a timing depends on, but for the device and the threads. Of a GPU
  /// target, that is its precision, and whether it has warpgroups.
  std::string str() const;
  static Expected<Target> parse(StringRef text);

  bool isX86() const { return StringRef(triple).starts_with("x86_64"); }
  bool has(StringRef feature) const;
  /// Whether this machine's CPU can run the code.
  bool runsHere() const;
  /// The number of f32 elements in a vector register.
  int64_t lanes() const { return vectorBytes / 4; }
};

} // namespace kerf
