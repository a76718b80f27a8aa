// The arithmetic that each product of an f32 model may have instead.

#pragma once

#include "ir/build/Builder.h"

namespace kerf {

enum class Format : uint8_t {
  F32,
  BF16,
  F16,
  /// Shorts (ir/Shorts.h): directly, and by Winograd's F(2, r) to F(6, r), each
  /// of which rounds more than the one before.
  Int16,
  Int16By2,
  Int16By4,
  Int16By6,
  Int8,
  /// These narrow the weight alone, which is what a few rows wait for.
  F16Weights,
  Int8Weights,
  Int4Weights,
};

/// Such as "int16" or "int8-weights", as users and databases see it.
StringRef nameOf(Format format);
std::optional<Format> formatNamed(StringRef name);

/// The model's products of activations by constant f32 weights, but for grouped
/// convs and very small weights. Their place in this list is their *number*.
SmallVector<ProductOp> lowerableProductsOf(func::FuncOp model);
bool suits(Format format, ProductOp product);

/// What samples have shown about the lhs of a product, for int8.
struct Calibration {
  /// For each channel. Lhs is divided by its `divisors`, and the weight
  /// multiplied by them, which moves outliers from the one to the other.
  std::vector<float> means, divisors;
  /// Whether the means are taken off before rounding. If not, the error that
  /// rounding the weight makes with them is taken off the result.
  bool centers = false;
  /// Of a conv: the range that the bytes span, after the division.
  float low = 0, high = 0;
};

struct ByteOptions {
  /// Null for none. A conv then gets a scale for each image as the model runs.
  const Calibration *calibration = nullptr;
  /// Whether to give up part of a bit of the weights for `smallPairsAttribute`.
  bool wantsSmallPairs = false;
};

/// Builds what `product` computes, in a `format` that suits it.
Tensor multiplyAs(Format format, ProductOp product, GraphBuilder &graph,
                  const ByteOptions &bytes);

} // namespace kerf
