// Reading images at positions that are data.

#pragma once

#include "frontend/formulas/Resize.h"

namespace kerf {

/// What lies beyond an image.
enum class Surroundings : uint8_t { Zeros, Border, Reflection };

struct GridOptions {
  Interpolation interpolation;
  Surroundings surroundings;
  /// Whether -1 and 1 are the centers of the outermost pixels, or their edges.
  bool alignsCorners;
};
/// The last axis of `grid` has coordinates from -1 to 1, the innermost first.
Tensor gridSample(Tensor x, Tensor grid, const GridOptions &options);
/// Of `x` and of `grid`, given that of the result.
std::pair<Tensor, Tensor> gridSampleGradients(Tensor x, Tensor grid,
                                              Tensor gradient,
                                              const GridOptions &options);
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
