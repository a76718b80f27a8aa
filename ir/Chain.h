// A chain is a run of kernels that take turns on a band of an image's lines, so
// that what one writes is still in the cache when the next reads it. Only the
// last has results in memory. Of each other's, a thread keeps just the lines
// that are still to be read.
//
// A *line* is a row of pixels. If no kernel has a window, it is a row of a
// matrix, and there is one image.

#pragma once

#include "ir/Kernels.h"

namespace kerf {

struct Chain {
  /// None unless `kernels`, which follow each other, read each other's results
  /// line by line, and nothing else reads any but the last's.
  static std::optional<Chain> of(ArrayRef<KernelOp> kernels);
  /// The chain that `first` begins, as its kernels' `link`s have it.
  static Chain from(KernelOp first);

  struct Link {
    KernelOp kernel;
    SymInt height; // The lines of an image of its result.
    /// It computes lines in groups of this many.
    int64_t granule = 1;

    SymInt lineBytes(const SymInt &images) const;
  };
  /// Line y of the `reader` needs `span` lines of the `writer`, from
  /// `y * stride - before`. They are its input of that number.
  struct Read {
    size_t writer, reader;
    unsigned input;
    int64_t stride = 1, before = 0, span = 1;
  };

  /// The lines of a link that a band of the last one's needs: `scale` for each
  /// of its own, and so many more above and below.
  struct Reach {
    int64_t scale = 0, above = 0, below = 0;

    int64_t linesFor(int64_t band) const {
      return scale * band + above + below;
    }
  };
  /// For each link. Empty if two readers of one move at different speeds.
  SmallVector<Reach> reaches() const;

  /// Gives each kernel its `link`, for bands of so many lines of the last.
  void mark(int64_t bandLines) const;

  SymInt images;
  SmallVector<Link> links;
  SmallVector<Read> reads; // By their readers.
};

/// Whether `kernel` is in a chain, and not its last.
inline bool staysInBand(KernelOp kernel) {
  return kernel.getLinkAttr() && kernel.getLinkAttr().getBand() == 0;
}

/// `kernel`, which is in a chain, and the rest of that.
SmallVector<KernelOp> linksFrom(KernelOp kernel);

/// The fewest leading axes of `shape` that tell its `lines` apart; none if a
/// line is not a whole number of what lies within some axes.
std::optional<size_t> axesOfLines(ArrayRef<SymInt> shape, const SymInt &lines);

} // namespace kerf
