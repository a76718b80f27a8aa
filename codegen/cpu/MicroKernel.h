// The register tile that matmuls, convs, Winograd and attention all multiply
// with.
//
//     out[r, c] (+)= sum over s, k of lhs[s][r][k] * rhs[s * depth + k, c]
//
// Rows of lhs are reached through a table of pointers. That one indirection
// gives convs their strides, their padding (a pointer to zeros) and tiles that
// run on from one line of the image to the next. Each distinct tile is a
// function of its own, which kernels share: it compiles once, and has all the
// registers to itself.

#pragma once

#include "codegen/cpu/Arithmetic.h"
#include "codegen/cpu/TaskEmitter.h"

namespace kerf::cpu {

inline constexpr int64_t usualUnroll = 4;

/// What is fixed about a tile. Steps are in elements, and depend on dimensions
/// only. Its depth counts groups.
struct MicroKernel {
  Arithmetic arithmetic;
  int64_t columns;
  int64_t segments = 1;
  int64_t tableStep = 0; // From one segment's pointers to the next one's.
  SymInt lhsStep = 1;    // From k to k + 1.
  SymInt rhsStep, outStep;
  /// If not 0, rhs is in strips of so many columns, each `stripStep` after the
  /// one before. Targets with different tiles can then share one copy of a
  /// weight.
  int64_t stripWidth = 0;
  SymInt stripStep;
  /// How many tiles pass over one part of rhs, and share the prefetching of the
  /// next. 0 if there is none.
  int64_t prefetchers = 0;
  /// If not 0, it also prefetches its own rhs, so many cache lines ahead.
  int64_t distance = 0;
  /// Steps of the depth between two tests of the loop, and two prefetches.
  int64_t unroll = usualUnroll;
  /// Whether a row's sums must not depend on the height of its tile. In a
  /// chain, that follows from which thread has had which band.
  bool roundsAlike = false;

  /// Where `column` is in a line of rhs.
  SymInt offsetOf(int64_t column) const {
    return stripWidth ? column / stripWidth * stripStep +
                            column % stripWidth * arithmetic.group
                      : column * arithmetic.group;
  }
};

struct MicroKernelOperands {
  Pointer table;
  SymInt lhsOffset; // Added to each pointer of the table.
  SymInt depth;
  Pointer rhs, out;
  SymInt pass;       // Any but pass 0 adds to what `out` holds.
  Pointer upcoming;  // The next part of rhs, if it is to be prefetched.
  SymInt prefetcher; // This tile's number among the prefetchers.
  /// If there is one, the tile is part of its caller, and hands it each vector
  /// of sums in a register. `out` and `pass` are then not used.
  function_ref<void(int64_t row, int64_t column, Value sums)> finish;
};

/// Emits a call that multiplies `height` rows, which is one of `heights`.
void emitMultiply(Emitter &e, const MicroKernel &kernel,
                  ArrayRef<int64_t> heights, const SymInt &height,
                  const MicroKernelOperands &operands);

} // namespace kerf::cpu
