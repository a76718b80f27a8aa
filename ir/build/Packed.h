// Matrices that stay 2, 4 or 8 bits wide; see `kerf.unpack`.

#pragma once

#include "ir/build/Builder.h"

namespace kerf {

/// How the codes of a matrix stand for its numbers.
struct Packed {
  int64_t bits, block;
  /// [columns, blocks], or what broadcasts to that. Zero points are unsigned
  /// bytes or floats.
  Tensor scales, zeros;
  ArrayRef<float> levels;
  bool roundsLhs = false;
};

/// The matrix [depth, columns] of that `elementType`, given its unsigned
/// `codes`, which are [columns, depth].
Tensor unpackCodes(Tensor codes, const Packed &form, Type elementType);
/// The same, given [columns, bytes] that have the codes of whole blocks, each
/// byte from its lowest bits up.
Tensor unpackBytes(Tensor bytes, const SymInt &depth, const Packed &form,
                   Type elementType);

/// A smaller weight takes little room, and is often a sensitive one.
inline constexpr int64_t minQuantizedElements = 1 << 12;
/// `rows`, which are [columns, depth], as a packed [depth, columns]. Each block
/// of 32 spans its own range with 4 bits, and one around zero with 8.
Tensor quantizeInBlocks(Tensor rows, int64_t bits, bool roundsLhs = false);

/// Each byte of `bytes`, as its codes along the last axis.
Tensor splitBytes(Tensor bytes, int64_t bits);
/// Signed bytes of so many `bits` as unsigned ones, each as much larger.
Tensor offsetToUnsigned(Tensor x, int64_t bits);

/// The matrices side by side; null unless they have one form and whole strips.
Tensor unpackSideBySide(GraphBuilder &graph, ArrayRef<Value> matrices);

} // namespace kerf
