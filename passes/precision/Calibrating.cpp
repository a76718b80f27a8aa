// The candidates differ in how much of each channel's range moves into the
// weight; for a matmul, in whether the means come off; and for a conv, in how
// much of the range the bytes span. Each is tried on the rows that were kept.
// Its error is the squared error of the product, with the roundings of
// different elements taken to be independent.

#include "passes/precision/Calibrating.h"

#include "ir/evaluate/Evaluator.h"
#include "passes/precision/Bytes.h"

#include <cfloat>

namespace kerf {

/// Of all samples together, for each product.
static constexpr int64_t keptElements = 1 << 18;

struct Observations::Weight {
  /// [taps, channels, columns]
  std::vector<float> values;
  size_t columns;
  /// For each channel.
  std::vector<float> largest, squares;

  size_t rowCount() const { return values.size() / columns; }
  ArrayRef<float> row(size_t number) const {
    return ArrayRef(values).slice(number * columns, columns);
  }
};

Observations::Observations(ProductOp product, int64_t samples)
    : product(product),
      channels(shapeOf(product.getWeight())[product.getWeightDepthAxis()]
                   .constantTerm()),
      rowsPerSample(llvm::divideCeilSigned(keptElements,
                                           std::ssize(channels) * samples)) {}

void Observations::add(const Literal &lhs) {
  int64_t count = lhs.size() / std::ssize(channels);
  std::vector<float> row(channels.size());
  for (int64_t number = 0; number < count; ++number) {
    lhs.read<float>(number * std::ssize(row), row);
    for (auto [channel, x] : llvm::zip(channels, row))
      channel = {std::min(channel.low, x), std::max(channel.high, x),
                 channel.sum + x, channel.squares + double(x) * x};
    if (number * rowsPerSample % count < rowsPerSample)
      llvm::append_range(rows, row);
  }
  rowCount += count;
}

/// `moved` is 0.5 if lhs and the weight are to have like ranges in each
/// channel, and 0 to leave them as they are. `kept` is a share of a conv's
/// range.
Calibration Observations::candidate(const Weight &weight, double moved,
                                    bool centers, float kept) const {
  Calibration known{.centers = centers};
  std::vector<float> ranges;
  for (const Channel &channel : channels) {
    float mean = known.means.emplace_back(channel.sum / double(rowCount)),
          center = centers ? mean : 0;
    ranges.push_back(std::max(channel.high - center, center - channel.low));
  }
  // A channel that the samples hardly use may yet be used by other inputs.
  auto floorOf = [](ArrayRef<float> values) {
    constexpr double share = 0.125;
    return share * llvm::sum_of(values, 0.0) / double(values.size()) + FLT_MIN;
  };
  double lhsFloor = floorOf(ranges), weightFloor = floorOf(weight.largest);
  for (auto [channel, range, largest] :
       llvm::zip(channels, ranges, weight.largest)) {
    float divisor = known.divisors.emplace_back(
        std::pow((1 + range / lhsFloor) / (1 + largest / weightFloor), moved));
    known.low = std::min(known.low, kept * channel.low / divisor);
    known.high = std::max(known.high, kept * channel.high / divisor);
  }
  return known;
}

/// For one row of lhs.
double Observations::lhsError(const Weight &weight,
                              const Calibration &known) const {
  bool hasRange = isa<ConvOp>(*product),
       isUnsigned = !known.centers && isNonNegative(product->getOperand(0));
  double error = 0;
  std::vector<float> row(channels.size());
  for (size_t first = 0; first < rows.size(); first += row.size()) {
    float largest = 0;
    for (auto [c, x] : llvm::enumerate(row)) {
      x = (rows[first + c] - (known.centers ? known.means[c] : 0)) /
          known.divisors[c];
      largest = std::max(largest, std::abs(x));
    }
    float step =
        FLT_MIN + (hasRange ? (known.high - known.low) / UINT8_MAX
                            : largest / (isUnsigned ? UINT8_MAX : INT8_MAX));
    for (auto [x, divisor, gain] :
         llvm::zip(row, known.divisors, weight.squares)) {
      float inRange = hasRange ? std::clamp(x, known.low, known.high) : x;
      double lost = (x - step * std::nearbyint(inRange / step)) * divisor;
      error += lost * lost * gain;
    }
  }
  return error * double(row.size()) / double(rows.size());
}

/// Likewise. What the means make of it is corrected, which leaves the variance.
double Observations::weightError(const Weight &weight,
                                 const Calibration &known) const {
  std::vector<float> largest(weight.columns);
  double variance = 0;
  for (size_t number = 0; number < weight.rowCount(); ++number) {
    size_t c = number % channels.size();
    float divisor = known.divisors[c];
    for (auto [most, x] : llvm::zip(largest, weight.row(number)))
      most = std::max(most, std::abs(x) * divisor);
    variance += (channels[c].squares / double(rowCount) -
                 double(known.means[c]) * known.means[c]) /
                (double(divisor) * divisor);
  }
  double noise = 0;
  for (double most : largest)
    noise += most * most / (INT8_MAX * INT8_MAX * 12);
  return variance * noise;
}

Expected<std::optional<Calibration>> Observations::calibrate() const {
  if (rowCount == 0 || llvm::any_of(channels, [](const Channel &channel) {
        return !std::isfinite(channel.squares);
      }))
    return std::nullopt;
  KERF_TRY(Literal elements, Evaluator().evaluate(product.getWeight()));
  Weight weight{elements.values<float>(), size_t(elements.shape().back()),
                std::vector<float>(channels.size()),
                std::vector<float>(channels.size())};
  for (size_t number = 0; number < weight.rowCount(); ++number) {
    float largest = 0, squares = 0;
    for (float x : weight.row(number)) {
      largest = std::max(largest, std::abs(x));
      squares += x * x;
    }
    size_t c = number % channels.size();
    weight.largest[c] = std::max(weight.largest[c], largest);
    weight.squares[c] += squares;
  }

  // Other inputs reach further than the samples, so little is ever cut off.
  bool isConv = isa<ConvOp>(*product);
  SmallVector<float> shares =
      isConv ? SmallVector<float>{1, 0.85, 0.7} : SmallVector<float>{1};
  SmallVector<bool> centerings{false};
  if (!isConv)
    centerings.push_back(true);
  std::optional<Calibration> best;
  double least = INFINITY;
  for (double moved : {0.0, 0.25, 0.5}) {
    for (bool centers : centerings) {
      double ofWeight =
          weightError(weight, candidate(weight, moved, centers, 1));
      for (float kept : shares) {
        Calibration known = candidate(weight, moved, centers, kept);
        if (double error = ofWeight + lhsError(weight, known); error < least)
          std::tie(least, best) = std::pair(error, known);
      }
    }
  }
  return best;
}

} // namespace kerf
