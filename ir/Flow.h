// Control flow, and sizes that depend on data.
//
// A branch or a loop calls functions beside the model's, which passes treat
// like any other. All that decides what runs, and how large it is, is a
// symbolic integer; `kerf.size` is the one way for data to become one.

#pragma once

#include "ir/Dialect.h"

namespace kerf {

/// Starts the name of a *late* dimension: one that is set as the model runs.
inline constexpr char lateMark = '$';
/// The most that one may be, either way. It suits 32-bit indices.
inline constexpr int64_t maxLateSize = (1 << 30) - 1;

bool isLate(const SymInt &value);
bool isLate(TensorType type);

/// The function that a branch or a loop names.
func::FuncOp functionNamed(Operation *from, StringRef name);
/// The model's own function, and then those that it calls.
SmallVector<func::FuncOp> functionsOf(func::FuncOp model);
/// Of all those functions.
SmallVector<KernelOp> kernelsOf(func::FuncOp model);

/// The symbolic dimensions of the model's inputs, in order of appearance.
SmallVector<SymInt> dimensionsOf(func::FuncOp model);
/// Those, and then the late ones.
SmallVector<SymInt> allDimensionsOf(func::FuncOp model);

/// Where the planner has put a result of a kernel, a branch or a loop. It has
/// none for a tensor that the caller provides.
struct Place {
  static std::optional<Place> of(Value value);
  /// As the `offset` attribute has it.
  static SymInt encodeSlot(int64_t slot) { return -1 - slot; }

  /// In the function's arena, unless the size is late.
  SymInt offset;
  /// Then it has a block of memory that grows as needed.
  std::optional<int64_t> slot;
};

} // namespace kerf
