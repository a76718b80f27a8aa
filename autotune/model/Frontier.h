// Solves for the mixes that are fastest for their error.

#pragma once

#include "passes/precision/Mix.h"

namespace kerf {

/// What one format does for one product.
struct FormatCost {
  Format format;
  double seconds;
  /// Of the model's outputs, if this product alone has it.
  double error = 0;
};

/// The errors of different products are independent, so their squares add up.
/// That makes it a knapsack with one choice for each product. Its steps are
/// taken greedily, by the time saved for the squared error, which gives the
/// mixes on the convex hull of all.
class Frontier {
public:
  /// Each product's first cost is that of f32.
  explicit Frontier(ArrayRef<std::vector<FormatCost>> products);

  size_t stepCount() const { return steps.size(); }
  /// After so many steps, each of which is faster and less exact.
  Mix mixAfter(size_t count) const;
  double secondsSavedBy(size_t count) const;

private:
  struct Step {
    size_t product;
    Format format;
    double saved, squaredError;

    double price() const { return squaredError / saved; }
  };

  size_t productCount;
  std::vector<Step> steps;
};

/// What the errors of other inputs are to be expected under, given those of
/// some samples: six deviations above their mean, and more if they are few.
/// Three would do for a normal variable, but some inputs magnify all roundings,
/// which gives errors a long tail.
double errorBound(ArrayRef<double> errors);

} // namespace kerf
