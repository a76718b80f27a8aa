// The stages between an imported model and the code generator.

#pragma once

#include "driver/Options.h"

namespace kerf {

/// A model on its way through the stages.
struct Draft {
  const CompileOptions &options;
  Targets targets;
  /// One at first. From `specialize` on, for each target, one for each typical
  /// size.
  std::vector<OwningOpRef<ModuleOp>> modules;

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
/// The switches of all stages, each once.
SmallVector<StringRef> optionalPasses();

} // namespace kerf
