// The kerf dialect. Ops.td gives each operation's meaning.

#pragma once

#include "symbolic/Shape.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace kerf {

/// How a window slides over the spatial axes of a conv or a pool.
struct Window {
  Axes taps, strides, dilations;
  Shape before, after; // Padding.

  int64_t rank() const { return std::ssize(taps); }
  Shape tapShape() const { return {taps.begin(), taps.end()}; }
  bool isPadded() const;
  /// The extent that one placement of the window covers.
  int64_t span(int64_t axis) const {
    return (taps[axis] - 1) * dilations[axis] + 1;
  }
  Shape outputShape(ArrayRef<SymInt> input) const;
  /// The input position under `tap`. It is out of range within the padding.
  Index inputIndex(ArrayRef<SymInt> output, ArrayRef<SymInt> tap) const;
};

LogicalResult verifyInferredType(Operation *op);

} // namespace kerf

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

/// The attribute that names an argument or a result of a model.
inline constexpr StringLiteral nameAttribute = "kerf.name";

/// The attribute that gives the bytes of a model's arena.
inline constexpr StringLiteral arenaAttribute = "kerf.arena";
/// Marks an input whose channels the caller passes last, unlike the model.
inline constexpr StringLiteral channelsLastAttribute = "kerf.channels_last";
/// The id of the tuning record that a kernel's schedule comes from.
inline constexpr StringLiteral tunedAttribute = "kerf.tuned";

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
/// The axes between the batch and the channels.
inline ArrayRef<SymInt> spatialPart(ArrayRef<SymInt> shapeOrIndex) {
  return shapeOrIndex.drop_front().drop_back();
}

/// f16 and bf16 are only ways to store. They are widened as they are loaded.
inline bool isNarrowFloat(Type type) { return type.isF16() || type.isBF16(); }
/// The most terms that an f32 sum takes one after another: each costs up to
/// 2^-24 of it, and equal terms all round the same way.
inline constexpr int64_t maxSerialTerms = 256;
/// An element's type as scalar operations see it: without signedness, and f32
/// for a narrow float.
Type scalarTypeOf(Type elementType);
inline bool isUnsigned(Type type) {
  return type.isUnsignedInteger() || type.isInteger(1);
}
/// What a contraction sums factors of this type as, before it stores them.
Type sumTypeOf(Type factor);
int64_t byteWidthOf(Type elementType);
/// NumPy's name for an element type, as users read it.
std::string dtypeName(Type elementType);
/// The inverse; null for a type that kernels cannot compute with.
Type elementTypeNamed(StringRef name, MLIRContext *context);
/// `float32[N, 3]`, for messages.
std::string toString(TensorType type);
/// `value` as an attribute of `elementType`'s scalar type.
TypedAttr scalarAttribute(Type elementType, double value);
/// The element that `combiner` leaves others unchanged by.
TypedAttr identityOf(Combiner combiner, Type elementType);

/// Whether `op` combines many elements into each of its own.
bool isAnchor(Operation *op);
/// Whether `op` reads back its result, so that nothing can be fused after it.
bool readsBackResult(Operation *op);
/// The operands that a contraction multiplies; none for another `op`, or null.
ValueRange factorsOf(Operation *op);
/// The multiply-adds, or the like, behind each element of an anchor's result.
SymInt workPerElement(Operation *anchor);
/// Whether `op` is a map that only makes 16-bit floats into f32, as any load
/// does.
bool isWidening(Operation *op);
/// For a view, a reshape or a stretch: where the element at `index` comes from.
/// Only in a general kernel is a stretch more than a copy.
Index sourceIndex(Operation *op, ArrayRef<SymInt> index);
/// For a reshape or a permutation: where the element at `index` goes.
std::optional<Index> resultIndex(Operation *op, ArrayRef<SymInt> index);

/// How often `op` repeats its source along each axis.
Shape repeatsOf(StretchOp op);

// As with symbolic integers, false means "not shown".
bool provablyHolds(Relation relation, const SymInt &a, const SymInt &b);
bool provablyFails(Relation relation, const SymInt &a, const SymInt &b);
/// `n <= 4`, for messages.
std::string toString(Relation relation, const SymInt &a, const SymInt &b);

/// Runs `step`, which only a bug of ours can make fail, and turns the
/// diagnostics of a failure into an error.
Error expectSuccess(MLIRContext *context, function_ref<LogicalResult()> step);

SymInt arenaBytesOf(func::FuncOp plannedModel);
std::string inputName(func::FuncOp model, unsigned position);
std::string outputName(func::FuncOp model, unsigned position);
/// The names of the model's nodes that `location` stands for.
SmallVector<std::string> nodeNames(Location location);
/// "node 'x'", for messages.
std::string sourceNodeOf(Operation *op);
std::string nodeSubject(StringRef name);

} // namespace kerf
