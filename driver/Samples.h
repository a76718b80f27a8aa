// Real inputs of a model: `--samples`.

#pragma once

#include "ir/Literal.h"
#include "passes/precision/Formats.h"

namespace kerf {

struct Sample {
  std::string path;
  std::vector<Literal> inputs; // In the model's order.
};

struct Samples {
  /// Reads and checks each `.npz` file of `folder`. If there is an error
  /// budget, every other one is held out.
  static Expected<std::shared_ptr<Samples>>
  read(StringRef folder, func::FuncOp model, bool hasBudget);

  /// Those to calibrate on and to choose by, and those to confirm with.
  std::vector<Sample> choosing, heldOut;
  /// Of their elements, whatever their files are called.
  uint64_t hash = 0;
  /// What the first have shown for each product, once that has been needed.
  std::optional<std::vector<std::optional<Calibration>>> calibrations;
};

} // namespace kerf
