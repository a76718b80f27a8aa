// Learns how far a cost model is off, from the schedules that were measured.

#pragma once

#include "support/Support.h"

#include <vector>

namespace kerf {

/// A Gaussian process. The errors of two schedules are alike as far as their
/// forms are, and those of two families have nothing in common.
class Surrogate {
public:
  struct Point {
    int64_t family = 0;
    SmallVector<double, 8> form;
    /// The deviations to expect: of the whole family, and within it.
    double familySpread = 0, spread = 0;
  };
  struct Belief {
    double mean, deviation;
    /// How far the value is expected to lie below `level`, counting above as 0.
    double expectedShortfall(double level) const;
  };

  void observe(const Point &point, double error);
  Belief predict(const Point &point) const;
  size_t size() const { return points.size(); }

private:
  /// The covariances with each observation, times the inverse of `factor`.
  std::vector<double> project(const Point &point) const;

  std::vector<Point> points;
  /// The rows of their covariance's Cholesky factor, and the errors times its
  /// inverse.
  std::vector<std::vector<double>> factor;
  std::vector<double> errors;
};

} // namespace kerf
