// Times kernels where it counts: within the model.

#pragma once

#include "autotune/measure/ModelTimer.h"
#include "codegen/schedule/Generator.h"

namespace kerf {

/// Takes a scheduled model through the remaining passes, and returns the
/// library's bytes.
using Build = std::function<Expected<std::string>(ModuleOp)>;

class WholeModel {
public:
  /// One for each of `kernelsOf` the model.
  using Schedules = std::vector<Schedule>;
  using Seconds = ModelTimer::Seconds;
  using Detail = ModelTimer::Detail;

  /// `problems` has one for each of `kernelsOf` the model.
  WholeModel(func::FuncOp model, ArrayRef<Problem> problems, Build build,
             const Runner &runner)
      : model(model), problems(problems), build(std::move(build)),
        timer(runner) {}

  /// Times one or two versions in alternation, for up to `rounds` rounds, or
  /// for fewer if the clock reaches `deadline`.
  Expected<std::vector<Seconds>> time(ArrayRef<Schedules> versions,
                                      Detail detail, int64_t rounds,
                                      double deadline);

  /// What `time` would take. Until it has been called, this is a rough guess.
  double costOf(ArrayRef<Schedules> versions, int64_t rounds) const;

private:
  /// Returns its slot, which is not the one to `keep` unless it is there.
  Expected<unsigned> load(const Schedules &schedules,
                          std::optional<unsigned> keep);

  func::FuncOp model;
  ArrayRef<Problem> problems;
  Build build;
  ModelTimer timer;
  Schedules loaded[RunnerSlots];
  /// For each kernel of a slot's library, the one of the model whose time it
  /// is. One that prepares a weight counts towards its reader.
  SmallVector<size_t> owners[RunnerSlots];
  double loadSeconds = 0;
};

} // namespace kerf
