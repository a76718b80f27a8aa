// Winograd's minimal filtering algorithm F(m, r), which gives m outputs of an
// r-tap filter `g` over `d` as `output * (filter*g .* input*d)`.
//
// A filter that is strided, or too long, is first cut into pieces of r taps
// that each slide by one over every stride-th input. Their results add up, so
// the pieces are only more input channels.

#pragma once

#include "ir/Window.h"

#include <vector>

namespace kerf {

using Matrix = std::vector<std::vector<double>>;

/// The algorithm along one axis of a window.
struct WinogradAxis {
  /// Rounding grows about threefold with each further point.
  static constexpr int64_t maxPoints = 8, maxOutputs = maxPoints - 1;

  /// `wanted` is m, from 2 to `maxOutputs`. With `wholePoints`, which go up to
  /// F(4, 3), only `filter` has fractions, and each row's are of one divisor.
  WinogradAxis(int64_t wholeTaps, int64_t stride, int64_t wanted,
               bool wholePoints);

  int64_t points() const { return outputs + taps - 1; }
  int64_t pieces() const { return phases * parts; }
  /// The tap of the whole filter that is `tap` of `piece`. The last pieces may
  /// reach beyond the filter, where they are zero.
  SymInt tapOf(const SymInt &piece, const SymInt &tap) const {
    return mod(piece, phases) + (floorDiv(piece, phases) * taps + tap) * stride;
  }

  int64_t stride, phases, parts;
  int64_t taps;    // Of a piece: r.
  int64_t outputs; // m, or 1 if a piece has one tap.

  Matrix input;   // [points, points]
  Matrix filter;  // [points, taps]
  Matrix output;  // [outputs, points]
  Matrix recover; // [taps, points], a left inverse of `filter`.
};

/// The same along both axes of an image.
struct WinogradPlan {
  WinogradPlan(const Window &window, int64_t outputs, bool wholePoints = false)
      : down(window.taps[0], window.strides[0], outputs, wholePoints),
        across(window.taps[1], window.strides[1], outputs, wholePoints) {}

  int64_t points() const { return down.points() * across.points(); }
  int64_t pieces() const { return down.pieces() * across.pieces(); }
  int64_t taps() const { return down.taps * across.taps; }
  int64_t outputs() const { return down.outputs * across.outputs; }
  /// The row and the column in the whole filter of `tap` of `piece`.
  Index tapOf(const SymInt &piece, ArrayRef<SymInt> tap) const {
    return {down.tapOf(floorDiv(piece, across.pieces()), tap[0]),
            across.tapOf(mod(piece, across.pieces()), tap[1])};
  }
  /// The matrix that applies `which` of both axes to a flattened rectangle.
  std::vector<double> kronecker(Matrix WinogradAxis::*which) const;

  WinogradAxis down, across;
};

} // namespace kerf
