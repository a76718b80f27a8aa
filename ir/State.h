// A model's state: outputs that are inputs of the next run.
//
// The function still takes and gives them, and so keeps its meaning. Only where
// they are in memory differs, which is with a session; see runtime/State.h.

#pragma once

#include "ir/Model.h"

namespace kerf {

/// On an argument of the model: the number of the result that it is next. On
/// one of a branch's function, which is given that state, it has no value.
inline constexpr StringLiteral stateAttribute = "kerf.state";
/// These are on such an argument of the model too; see `StatePart`.
inline constexpr StringLiteral heldAxisAttribute = "kerf.held_axis",
                               replacedAttribute = "kerf.replaced",
                               startAttribute = "kerf.start",
                               initialAttribute = "kerf.initial";
/// On the model: the `--state` options that would suit it.
inline constexpr StringLiteral suggestedStateAttribute = "kerf.suggested_state";
/// Marks a concat that appends to the state, and a scatter into it that has a
/// `kerf.journal`. Both may write where the state is.
inline constexpr StringLiteral inPlaceAttribute = "kerf.in_place";

struct StatePart {
  unsigned input, output;
  /// The caller's axis that grows, which the function has first.
  std::optional<int64_t> heldAxis;
  /// Whether a step may do more than append to it, or set it once.
  bool isReplaced = false;
  /// Its shape before the first step, as the caller sees it. Each extent is a
  /// number, or a dimension of an input that is not state.
  Shape start;
  ElementsAttr initial; // Null for zeros.
};

/// In the order of the inputs.
SmallVector<StatePart> stateOf(func::FuncOp model);
/// Whether `value` is an argument that is given a part of the state.
bool isState(Value value);

/// A value is `source`, of which `op` changes a little.
struct SmallChange {
  Operation *op; // A concat that starts with it, or a scatter into it.
  Value source;
};
/// It sees through reshapes around a scatter, and transposes around a concat.
std::optional<SmallChange> asSmallChange(Value value);
/// What such changes have made `value` from; `value` itself if none has.
Value beforeSmallChanges(Value value);

/// One of a branch's functions.
struct BranchSide {
  func::FuncOp function;
  MutableOperandRange inputs;

  /// The argument that is given `value`; null if none is.
  BlockArgument argumentFor(Value value) const;
  OpOperand &result(unsigned number) const;
};
std::array<BranchSide, 2> sidesOf(BranchOp branch);

} // namespace kerf
