#include "autotune/search/Surrogate.h"

#include <cmath>
#include <numbers>
#include <numeric>

namespace kerf {
namespace {

/// Of a short race's verdict.
constexpr double timingNoise = 0.015;
/// Forms that are this many doublings apart have a third in common.
constexpr double reach = 5;

double covariance(const Surrogate::Point &a, const Surrogate::Point &b) {
  if (a.family != b.family)
    return 0;
  double distance = 0;
  for (auto [x, y] : llvm::zip(a.form, b.form))
    distance += std::abs(x - y);
  return a.familySpread * b.familySpread +
         a.spread * b.spread * std::exp(-distance / reach);
}

double dot(ArrayRef<double> a, ArrayRef<double> longer) {
  return std::inner_product(a.begin(), a.end(), longer.begin(), 0.0);
}

} // namespace

std::vector<double> Surrogate::project(const Point &point) const {
  std::vector<double> projected;
  projected.reserve(points.size());
  for (auto [other, row] : llvm::zip(points, factor))
    projected.push_back((covariance(point, other) - dot(projected, row)) /
                        row.back());
  return projected;
}

void Surrogate::observe(const Point &point, double error) {
  std::vector<double> row = project(point);
  double own = std::sqrt(covariance(point, point) + timingNoise * timingNoise -
                         dot(row, row));
  errors.push_back((error - dot(row, errors)) / own);
  row.push_back(own);
  factor.push_back(std::move(row));
  points.push_back(point);
}

Surrogate::Belief Surrogate::predict(const Point &point) const {
  std::vector<double> row = project(point);
  return {dot(row, errors),
          std::sqrt(std::max(covariance(point, point) - dot(row, row), 1e-12))};
}

double Surrogate::Belief::expectedShortfall(double level) const {
  double z = (level - mean) / deviation;
  return deviation * (z * std::erfc(-z / std::numbers::sqrt2) / 2 +
                      std::exp(-z * z / 2) / std::sqrt(2 * std::numbers::pi));
}

} // namespace kerf
