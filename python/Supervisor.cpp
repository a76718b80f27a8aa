#include "python/Supervisor.h"

#include "python/Errors.h"

#include <atomic>
#include <pthread.h>

namespace nb = nanobind;

namespace kerf {

/// The threads that are in the compiler. One counts itself in while it has the
/// GIL, and out before it asks for that again, as it may never get it.
static std::atomic<int> workingThreads;

Supervisor::Supervisor() {
  ++workingThreads;
  unlocked.emplace();
}

Supervisor::~Supervisor() {
  --workingThreads;
  workingThreads.notify_all();
}

Error Supervisor::poll(function_ref<void()> callback) {
  // Unlike sleeping for ever, an error removes the unfinished files.
  if (!Py_IsInitialized())
    return makeError("Python is exiting");
  --workingThreads;
  workingThreads.notify_all();
  return unlocked->relocked([&]() -> Error {
    llvm::scope_exit resume([] { ++workingThreads; });
    try {
      if (PyErr_CheckSignals() != 0)
        throw nb::python_error();
      if (callback)
        callback();
      return Error::success();
    } catch (nb::python_error &error) {
      raised.emplace(std::move(error));
      return makeError("interrupted");
    }
  });
}

void Supervisor::conclude(Error outcome) {
  if (!raised)
    return check(std::move(outcome));
  llvm::consumeError(std::move(outcome));
  throw nb::python_error(std::move(*raised));
}

void Supervisor::waitAtExit() {
  // A forked child has none of those threads.
  pthread_atfork(nullptr, nullptr, [] { workingThreads = 0; });
  Py_AtExit([] {
    while (int count = workingThreads)
      workingThreads.wait(count);
  });
}

} // namespace kerf
