// Times two libraries of one model in alternation, on made-up inputs.

#pragma once

#include "autotune/measure/Runner.h"
#include "ir/Dialect.h"

namespace kerf {

/// Seconds on a steady clock.
double clockSeconds();

class ModelTimer {
public:
  /// It has a connection of its own.
  explicit ModelTimer(const Runner &runner) : runner(runner) {}

  /// `model` is what `library` was written from. Slot 0 must be loaded first.
  Error load(unsigned slot, StringRef library, func::FuncOp model);
  /// False for all slots once the connection has lapsed.
  bool isLoaded(unsigned slot) const {
    return runner.isConnected() && slots[slot].isLoaded;
  }
  /// The elements of all outputs whose size is known, one after another.
  StringRef outputsOf(unsigned slot) const { return slots[slot].outputs; }

  /// Whether `Seconds` has a time for each kernel, or just one for a run.
  enum class Detail : uint8_t { Kernels, Run };
  using Seconds = std::vector<double>;

  /// The times of each slot; none for a slot that is empty. It makes up to
  /// `rounds` rounds, or fewer if the clock reaches `deadline`.
  Expected<std::array<Seconds, RunnerSlots>> time(Detail detail, int64_t rounds,
                                                  double deadline);
  /// Of one slot's turn in a round; 0 until there has been one.
  double turnSeconds = 0;

private:
  struct Slot {
    bool isLoaded = false;
    size_t kernels = 0;
    std::string outputs;
    std::string library; // Empty unless it is quick to load again.
  };
  Expected<std::string> setInputs(func::FuncOp model);
  Expected<std::array<Seconds, RunnerSlots>>
  timeAsLoaded(Detail detail, int64_t rounds, double deadline);

  Runner runner;
  std::array<Slot, RunnerSlots> slots;
};

} // namespace kerf
