#include "ir/Winograd.h"

namespace kerf {

const WinogradMatrices &WinogradMatrices::get(int64_t outputs) {
  static const WinogradMatrices two{
      .input = {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}},
      .filter = {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}},
      .output = {{1, 1, 1, 0}, {0, 1, -1, -1}},
      .recover = {{1, 0, 0, 0}, {0, 1, -1, 0}, {0, 0, 0, 1}}};
  static const WinogradMatrices four{
      .input = {{4, 0, -5, 0, 1, 0},
                {0, -4, -4, 1, 1, 0},
                {0, 4, -4, -1, 1, 0},
                {0, -2, -1, 2, 1, 0},
                {0, 2, -1, -2, 1, 0},
                {0, 4, 0, -5, 0, 1}},
      .filter = {{1. / 4, 0, 0},
                 {-1. / 6, -1. / 6, -1. / 6},
                 {-1. / 6, 1. / 6, -1. / 6},
                 {1. / 24, 1. / 12, 1. / 6},
                 {1. / 24, -1. / 12, 1. / 6},
                 {0, 0, 1}},
      .output = {{1, 1, 1, 1, 1, 0},
                 {0, 1, -1, 2, -2, 0},
                 {0, 1, 1, 4, 4, 0},
                 {0, 1, -1, 8, -8, 1}},
      .recover = {{4, 0, 0, 0, 0, 0}, {0, -3, 3, 0, 0, 0}, {0, 0, 0, 0, 0, 1}}};
  assert((outputs == 2 || outputs == 4) && "no such transform");
  return outputs == 2 ? two : four;
}

std::vector<double> kroneckerSquare(const WinogradMatrices::Matrix &matrix) {
  std::vector<double> square;
  for (const auto &outerRow : matrix)
    for (const auto &innerRow : matrix)
      for (double outer : outerRow)
        for (double inner : innerRow)
          square.push_back(outer * inner);
  return square;
}

} // namespace kerf
