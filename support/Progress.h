// Lets a long task report how far it has got, and lets its caller stop it.

#pragma once

#include "support/Support.h"

#include <functional>

namespace kerf {

struct Progress {
  /// `done` is a rough share of the time, from 0 to 1. An error ends the work.
  Error operator()(double done) const {
    return listener ? listener(from + done * (to - from)) : Error::success();
  }
  /// For a step that takes this part of the work.
  Progress part(double begin, double end) const {
    return {listener, from + begin * (to - from), from + end * (to - from)};
  }

  std::function<Error(double done)> listener;
  double from = 0, to = 1;
};

} // namespace kerf
