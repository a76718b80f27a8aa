// Control flow, and sizes that depend on data.
//
// A branch or a loop calls functions beside the model's, which passes treat
// like any other. All that decides what runs, and how large it is, is a
// symbolic integer; `kerf.size` is the one way for data to become one.

#pragma once

#include "ir/Model.h"

namespace kerf {

/// Starts the name of a *late* dimension: one that is set as the model runs.
inline constexpr char lateMark = '$';
/// The most that one may be, either way. It suits 32-bit indices.
inline constexpr int64_t maxLateSize = (1 << 30) - 1;

bool isLate(const SymInt &value);
bool isLate(TensorType type);

/// Gives `op` the values of the late sizes that it needs; see `TakesSizesOp`.
/// Whoever makes, copies or retypes such an operation calls this afterwards.
void bindLateSizes(Operation *op);

/// `Op::create`, less the late sizes, which it finds.
template <typename Op, typename... Args>
Op createOp(OpBuilder &builder, Location location, Args &&...args) {
  if constexpr (Op::template hasTrait<TakesSizesOp::Trait>()) {
    auto op = Op::create(builder, location, std::forward<Args>(args)...,
                         ValueRange());
    bindLateSizes(op);
    return op;
  } else {
    return Op::create(builder, location, std::forward<Args>(args)...);
  }
}

/// How many of the arguments and results of `function` are a loop's state; none
/// unless it is a loop's body.
std::optional<int64_t> carriedBy(func::FuncOp function);

} // namespace kerf
