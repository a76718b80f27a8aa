// Bounds on what a model may ask of the compiler. Each is far above any real
// model, and keeps a small file from taking hours or gigabytes. They are listed
// in docs/compatibility.md.

#pragma once

#include "ir/Dialect.h"

namespace kerf::limits {

/// With functions expanded and loops unrolled. The largest language models have
/// some 20,000.
inline constexpr int64_t maxNodes = 200'000;
/// Most nodes become a few operations, and a recurrent one some dozens.
inline constexpr int64_t maxOperations = 5 * maxNodes;
/// Of functions and subgraphs within each other. It ends a recursive function.
inline constexpr int maxNesting = 64;
/// The runtime keeps a list of them on its caller's stack.
inline constexpr int64_t maxInputsAndOutputs = 10'000;

/// Sees each operation that the importer builds.
class Budget {
public:
  explicit Budget(int64_t operations) : operationsLeft(operations) {}

  Error admit(Operation *op);
  /// Notes a constant that is in the model's file.
  void credit(int64_t elements) {
    largestWeight = std::max(largestWeight, elements);
  }

private:
  Error checkFolding(Operation *op) const;

  int64_t operationsLeft, largestWeight = 0;
};

} // namespace kerf::limits
