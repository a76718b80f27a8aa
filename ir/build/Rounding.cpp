#include "ir/build/Rounding.h"

#include <cfloat>
#include <cmath>

namespace kerf {
namespace {

/// So many rows of a weight that are summed together, from `firstRow` on.
struct WeightRows {
  const Literal &weight;
  int64_t firstRow, rows;
  std::vector<float> row;

  void read(int64_t number) {
    weight.read<float>((firstRow + number) * std::ssize(row), row);
  }
};

/// Pairs lie within runs of so many rows.
std::vector<float>
scalesOf(WeightRows &matrix, int64_t run,
         function_ref<double(const WeightColumn &)> scaleOf) {
  size_t count = matrix.row.size();
  std::vector<float> largest(count), pairs(count), before(count), scales;
  std::vector<double> squares(count);
  for (int64_t k = 0; k < matrix.rows; ++k) {
    matrix.read(k);
    const float *row = matrix.row.data();
    for (size_t i = 0; i < count; ++i) {
      largest[i] = std::max(largest[i], std::abs(row[i]));
      squares[i] += double(row[i]) * row[i];
    }
    if (k % run % 2 == 1)
      for (size_t i = 0; i < count; ++i)
        pairs[i] = std::max(pairs[i], std::abs(row[i] + before[i]));
    matrix.row.swap(before);
  }
  scales.reserve(count);
  for (size_t i = 0; i < count; ++i)
    scales.push_back(
        std::isfinite(squares[i])
            ? std::max(
                  float(scaleOf({largest[i], std::sqrt(squares[i]), pairs[i]})),
                  FLT_MIN)
            : NAN);
  return scales;
}

void round(WeightRows &matrix, const std::vector<float> &scales,
           Literal &integers) {
  // Adding it rounds a small number to a whole one, in the sum's lowest bits.
  constexpr float shifter = 0x1.8p23;
  std::vector<int32_t> rounded(scales.size());
  for (int64_t k = 0; k < matrix.rows; ++k) {
    matrix.read(k);
    for (size_t i = 0; i < scales.size(); ++i)
      rounded[i] =
          int32_t(std::bit_cast<uint32_t>(matrix.row[i] / scales[i] + shifter) -
                  std::bit_cast<uint32_t>(shifter));
    integers.write<int32_t>((matrix.firstRow + k) * std::ssize(scales),
                            rounded);
  }
}

} // namespace

RoundedWeight roundColumns(const Literal &weight, ArrayRef<int64_t> depthAxes,
                           Type type,
                           function_ref<double(const WeightColumn &)> scaleOf) {
  ArrayRef<int64_t> shape = weight.shape();
  SmallVector<int64_t> ofScales(shape);
  for (int64_t axis : depthAxes)
    ofScales[axis] = 1;
  RoundedWeight rounded{{type, shape}, {weight.elementType(), ofScales}};
  int64_t matrices = llvm::product_of(shape.take_front(depthAxes.front())),
          depth = llvm::product_of(
              shape.slice(depthAxes.front(), depthAxes.size())),
          columns = llvm::product_of(shape.drop_front(depthAxes.back() + 1));
  for (int64_t number = 0; number < matrices; ++number) {
    WeightRows matrix{weight, number * depth, depth,
                      std::vector<float>(columns)};
    std::vector<float> scales =
        scalesOf(matrix, shape[depthAxes.back()], scaleOf);
    rounded.scales.write<float>(number * columns, scales);
    round(matrix, scales, rounded.integers);
  }
  return rounded;
}

} // namespace kerf
