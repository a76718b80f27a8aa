// What a user may ask of a compilation.

#pragma once

#include "autotune/database/Database.h"
#include "support/Progress.h"

#include <set>

namespace kerf {

struct CompileOptions {
  std::string target = "cpu", arch = "native", precision = "f32";
  std::map<std::string, DimensionRange> dimensions;
  /// More typical sizes for some of those, each to have schedules of its own.
  std::map<std::string, std::vector<int64_t>> moreSizes;
  /// Input names to tensor files.
  std::map<std::string, std::string> constants;
  /// Input names to "nchw" or "nhwc".
  std::map<std::string, std::string> inputLayouts;
  /// From outputs to the inputs that they are next. A `*` matches alike in
  /// both.
  std::vector<std::pair<std::string, std::string>> state;
  /// "int8" or "int4", to quantise the weights; else empty.
  std::string weights;
  /// A folder with an `.npz` file of real inputs for each run; else empty.
  std::string samples;
  /// The relative L2 error that each output may have; none for f32's own.
  std::optional<double> maxError;
  /// The values to cut the graph at: its new inputs, and its new outputs.
  std::vector<std::string> from, to;
  /// What to schedule for; 0 is all CPUs of this machine.
  int64_t threads = 0;
  /// The tuning database; empty for none.
  std::string database = Database::defaultPath();
  /// The recorded device to compile for, in place of this machine.
  std::string device;
  std::set<std::string> disabledPasses;
  /// If set, the seed of schedules that are drawn at random.
  std::optional<uint32_t> scheduleSeed;
  /// For `kerf_open_<name>`; by default the model file's.
  std::string name;
  /// Hears how far compiling is, and may stop it.
  Progress progress;

  bool isEnabled(StringRef pass) const {
    return !disabledPasses.contains(pass.str());
  }
  /// `size` is `N`, or `MIN:TYPICAL:MAX` with one or more typical sizes.
  Error setDimension(const std::string &dimension, StringRef size);
};

/// In the order that a library has its programs.
using Targets = std::vector<Target>;

/// The machines to compile for. If `options.device` is given, it becomes the
/// device's full name.
Expected<Targets> chooseTargets(CompileOptions &options);

/// Unless the options name their architectures, a `model` that has 16-bit
/// floats gets sm_90a's code for an H100, which is up to twice as fast as
/// sm_90's.
void addHopperTarget(Targets &targets, const CompileOptions &options,
                     ModuleOp model);
/// The number of the target whose program a GPU of `capability` would choose.
size_t gpuTargetFor(int64_t capability, const Targets &targets);

} // namespace kerf
