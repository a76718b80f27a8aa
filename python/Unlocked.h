// Lets go of the GIL, in a way that survives the end of the process.
//
// While Python exits, it ends any other thread that asks for the GIL with
// pthread_exit. That unwinds the stack, and aborts at the first function that
// may not throw. So such a thread is put to sleep instead, as Python itself
// does from 3.14 on.

#pragma once

#include "llvm/ADT/ScopeExit.h"

#include <nanobind/nanobind.h>

#include <unistd.h>

namespace kerf {

/// `call` is to Python's C API, and may ask for the GIL. It must not throw.
template <typename Call> void callOrSleepForever(Call call) {
  llvm::scope_exit sleepForever([] {
    for (;;)
      pause();
  });
  call();
  sleepForever.release();
}

/// Stands in for nanobind's gil_scoped_release.
class Unlocked {
public:
  Unlocked() : thread(PyEval_SaveThread()) {}
  Unlocked(const Unlocked &) = delete;
  ~Unlocked() { lock(); }

  /// Holds the GIL again during `body`. For the thread that let go of it.
  template <typename Body> auto relocked(Body body) const {
    lock();
    llvm::scope_exit unlock([] { PyEval_SaveThread(); });
    return body();
  }

private:
  void lock() const {
    callOrSleepForever([&] { PyEval_RestoreThread(thread); });
  }

  PyThreadState *thread;
};

} // namespace kerf
