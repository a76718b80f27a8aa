// The operands that sm_90a's copy engine can fetch: strided views of a kernel's
// inputs, of which it copies boxes. Innermost axes come first throughout.

#pragma once

#include "codegen/emit/KernelEmitter.h"

namespace kerf::cuda {

/// The elements in a row of a box, which is one row of all banks.
inline constexpr int64_t boxWidth = 64;

/// The `TensorView` of runtime/cuda/Program.h, with formulas for its sizes.
struct View {
  struct Axis {
    SymInt extent, stride;
    int64_t box = 1, step = 1, lower = 0, upper = 0;
    /// Its number in the shape that the view was found for.
    size_t source = 0;
  };

  BlockArgument input;
  SymInt offset;
  SmallVector<Axis> axes;
  int64_t pixels = 0;

  /// The view's coordinates of `point`, which is in that shape.
  Index coordinatesOf(ArrayRef<SymInt> point) const;
};

/// A view of `tensor`, taken as a `shape` whose points `indexOf` places in it.
/// Its first axes are `leading`. The others follow, less those that do not
/// move. None unless the first is contiguous, and all others are aligned.
std::optional<View> findView(Value tensor, ArrayRef<SymInt> shape,
                             ArrayRef<size_t> leading,
                             function_ref<Index(const Index &)> indexOf = {});

/// A view of the image of `conv`, whose boxes are what a tap reads.
std::optional<View> findWindows(ConvOp conv);

/// Adds the `describeViews` of runtime/cuda/Program.h to `host`.
void emitViewDescriber(ModuleContext &host, StringRef name,
                       ArrayRef<View> views);

} // namespace kerf::cuda
