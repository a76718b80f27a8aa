// Runs the compiler without the GIL, and keeps it in touch with Python.

#pragma once

#include "python/Unlocked.h"
#include "support/Support.h"

#include <optional>

namespace kerf {

/// Lets go of the GIL for as long as it lives, which must be as long as the
/// compiler works. Python can stop that work by Ctrl-C, by raising, or by
/// exiting.
class Supervisor {
public:
  Supervisor();
  ~Supervisor();

  /// An error if the work should stop. `callback` is called with the GIL, and
  /// may throw a `python_error`.
  Error poll(function_ref<void()> callback = nullptr);
  /// Passes on the outcome of the work.
  void conclude(Error outcome);

  /// Makes the process wait, as it exits, for each daemon thread's work to
  /// stop. LLVM's globals would otherwise be destroyed while in use.
  static void waitAtExit();

private:
  std::optional<nanobind::python_error> raised;
  std::optional<Unlocked> unlocked;
};

} // namespace kerf
