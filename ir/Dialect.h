// The kerf dialect. Ops.td gives each operation's meaning.

#pragma once

#include "ir/ElementTypes.h"
#include "ir/Traits.h"
#include "ir/Window.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace kerf::detail {
struct SymIntsAttrStorage;
struct TensorTypeStorage;
} // namespace kerf::detail

#include "ir/Dialect.h.inc"
#include "ir/Enums.h.inc"
#define GET_TYPEDEF_CLASSES
#include "ir/Types.h.inc"
#define GET_ATTRDEF_CLASSES
#include "ir/Attributes.h.inc"
#include "ir/Interfaces.h.inc"
#define GET_OP_CLASSES
#include "ir/Ops.h.inc"

namespace kerf {

/// Marks the copy of a kernel whose code may assume nothing of its sizes.
inline constexpr StringLiteral generalAttribute = "kerf.general";

inline TensorType typeOf(Value value) {
  return cast<TensorType>(value.getType());
}
inline ArrayRef<SymInt> shapeOf(Value value) {
  return typeOf(value).getShape();
}
inline Type elementTypeOf(Value value) {
  return typeOf(value).getElementType();
}

/// `float32[N, 3]`, for messages.
std::string toString(TensorType type);

/// Those that are not late sizes, which come last.
OperandRange tensorOperands(Operation *op);
ResultRange tensorResults(Operation *op);

// These take null, which is the anchor of a kernel that has none.

/// The operands that a contraction multiplies; none for another `op`.
ValueRange factorsOf(Operation *op);
SymInt workPerElement(Operation *anchor);
/// Whether `anchor`, which may be null, is a pool or a conv that a CPU could
/// compute with vectors along the lines of its image: those are long, and its
/// inputs or its outputs are few.
bool canRunAlongLines(Operation *anchor);
/// Whether the outputs of each group of such an `anchor` leave a vector mostly
/// empty.
bool hasFewOutputs(Operation *anchor);
/// None unless it is a `ReducingOp`.
ArrayRef<int64_t> reducedAxes(Operation *anchor);
/// Whether `op` is a map that computes nothing, and only stores its operand as
/// another type.
bool isRelabelling(Operation *op);
/// Whether it is one that makes 16-bit floats into f32, as any load does.
bool isWidening(Operation *op);

/// Whether `op` is a reshape or a transpose: it keeps each element, once.
bool isRearrangement(Operation *op);

inline Index sourceIndex(Operation *movement, ArrayRef<SymInt> index) {
  return cast<MovementOp>(movement).getSourceIndex(index);
}
/// None unless `op` is a movement that takes each element to one place.
inline std::optional<Index> resultIndex(Operation *op, ArrayRef<SymInt> index) {
  auto movement = dyn_cast<MovementOp>(op);
  return movement ? movement.getResultIndex(index) : std::nullopt;
}

// As with symbolic integers, false means "not shown".
bool provablyHolds(Relation relation, const SymInt &a, const SymInt &b);
bool provablyFails(Relation relation, const SymInt &a, const SymInt &b);
/// `n <= 4`, for messages.
std::string toString(Relation relation, const SymInt &a, const SymInt &b);

} // namespace kerf
