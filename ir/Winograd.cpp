// The matrices are Toom and Cook's: `filter` and the transpose of `output`
// evaluate a polynomial at some points and at infinity, and the transpose of
// `input` interpolates it.

#include "ir/Winograd.h"

#include <cmath>

namespace kerf {

/// An algorithm takes the first few. With 1/2 and -2, F(4, 3) rounds less than
/// half as much as with 2 and -2.
static constexpr double accuratePoints[] = {0, 1, -1, 0.5, -2, 2, -0.5};
static constexpr double integerPoints[] = {0, 1, -1, 2, -2};

/// The `count` lowest coefficients of the monic polynomial with these `roots`.
static std::vector<double> polynomialOf(ArrayRef<double> roots, size_t count) {
  std::vector<double> coefficients(count);
  coefficients[0] = 1;
  for (double root : roots)
    for (size_t power = count; power-- > 0;)
      coefficients[power] =
          (power ? coefficients[power - 1] : 0) - root * coefficients[power];
  return coefficients;
}

WinogradAxis::WinogradAxis(int64_t wholeTaps, int64_t stride, int64_t wanted,
                           bool wholePoints)
    : stride(stride), phases(std::min(stride, wholeTaps)) {
  assert(wanted >= 2 && wanted <= maxOutputs && "no such transform");
  int64_t ofPhase = llvm::divideCeilSigned(wholeTaps, stride);
  parts = llvm::divideCeilSigned(ofPhase, maxPoints + 1 - wanted);
  taps = llvm::divideCeilSigned(ofPhase, parts);
  outputs = taps == 1 ? 1 : wanted;

  ArrayRef<double> finite =
      (wholePoints ? ArrayRef<double>(integerPoints) : accuratePoints)
          .take_front(points() - 1);
  filter.assign(points(), std::vector<double>(taps));
  output.assign(outputs, std::vector<double>(points()));
  for (auto [i, point] : llvm::enumerate(finite)) {
    SmallVector<double> others(finite);
    others.erase(others.begin() + i);
    input.push_back(polynomialOf(others, points()));
    double divisor = 1;
    for (double other : others)
      divisor *= point - other;
    for (int64_t power = 0; power < taps; ++power)
      filter[i][power] = std::pow(point, power) / divisor;
    for (int64_t power = 0; power < outputs; ++power)
      output[power][i] = std::pow(point, power);
  }
  input.push_back(polynomialOf(finite, points()));
  filter.back().back() = output.back().back() = 1;

  // A tap is the first output for an input that is 1 under it alone.
  recover.assign(taps, output.front());
  for (int64_t tap = 0; tap < taps; ++tap)
    for (int64_t i = 0; i < points(); ++i)
      recover[tap][i] *= input[i][tap];
}

std::vector<double> WinogradPlan::kronecker(Matrix WinogradAxis::*which) const {
  std::vector<double> product;
  for (const auto &outerRow : down.*which)
    for (const auto &innerRow : across.*which)
      for (double outer : outerRow)
        for (double inner : innerRow)
          product.push_back(outer * inner);
  return product;
}

} // namespace kerf
