// The stages between an imported model and the code generator.

#pragma once

#include "autotune/measure/Variants.h"
#include "driver/Options.h"
#include "driver/Samples.h"

namespace kerf {

/// A model on its way through the stages.
struct Draft {
  const CompileOptions &options;
  Targets targets;
  /// One at first. From `specialize` on, for each target, one for each typical
  /// size.
  std::vector<OwningOpRef<ModuleOp>> modules;

  /// Null if there are none.
  std::shared_ptr<Samples> samples;
  /// Whose records apply. It is found when it is first needed.
  std::optional<std::string> device;
  /// These two are the tuner's. `asked` may be null.
  Variant variant;
  std::map<std::string, Question> *asked = nullptr;

  size_t sizeCount() const { return modules.size() / targets.size(); }
  func::FuncOp modelFor(size_t target, size_t size) const {
    return modelIn(*modules[target * sizeCount() + size]);
  }
};

struct Stage {
  /// What `--emit` calls the IR after it.
  StringRef name;
  std::function<Error(Draft &)> run;
  /// The names for `--disable-pass` that it heeds.
  SmallVector<StringRef, 2> switches;
};

/// All stages, in order.
ArrayRef<Stage> pipeline();
/// How many of them there are up to and with the first of that `name`; 0 if
/// none has it.
size_t stagesThrough(StringRef name);
/// Runs those after the first `begin`, up to and with the one called `last`.
Error runStages(Draft &draft, size_t begin, StringRef last);
/// The switches of all stages, each once.
SmallVector<StringRef> optionalPasses();

} // namespace kerf
