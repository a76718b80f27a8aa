// Resizing, along any axes.

#pragma once

#include "frontend/formulas/Axes.h"

namespace kerf {

enum class Interpolation : uint8_t { Nearest, Linear, Cubic };

/// One axis goes from `from` elements to `to`, scaled by `gain / loss`.
struct ResizedAxis {
  int64_t axis;
  SymInt from, to;
  /// Scalars of f64.
  Tensor gain, loss;
  /// Whether the scale is just `to / from`.
  bool isExact;
  /// What the scale is, if it is known.
  std::optional<double> scale;
  /// For `Alignment::Crop`: where the result starts and ends, as shares of the
  /// axis.
  Tensor start = {}, end = {};
};
/// The new extent is rounded down.
ResizedAxis resizedBy(Tensor x, int64_t axis, Tensor scale);
ResizedAxis resizedTo(Tensor x, int64_t axis, const SymInt &extent);
/// Gives all `axes` one scale: the `choice` among theirs.
void keepAspectRatio(MutableArrayRef<ResizedAxis> axes,
                     Tensor (*choice)(Operand, Operand));

/// Where in the source each element of the result lies.
enum class Alignment : uint8_t {
  HalfPixel,          // Elements are cells, and the first edges meet.
  HalfPixelSymmetric, // The same, but the centers meet.
  HalfPixelOrFirst, // As the first, but a single element is the source's first.
  HalfPixelShifted, // As the first, and half a source element further.
  Corners,          // The first elements meet, and so do the last.
  FirstElements,
  Crop
};

/// Which of two neighbours is the nearest.
enum class Rounding : uint8_t { HalfDown, HalfUp, Down, Up, UpIfShrinking };

struct ResizeOptions {
  Interpolation interpolation = Interpolation::Nearest;
  Alignment alignment = Alignment::HalfPixel;
  Rounding rounding = Rounding::HalfDown;
  /// The parameter of the cubic filter.
  double sharpness = -0.75;
  bool isAntialiased = false;
  /// Whether neighbours beyond the edge have no weight, or repeat the edge.
  bool excludesOutside = false;
  /// What a crop has beyond the edge.
  double outside = 0;
};
Tensor resize(Tensor x, ArrayRef<ResizedAxis> axes,
              const ResizeOptions &options);

/// Of the source, for a linear or a cubic resize that is no crop.
Tensor resizeGradient(Tensor gradient, ArrayRef<ResizedAxis> axes,
                      const ResizeOptions &options);

/// Of Keys' cubic filter with the parameter `a`.
Tensor cubicWeight(Tensor distance, double a);

} // namespace kerf
