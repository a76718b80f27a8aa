// Times kernels where it counts: within the model.

#pragma once

#include "autotune/measure/Runner.h"
#include "codegen/schedule/Generator.h"

namespace kerf {

/// Takes a scheduled model through the remaining passes, and returns the
/// library's bytes.
using Build = std::function<Expected<std::string>(ModuleOp)>;

/// Seconds on a steady clock.
double clockSeconds();

class WholeModel {
public:
  /// One for each of `kernelsOf` the model.
  using Schedules = std::vector<Schedule>;
  using Seconds = std::vector<double>;

  /// `problems` has one for each of `kernelsOf` the model.
  WholeModel(func::FuncOp model, ArrayRef<Problem> problems, Build build,
             const Runner &runner)
      : model(model), problems(problems), build(std::move(build)),
        runner(runner) {}

  /// Whether `Seconds` has a time for each kernel, or just one for a run.
  enum class Detail : uint8_t { Kernels, Run };

  /// Times one or two versions in alternation, for up to `rounds` rounds, or
  /// for fewer if the clock reaches `deadline`.
  Expected<std::vector<Seconds>> time(ArrayRef<Schedules> versions,
                                      Detail detail, int64_t rounds,
                                      double deadline);

  /// What `time` would take. Until it has been called, this is a rough guess.
  double costOf(ArrayRef<Schedules> versions, int64_t rounds) const;

private:
  Error load(unsigned slot, const Schedules &schedules);
  Error setInputs();

  func::FuncOp model;
  ArrayRef<Problem> problems;
  Build build;
  Runner runner;
  Schedules loaded[RunnerSlots];
  /// For each kernel of a slot's library, the one of the model whose time it
  /// is. One that prepares a weight counts towards its reader.
  SmallVector<size_t> owners[RunnerSlots];
  double loadSeconds = 0, runSeconds = 0;
};

} // namespace kerf
