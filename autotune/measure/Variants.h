// Races versions of a model that differ in their graphs, and so in their
// kernels.

#pragma once

#include "autotune/measure/ModelTimer.h"
#include "ir/Decisions.h"
#include "passes/precision/Mix.h"
#include "support/Files.h"

#include <deque>

namespace kerf {

/// The answers and the mix to build a model with, in place of the database's.
struct Variant {
  Answers answers;
  std::optional<Mix> mix;
  bool operator==(const Variant &) const = default;
};

struct BuiltVariant {
  OwningOpRef<ModuleOp> planned;
  PendingFile library;
  /// Those that were asked on the way, by their keys.
  std::map<std::string, Question> questions;
  /// The `relativeError` of its outputs that rounding explains.
  double tolerance = 0;
};

/// For the typical size of that number.
using BuildVariant = std::function<Expected<std::shared_ptr<BuiltVariant>>(
    const Variant &, size_t size)>;

class VariantRace {
public:
  VariantRace(BuildVariant build, size_t sizeCount, const Runner &runner);

  struct TimedKernel {
    KernelOp kernel; // It lasts until another variant takes the slot.
    double seconds;
  };
  /// Times are means over the typical sizes, each scaled to that of the first.
  struct Side {
    double seconds = 0;
    std::vector<TimedKernel> kernels; // Empty if whole runs were timed.
  };
  struct Outcome {
    Side incumbent, challenger;
    /// Whether their outputs are the same, but for rounding.
    bool agrees = true;

    double ratio() const { return challenger.seconds / incumbent.seconds; }
  };

  Expected<Outcome> race(const Variant &incumbent, const Variant &challenger,
                         ModelTimer::Detail detail);
  Expected<std::map<std::string, Question>> questionsOf(const Variant &variant);
  /// How long the last race took, or half of the previous value if that is
  /// more: a race with nothing to build is shorter than the next will be.
  double raceSeconds = 0;

private:
  struct AtSize {
    explicit AtSize(const Runner &runner) : timer(runner) {}

    ModelTimer timer;
    std::array<Variant, RunnerSlots> variants;
    std::array<std::shared_ptr<BuiltVariant>, RunnerSlots> built;
  };

  /// Returns its slot, which is not the one to `keep` unless it is there.
  Expected<unsigned> load(size_t size, const Variant &variant,
                          std::optional<unsigned> keep);

  BuildVariant build;
  std::deque<AtSize> sizes;
};

} // namespace kerf
