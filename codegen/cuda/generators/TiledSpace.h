// The schedule space of matmuls and convs, and the guess at its best points.

#pragma once

#include "codegen/cuda/WarpProduct.h"

namespace kerf::cuda {

/// A schedule of the tiled generator, by name.
struct Tiling {
  explicit Tiling(const Schedule &schedule);

  int64_t rows, columns, depth; // Of a block's tile.
  int64_t warpRows, warpColumns;
  /// The tiles of each operand that shared memory holds.
  int64_t stages;
  /// The blocks that share the depth of one tile, at typical sizes.
  int64_t split;

  int64_t warps() const { return rows / warpRows * (columns / warpColumns); }
  int64_t sharedBytes(Core core) const;
  SymInt tilesOf(const Product &product) const;
};

class TilingGenerator : public BlockGenerator {
  bool accepts(const Problem &problem) const override;
  bool isPreferred(const Problem &problem) const override;
  SmallVector<Choice> choices(const Problem &problem) const override;
  bool allows(const Problem &problem, const Schedule &schedule) const override;
  Schedule adjust(const Problem &problem, Schedule schedule,
                  StringRef changed) const override;
  SmallVector<Schedule> suggest(const Problem &problem) const override;
  CostModel costModel(const Problem &problem) const override;
};

/// None unless `anchor` is a contraction of floats that tiles can hold.
std::optional<Core> coreFor(Operation *anchor, const Target &target);

} // namespace kerf::cuda
