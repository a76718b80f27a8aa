// The builder's elementwise operations. Each picks its scalar operation by the
// element type, which is the last place where signedness is known.

#include "ir/build/Builder.h"

#include "ir/Constants.h"

#include <numbers>

namespace kerf {
namespace {

/// Gives a number the type of the other side, which must be the same anyway.
std::pair<Tensor, Tensor> unify(Operand a, Operand b) {
  Tensor either = a.tensor ? a.tensor : b.tensor;
  auto resolve = [&](Operand operand) {
    if (!either.elementType().isFloat() && std::fmod(operand.number, 1) != 0)
      return either.graph().fail("the operation needs {}, which {} cannot hold",
                                 operand.number,
                                 dtypeName(either.elementType()));
    return operand.tensor
               ? operand.tensor
               : either.graph().fill(either.elementType(), {}, operand.number);
  };
  Tensor lhs = resolve(a), rhs = resolve(b);
  if (lhs.elementType() == rhs.elementType())
    return {lhs, rhs};
  Tensor placeholder = either.graph().fail(
      "operands are {} and {}, but must have one type",
      dtypeName(lhs.elementType()), dtypeName(rhs.elementType()));
  return {placeholder, placeholder};
}

/// `name` is empty if the operation is not defined on the inputs' type.
Tensor applyNamed(StringRef name, ArrayRef<Tensor> inputs, Type resultType) {
  if (name.empty())
    return inputs[0].graph().fail("the operation is not defined on {}",
                                  dtypeName(inputs[0].elementType()));
  return map(inputs, resultType, [&](OpBuilder &b, Location at, ValueRange x) {
    return b.create(at, b.getStringAttr(name), x, scalarTypeOf(resultType))
        ->getResult(0);
  });
}

template <typename Op> StringRef nameOf() {
  if constexpr (std::is_void_v<Op>)
    return {};
  else
    return Op::getOperationName();
}

template <typename Real, typename Signed, typename Unsigned = Signed>
Tensor binary(Operand a, Operand b) {
  auto [lhs, rhs] = unify(a, b);
  Type type = lhs.elementType();
  return applyNamed(type.isFloat()     ? nameOf<Real>()
                    : isUnsigned(type) ? nameOf<Unsigned>()
                                       : nameOf<Signed>(),
                    {lhs, rhs}, type);
}

using RealOrder = arith::CmpFPredicate;
using IntegerOrder = arith::CmpIPredicate;

Tensor comparison(Operand a, Operand b, RealOrder real, IntegerOrder ifSigned,
                  IntegerOrder ifUnsigned) {
  auto [lhs, rhs] = unify(a, b);
  Type type = lhs.elementType();
  return map({lhs, rhs}, lhs.graph().ops.getI1Type(),
             [&](OpBuilder &b, Location at, ValueRange x) -> Value {
               if (type.isFloat())
                 return arith::CmpFOp::create(b, at, real, x[0], x[1]);
               return arith::CmpIOp::create(
                   b, at, isUnsigned(type) ? ifUnsigned : ifSigned, x[0], x[1]);
             });
}

StringRef conversionName(Type from, Type to) {
  bool widens = to.getIntOrFloatBitWidth() > from.getIntOrFloatBitWidth();
  if (from.isFloat() && to.isFloat())
    return widens ? nameOf<arith::ExtFOp>() : nameOf<arith::TruncFOp>();
  if (from.isFloat())
    return isUnsigned(to) ? nameOf<arith::FPToUIOp>()
                          : nameOf<arith::FPToSIOp>();
  if (to.isFloat())
    return isUnsigned(from) ? nameOf<arith::UIToFPOp>()
                            : nameOf<arith::SIToFPOp>();
  if (!widens)
    return nameOf<arith::TruncIOp>();
  return isUnsigned(from) ? nameOf<arith::ExtUIOp>() : nameOf<arith::ExtSIOp>();
}

} // namespace

Tensor map(ArrayRef<Tensor> inputs, Type resultType, ScalarBody body) {
  GraphBuilder &graph = inputs.front().graph();
  Shape shape;
  for (Tensor input : inputs)
    shape = broadcastShapes(graph, shape, input.shape());
  SmallVector<Value> operands;
  for (Tensor input : inputs)
    operands.push_back(broadcastTo(input, shape).value());
  if (graph.failed())
    return inputs.front();

  Location at = graph.location;
  auto op = MapOp::create(graph.ops, at, TensorType::get(resultType, shape),
                          operands);
  Block &block = op.getRegion().emplaceBlock();
  for (Tensor input : inputs)
    block.addArgument(scalarTypeOf(input.elementType()), at);
  OpBuilder inside = OpBuilder::atBlockEnd(&block);
  YieldOp::create(inside, at, body(inside, at, block.getArguments()));
  return graph.finish(op);
}

Tensor operator+(Operand a, Operand b) {
  return binary<arith::AddFOp, arith::AddIOp>(a, b);
}
Tensor operator-(Operand a, Operand b) {
  return binary<arith::SubFOp, arith::SubIOp>(a, b);
}
Tensor operator*(Operand a, Operand b) {
  return binary<arith::MulFOp, arith::MulIOp>(a, b);
}
Tensor operator/(Operand a, Operand b) {
  return binary<arith::DivFOp, arith::DivSIOp, arith::DivUIOp>(a, b);
}
Tensor operator%(Operand a, Operand b) {
  return binary<arith::RemFOp, arith::RemSIOp, arith::RemUIOp>(a, b);
}
Tensor operator&(Operand a, Operand b) {
  return binary<void, arith::AndIOp>(a, b);
}
Tensor operator|(Operand a, Operand b) {
  return binary<void, arith::OrIOp>(a, b);
}
Tensor operator^(Operand a, Operand b) {
  return binary<void, arith::XOrIOp>(a, b);
}
Tensor maximum(Operand a, Operand b) {
  return binary<arith::MaximumFOp, arith::MaxSIOp, arith::MaxUIOp>(a, b);
}
Tensor minimum(Operand a, Operand b) {
  return binary<arith::MinimumFOp, arith::MinSIOp, arith::MinUIOp>(a, b);
}

Tensor operator<(Operand a, Operand b) {
  return comparison(a, b, RealOrder::OLT, IntegerOrder::slt, IntegerOrder::ult);
}
Tensor operator<=(Operand a, Operand b) {
  return comparison(a, b, RealOrder::OLE, IntegerOrder::sle, IntegerOrder::ule);
}
Tensor equal(Operand a, Operand b) {
  return comparison(a, b, RealOrder::OEQ, IntegerOrder::eq, IntegerOrder::eq);
}
Tensor notEqual(Operand a, Operand b) {
  return comparison(a, b, RealOrder::UNE, IntegerOrder::ne, IntegerOrder::ne);
}

Tensor pow(Operand base, Operand exponent) {
  auto [x, y] = unify(base, exponent);
  // Small whole powers are products, which vectorise. The exponent has no say
  // in the shape if it is a scalar.
  if (std::optional<double> power = knownReal(y.value()); y.rank() == 0) {
    if (power == 1.0)
      return x;
    if (power == 2.0)
      return x * x;
    if (power == 3.0)
      return x * x * x;
  }
  return binary<math::PowFOp, math::IPowIOp, void>(x, y);
}

Tensor where(Tensor condition, Operand ifTrue, Operand ifFalse) {
  auto [a, b] = unify(ifTrue, ifFalse);
  if (!condition.elementType().isInteger(1))
    return a.graph().fail("the condition is {}, but must be bool",
                          dtypeName(condition.elementType()));
  return applyNamed(nameOf<arith::SelectOp>(), {condition, a, b},
                    a.elementType());
}

Tensor operator-(Tensor x) {
  return x.elementType().isFloat() ? applyReal<arith::NegFOp>(x) : 0 - x;
}

Tensor abs(Tensor x) {
  if (x.elementType().isFloat())
    return applyReal<math::AbsFOp>(x);
  return isUnsigned(x.elementType())
             ? x
             : applyNamed(nameOf<math::AbsIOp>(), x, x.elementType());
}

Tensor shift(Tensor x, Tensor count, bool isLeft) {
  Type type = x.elementType();
  double last = type.getIntOrFloatBitWidth() - 1;
  Tensor isWithin = (count >= 0) & (count <= last),
         safe = where(isWithin, count, last);
  Tensor shifted = isLeft
                       ? binary<void, arith::ShLIOp>(x, safe)
                       : binary<void, arith::ShRSIOp, arith::ShRUIOp>(x, safe);
  return isLeft || isUnsigned(type) ? where(isWithin, shifted, 0) : shifted;
}

Tensor bitCast(Tensor x, Type elementType) {
  Type from = x.elementType();
  if (byteWidthOf(from) != byteWidthOf(elementType))
    return x.graph().fail("{} and {} differ in width", dtypeName(from),
                          dtypeName(elementType));
  if (!from.isFloat() && !elementType.isFloat())
    return convert(x, elementType);
  return map(x, elementType, [&](OpBuilder &b, Location at, ValueRange x) {
    Value value =
        isNarrowFloat(from) ? arith::TruncFOp::create(b, at, from, x[0]) : x[0];
    value = arith::BitcastOp::create(
        b, at, elementType.isFloat() ? elementType : scalarTypeOf(elementType),
        value);
    return isNarrowFloat(elementType)
               ? arith::ExtFOp::create(b, at, b.getF32Type(), value)
               : value;
  });
}

Tensor convert(Tensor x, Type elementType) {
  Type from = x.elementType();
  if (from == elementType)
    return x;
  if (elementType.isInteger(1))
    return notEqual(x, 0);
  Type scalar = scalarTypeOf(elementType);
  if (isNarrowFloat(elementType))
    return map(
        from.isF64() || !from.isFloat() ? convert(x, scalar) : x, elementType,
        [&](OpBuilder &b, Location at, ValueRange x) {
          Value rounded = arith::TruncFOp::create(b, at, elementType, x[0]);
          return arith::ExtFOp::create(b, at, scalar, rounded).getResult();
        });
  if (scalarTypeOf(from) == scalar)
    return relabel(x, elementType);
  return applyNamed(conversionName(from, elementType), x, elementType);
}

Tensor relabel(Tensor x, Type elementType) {
  if (x.elementType() == elementType)
    return x;
  return map(x, elementType,
             [](OpBuilder &, Location, ValueRange x) { return x[0]; });
}

Tensor widen(Tensor x) {
  Type type = x.elementType();
  return isNarrowFloat(type) ? relabel(x, scalarTypeOf(type)) : x;
}

Tensor applyReal(StringRef name, Tensor x) {
  return applyNamed(x.elementType().isFloat() ? name : "", x, x.elementType());
}

Tensor gelu(Tensor x) {
  Type type = x.elementType();
  if (!type.isFloat())
    return applyNamed("", x, type);
  return map(x, type, [&](OpBuilder &b, Location at, ValueRange arguments) {
    auto number = [&](double value) -> Value {
      return arith::ConstantOp::create(
          b, at, FloatAttr::get(scalarTypeOf(type), value));
    };
    Value x = arguments[0], half = number(0.5);
    Value scaled =
        arith::MulFOp::create(b, at, x, number(std::numbers::sqrt2 / 2));
    Value erf = math::ErfOp::create(b, at, scaled);
    Value halfErf = arith::MulFOp::create(b, at, erf, half);
    Value phi = arith::AddFOp::create(b, at, halfErf, half);
    return arith::MulFOp::create(b, at, x, phi).getResult();
  });
}

/// Any other use of erf is a map of its own, and maps are never merged.
bool isGelu(MapOp map) {
  return !map.getSoleOperation() && !map.getOps<math::ErfOp>().empty();
}

} // namespace kerf
