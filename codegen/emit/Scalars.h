// Emits the arithmetic on elements. Operands may mix scalars and vectors.

#pragma once

#include "codegen/emit/Emitter.h"

namespace kerf {

/// Emits a copy of a map's body, with the dialect's meaning for the cases that
/// LLVM leaves undefined.
Value emitBody(Emitter &e, Block &body, ValueRange arguments);

/// `elementType` tells the signedness.
Value emitCombine(Emitter &e, Combiner combiner, Type elementType, Value a,
                  Value b);
/// Combines the lanes of `vector`.
Value emitCombineLanes(Emitter &e, Combiner combiner, Type elementType,
                       Value vector);

/// An element of a factor of a contraction, as its `sumTypeOf`.
Value emitFactor(Emitter &e, Value value, Type elementType);
/// `a * b + c`, fused if the CPU can.
Value emitMultiplyAdd(Emitter &e, Value a, Value b, Value c);
Value emitSelect(Emitter &e, Value condition, Value a, Value b);

/// The f32 that the lowest bits of the i32 `codes` stand for, before their zero
/// point and their scale.
Value emitLevel(Emitter &e, UnpackOp op, Value codes);

/// A floating-point value, for formulas that generators write out.
class Real {
public:
  Real(Emitter &e, Value value) : e(&e), value(value) {}
  Real(Emitter &e, Type type, const SymInt &integer);
  operator Value() const { return value; }
  Emitter &emitter() const { return *e; }

  Real operator+(Value other) const { return apply<arith::AddFOp>(other); }
  Real operator-(Value other) const { return apply<arith::SubFOp>(other); }
  Real operator*(Value other) const { return apply<arith::MulFOp>(other); }
  Real operator/(Value other) const { return apply<arith::DivFOp>(other); }
  Real operator+(double other) const {
    return *this + e->constantLike(value, other);
  }
  Real operator*(double other) const {
    return *this * e->constantLike(value, other);
  }
  Real reciprocal() const {
    return Real(*e, e->constantLike(value, 1)) / value;
  }
  Real exp() const { return {*e, e->create<math::ExpOp>(value)}; }
  Real log1p() const;
  Real sqrt() const { return {*e, e->create<math::SqrtOp>(value)}; }
  Value isNaN() const {
    return e->create<arith::CmpFOp>(arith::CmpFPredicate::UNO, value, value);
  }

private:
  template <typename Op> Real apply(Value other) const {
    return {*e, e->combine<Op>(value, other)};
  }

  Emitter *e;
  Value value;
};

} // namespace kerf
