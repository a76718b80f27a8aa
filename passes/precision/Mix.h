// A format for each of a model's products.

#pragma once

#include "passes/precision/Formats.h"

namespace kerf {

/// By the products' numbers.
struct Mix {
  std::vector<Format> formats;

  /// `format` for each of `products` that it suits, and f32 for the others.
  static Mix uniform(Format format, ArrayRef<ProductOp> products);
  /// Such as "f32 int16*47".
  std::string str() const;
  /// None unless `text` gives each of `products` a format that suits it.
  static std::optional<Mix> parse(StringRef text, ArrayRef<ProductOp> products);
  bool has(Format format) const { return llvm::is_contained(formats, format); }
  bool operator==(const Mix &) const = default;
};

/// How products are rounded to bytes.
struct Quantizing {
  /// By the products' numbers. There may be fewer, or none.
  std::vector<std::optional<Calibration>> calibrations;
  bool wantsSmallPairs = false;
};

/// Gives each of the `lowerableProductsOf` the model its format, and its tag.
Error applyMix(func::FuncOp model, const Mix &mix,
               const Quantizing &quantizing);
/// What the anchor that a product becomes is tagged with.
std::string tagOfProduct(size_t number);

/// Lets each run choose each product's format among its `options`. The model
/// gets one more input for each product that has several: an empty f32[0, N],
/// for option number N.
Error addSwitches(func::FuncOp model, ArrayRef<std::vector<Format>> options,
                  const Quantizing &quantizing);

} // namespace kerf
