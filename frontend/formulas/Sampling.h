// Reading images at positions that are data.

#pragma once

#include "frontend/formulas/Resize.h"

namespace kerf {

/// What lies beyond an image.
enum class Surroundings : uint8_t { Zeros, Border, Reflection };

/// The last axis of `grid` has coordinates from -1 to 1, the innermost first.
/// If `alignsCorners`, those are the centers of the outermost pixels, and else
/// their edges.
Tensor gridSample(Tensor x, Tensor grid, Interpolation interpolation,
                  Surroundings surroundings, bool alignsCorners);
/// The grid that the matrices `theta` make for images of `size`.
Tensor affineGrid(Tensor theta, ArrayRef<SymInt> size, bool alignsCorners);

struct RoiOptions {
  /// The height and the width of each result.
  Axes bins;
  /// From the units of the regions to pixels.
  double scale = 1;
  /// The samples along each side of a bin; 0 for about one a pixel.
  int64_t ratio = 0;
  /// Whether whole coordinates are the edges of pixels.
  bool isCentered = true;
  bool takesMax = false;
};
/// `regions` has rows of left, top, right and bottom, and `images` says which
/// each is in.
Tensor roiAlign(Tensor x, Tensor regions, Tensor images,
                const RoiOptions &options);

/// A conv in which each tap is moved by its `offsets`, and weighed by an
/// optional `mask`. The channels share those in `parts` groups. The filter has
/// fixed extents.
Tensor deformConv(Tensor x, Tensor filter, Tensor offsets, Tensor mask,
                  const Window &window, int64_t groups, int64_t parts);

} // namespace kerf
