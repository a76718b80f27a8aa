// Works out how best to round a product's lhs to bytes, from real ones.

#pragma once

#include "passes/precision/Formats.h"

namespace kerf {

/// What has been seen of one product's lhs. Channels are its last axis.
class Observations {
public:
  /// There will be so many `samples`.
  Observations(ProductOp product, int64_t samples);

  void add(const Literal &lhs);
  /// The calibration that makes the least error in the product, on some of the
  /// rows that were added. None if those were no rows, or not finite.
  Expected<std::optional<Calibration>> calibrate() const;

private:
  struct Channel {
    float low = 0, high = 0;
    double sum = 0, squares = 0;
  };
  struct Weight;

  Calibration candidate(const Weight &weight, double moved, bool centers,
                        float kept) const;
  double lhsError(const Weight &weight, const Calibration &known) const;
  double weightError(const Weight &weight, const Calibration &known) const;

  mutable ProductOp product;
  std::vector<Channel> channels;
  int64_t rowCount = 0, rowsPerSample;
  std::vector<float> rows; // Some of each sample's.
};

} // namespace kerf
