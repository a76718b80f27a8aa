// The matrices of Winograd's minimal filtering algorithm F(m, 3), which gives m
// outputs of a 3-tap filter `g` over `d` as `output * (filter*g .* input*d)`.

#pragma once

#include "support/Support.h"

#include <vector>

namespace kerf {

struct WinogradMatrices {
  using Matrix = std::vector<std::vector<double>>;

  Matrix input;   // [m + 2, m + 2]
  Matrix filter;  // [m + 2, 3]
  Matrix output;  // [m, m + 2]
  Matrix recover; // [3, m + 2], a left inverse of `filter`.

  /// `outputs` is 2 (points 0, 1, -1, infinity) or 4 (with 2 and -2 as well).
  static const WinogradMatrices &get(int64_t outputs);
};

/// The matrix that applies `matrix` along both axes of a flattened square.
std::vector<double> kroneckerSquare(const WinogradMatrices::Matrix &matrix);

} // namespace kerf
