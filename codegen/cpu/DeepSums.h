// Keeps the sums of a deep product accurate. A tile adds up each pass from
// zero, and then adds that to the passes before it. Where there are very many,
// their f32 sums move to f64 totals every so often, and start afresh.

#pragma once

#include "codegen/cpu/TaskEmitter.h"

namespace kerf::cpu {

/// The depth of a pass over floats, at most. A tile's sum takes that many terms
/// one after another.
inline constexpr int64_t maxFloatPass = 2 * maxSerialTerms;

class DeepSums {
public:
  /// Allocates `size` sums of `type`, for a product of that many `passes`.
  DeepSums(TaskEmitter &e, Type type, int64_t size, const SymInt &passes,
           int64_t lanes);

  /// Where tiles write.
  const Pointer sums;

  /// What a tile is to take `pass` for: 0 makes it overwrite.
  SymInt passOfTile(const SymInt &pass) const;
  /// Must follow each pass over `part` of the sums, which is of whole vectors.
  /// After the last, that part holds the whole product's.
  void endPass(const SymInt &pass, const Span &part) const;

private:
  TaskEmitter &e;
  SymInt passes;
  int64_t lanes;
  std::optional<Pointer> totals;
};

} // namespace kerf::cpu
