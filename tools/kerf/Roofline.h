// What this machine can do at best, measured, for kernels to be held against.

#pragma once

#include "support/Support.h"

#include "llvm/Support/JSON.h"

namespace kerf {

struct Roofline {
  /// Takes a few tenths of a second. `description` is a CPU library's.
  static Roofline measure(const llvm::json::Value &description,
                          int64_t threads);

  /// The least that a described kernel could take.
  double secondsFor(const llvm::json::Object &kernel) const;

  double flopsPerSecond; // In f32.
  /// Of reading as much as the model's weights, and as much as its arena, over
  /// and over. So each is the rate of whichever cache would hold them.
  double weightBytesPerSecond, arenaBytesPerSecond;
};

} // namespace kerf
