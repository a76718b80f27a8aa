#include "target/Target.h"

#include "runtime/Cpu.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/TargetParser/AArch64TargetParser.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/Triple.h"
#include "llvm/TargetParser/X86TargetParser.h"

#include <unistd.h>

namespace kerf {

static constexpr StringLiteral usefulX86Features[] = {
#define KERF_X86_FEATURE(name, ...) name,
#include "runtime/X86Features.def"
};

static Target x86Target(StringRef cpu, function_ref<bool(StringRef)> has) {
  Target target{.triple = "x86_64-unknown-linux-gnu", .cpu = cpu.str()};
  for (StringRef feature : usefulX86Features)
    if (has(feature))
      target.features.push_back(feature.str());
  if (target.has("avx512vl")) {
    target.vectorBytes = 64;
    target.vectorRegisters = 32;
    target.l2Bytes = 1 << 20;
  } else if (target.has("avx")) {
    target.vectorBytes = 32;
  }
  return target;
}

static constexpr StringLiteral usefulArmFeatures[] = {
#define KERF_ARM_FEATURE(name, ...) name,
#include "runtime/ArmFeatures.def"
};

static Target armTarget(StringRef cpu, function_ref<bool(StringRef)> has) {
  Target target{.triple = "aarch64-unknown-linux-gnu",
                .cpu = cpu.str(),
                .features = {"neon"},
                .vectorRegisters = 32};
  for (StringRef feature : usefulArmFeatures)
    if (has(feature))
      target.features.push_back(feature.str());
  return target;
}

static bool hasNone(StringRef) { return false; }

static Target hostTarget() {
  StringRef cpu = llvm::sys::getHostCPUName();
  llvm::StringMap<bool> features = llvm::sys::getHostCPUFeatures();
  Target target =
      llvm::Triple(llvm::sys::getProcessTriple()).isAArch64()
          ? armTarget(cpu,
                      [](StringRef f) { return kerfCpuHas(f.str().c_str()); })
          : x86Target(cpu, [&](StringRef f) { return features.lookup(f); });
  if (long bytes = sysconf(_SC_LEVEL1_DCACHE_SIZE); bytes > 0)
    target.l1Bytes = bytes;
  if (long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0)
    target.l2Bytes = bytes;
  return target;
}

Expected<Target> Target::forArch(StringRef arch) {
  if (arch == "native")
    return hostTarget();
  if (llvm::X86::parseArchX86(arch, /*Only64Bit=*/true) != llvm::X86::CK_None) {
    SmallVector<StringRef> named;
    llvm::X86::getFeaturesForCPU(arch, named);
    llvm::StringMap<bool> features;
    for (StringRef feature : named) {
      features[feature] = true;
      llvm::X86::updateImpliedFeatures(feature, /*Enabled=*/true, features);
    }
    return x86Target(arch, [&](StringRef f) { return features.lookup(f); });
  }
  if (arch == "aarch64")
    return armTarget("generic", hasNone);
  if (std::optional<llvm::AArch64::CpuInfo> cpu =
          llvm::AArch64::parseCpu(arch)) {
    std::vector<StringRef> named;
    llvm::AArch64::getExtensionFeatures(cpu->getImpliedExtensions(), named);
    return armTarget(arch, [&](StringRef feature) {
      return llvm::is_contained(named, "+" + feature.str());
    });
  }
  return makeError("unknown architecture '{}'; wanted native, x86-64-v3, "
                   "x86-64-v4, portable, aarch64 or an LLVM CPU name",
                   arch);
}

Expected<std::vector<Target>> Target::forArchs(StringRef list) {
  std::vector<Target> targets;
  for (StringRef name : llvm::split(list, ',')) {
    if (name == "portable") {
      llvm::append_range(targets, llvm::cantFail(forArchs(
                                      "x86-64,x86-64-v2,x86-64-v3,x86-64-v4")));
      continue;
    }
    KERF_TRY(targets.emplace_back(), forArch(name));
  }
  for (const Target &target : targets)
    if (target.triple != targets.front().triple)
      return makeError(
          "one library cannot hold code for both x86-64 and Arm, as '{}' asks",
          list);
  std::ranges::stable_sort(targets, std::greater(), [](const Target &target) {
    return std::pair(target.vectorBytes, target.features.size());
  });
  // A CPU that can run the second of two such could run the first.
  targets.erase(llvm::unique(targets,
                             [](const Target &a, const Target &b) {
                               return a.features == b.features;
                             }),
                targets.end());
  return targets;
}

std::string Target::architecture() const {
  if (gpu)
    return gpu->name();
  return cpu == "generic" ? "aarch64" : cpu;
}

Target Target::forGpu(Gpu gpu) {
  Target target = hostTarget().isX86() ? x86Target("x86-64", hasNone)
                                       : armTarget("generic", hasNone);
  target.gpu = std::move(gpu);
  return target;
}

std::string Target::str() const {
  if (gpu)
    return formatText("cuda {}{}",
                      precision == Precision::TF32 ? "tf32" : "f32",
                      gpu->hasWarpgroups ? " " + gpu->name() : "");
  return formatText("{} l1={} l2={} {}", cpu, l1Bytes, l2Bytes,
                    llvm::join(features, " "));
}

Expected<Target> Target::parse(StringRef text) {
  StringRef common = text;
  common.consume_back(" sm_90a");
  if (common == "cuda f32" || common == "cuda tf32")
    return forGpu(llvm::cantFail(Gpu::forArchitectures("all")).front());
  SmallVector<StringRef> words(llvm::split(text, ' '));
  auto has = [&](StringRef feature) {
    return llvm::is_contained(words, feature);
  };
  Target target =
      has("neon") ? armTarget(words[0], has) : x86Target(words[0], has);
  auto isCache = [](StringRef word, int64_t &bytes) {
    return llvm::to_integer(word.split('=').second, bytes, 10) &&
           bytes >= 1 << 10 && bytes <= 1 << 30;
  };
  if (words.size() < 3 || !isCache(words[1], target.l1Bytes) ||
      !isCache(words[2], target.l2Bytes) || target.str() != text)
    return makeError("'{}' does not describe a target", text);
  return target;
}

bool Target::runsHere() const {
  Target host = hostTarget();
  return host.triple == triple &&
         llvm::all_of(features,
                      [&](StringRef feature) { return host.has(feature); });
}

bool Target::has(StringRef feature) const {
  return llvm::is_contained(features, feature);
}

//===- Precision ----------------------------------------------------------===//

static constexpr StringLiteral precisionNames[] = {"f32", "tf32", "f16",
                                                   "bf16"};

Expected<Precision> precisionNamed(StringRef name) {
  const StringLiteral *found = llvm::find(precisionNames, name);
  if (found == std::end(precisionNames))
    return makeError("unknown precision '{}'; wanted f32, tf32, f16 or bf16",
                     name);
  return Precision(found - precisionNames);
}

StringRef precisionName(Precision precision) {
  return precisionNames[int(precision)];
}

//===- GPUs ---------------------------------------------------------------===//

/// The cards are the A100, A10, L4, H100, B200 and RTX 5080.
static constexpr Gpu gpuArchitectures[] = {
    {80, 163 << 10, 108}, {86, 99 << 10, 72},         {89, 99 << 10, 58},
    {90, 227 << 10, 132}, {90, 227 << 10, 132, true}, {100, 227 << 10, 148},
    {120, 99 << 10, 84}};

std::string Gpu::name() const {
  return formatText("sm_{}{}", architecture, hasWarpgroups ? "a" : "");
}

Expected<std::vector<Gpu>> Gpu::forArchitectures(StringRef list) {
  SmallVector<StringRef> unknown(llvm::split(list, ','));
  SmallVector<std::string> known;
  std::vector<Gpu> gpus;
  for (const Gpu &gpu : gpuArchitectures) {
    StringRef name = known.emplace_back(gpu.name());
    if (list == "all" ? !gpu.hasWarpgroups : llvm::is_contained(unknown, name))
      gpus.push_back(gpu);
    llvm::erase(unknown, name);
  }
  if (list != "all" && !unknown.empty())
    return makeError(
        "unknown CUDA architecture '{}'; wanted native, all, or some of {}",
        unknown.front(), joinText(known, ","));
  // The oldest serves each later device that has no code of its own.
  if (gpus.size() > 1 && !gpus.front().hasWarpgroups)
    gpus.front().sharedBytes = portableSharedBytes;
  return gpus;
}

int64_t Gpu::architectureFor(int64_t capability) {
  for (const Gpu &known : llvm::reverse(gpuArchitectures))
    if (known.architecture <= capability)
      return known.architecture;
  return 0;
}

} // namespace kerf
