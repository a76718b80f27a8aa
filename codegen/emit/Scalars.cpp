#include "codegen/emit/Scalars.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

namespace kerf {
namespace {

using Values = Emitter::Values;
using enum arith::CmpIPredicate;

Values spreadAll(Emitter &e, ValueRange values) {
  int64_t width = 1;
  for (Value value : values)
    width = std::max(width, widthOf(value));
  return llvm::map_to_vector<4>(values,
                                [&](Value v) { return e.spread(v, width); });
}

Value isEqual(Emitter &e, Value value, double number) {
  return e.create<arith::CmpIOp>(eq, value, e.constantLike(value, number));
}

bool isNumber(Value value) {
  if (auto spread = value.getDefiningOp<vector::BroadcastOp>())
    value = spread.getSource();
  APFloat constant(0.0);
  return matchPattern(value, m_ConstantFloat(&constant)) && !constant.isNaN();
}

/// The larger or the smaller, or NaN. LLVM's own also orders the two zeros,
/// which takes six instructions on x86 where ReLU needs one.
Value extremum(Emitter &e, bool isMaximum, Value a, Value b) {
  if (!e.context.cpu && getElementTypeOrSelf(a).isF32()) // A GPU has it.
    return isMaximum ? e.combine<arith::MaximumFOp>(a, b)
                     : e.combine<arith::MinimumFOp>(a, b);
  if (isNumber(b))
    std::swap(a, b);
  Value aWins = e.create<arith::CmpFOp>(
      isMaximum ? arith::CmpFPredicate::OGT : arith::CmpFPredicate::OLT, a, b);
  Value result = emitSelect(e, aWins, a, b);
  return isNumber(a) ? result : emitSelect(e, Real(e, a).isNaN(), a, result);
}

/// Dividing by 0, or the lowest integer by -1, would trap.
Value divideSafely(Emitter &e, Operation *op, Value a, Value b) {
  bool isSigned = isa<arith::DivSIOp, arith::RemSIOp>(op);
  Value zero = e.constantLike(a, 0), isZero = isEqual(e, b, 0);
  Value negates = isSigned ? isEqual(e, b, -1) : isZero;
  Value divisor = emitSelect(e, e.create<arith::OrIOp>(isZero, negates),
                             e.constantLike(b, 1), b);
  Value result = e.builder
                     .create(a.getLoc(), op->getName().getIdentifier(),
                             {a, divisor}, a.getType())
                     ->getResult(0);
  if (isa<arith::DivSIOp>(op))
    result = emitSelect(e, negates, e.create<arith::SubIOp>(zero, a), result);
  return emitSelect(e, isZero, zero, result);
}

Value integerPower(Emitter &e, Value base, Value exponent) {
  Value one = e.constantLike(base, 1), zero = e.constantLike(base, 0);
  // Squaring gives the right answer for 1 and -1 even if the exponent is
  // negative.
  Value power =
      e.loop(getElementTypeOrSelf(base).getIntOrFloatBitWidth(),
             {one, base, exponent}, [&](const SymInt &, ValueRange so) {
               Value isOdd = isEqual(e, e.create<arith::AndIOp>(so[2], one), 1);
               return Values{e.create<arith::MulIOp>(
                                 so[0], emitSelect(e, isOdd, so[1], one)),
                             e.create<arith::MulIOp>(so[1], so[1]),
                             e.create<arith::ShRUIOp>(so[2], one)};
             })[0];
  Value isUnit =
      e.create<arith::OrIOp>(isEqual(e, base, 1), isEqual(e, base, -1));
  Value isWhole = e.create<arith::CmpIOp>(sge, exponent, zero);
  return emitSelect(e, e.create<arith::OrIOp>(isUnit, isWhole), power, zero);
}

/// LLVM's saturating conversion works a lane at a time on x86.
Value toSmallInteger(Emitter &e, Value x, Type type, bool isSigned) {
  double span = std::ldexp(1, int(type.getIntOrFloatBitWidth()));
  Value low = e.constantLike(x, isSigned ? -span / 2 : 0),
        high = e.constantLike(x, (isSigned ? span / 2 : span) - 1);
  if (isSigned)
    x = emitSelect(e, Real(e, x).isNaN(), e.constantLike(x, 0), x);
  x = emitSelect(e, e.create<arith::CmpFOp>(arith::CmpFPredicate::OGT, x, low),
                 x, low);
  x = emitSelect(e, e.create<arith::CmpFOp>(arith::CmpFPredicate::OLT, x, high),
                 x, high);
  return e.resize(e.create<arith::FPToSIOp>(widen(e.i32, widthOf(x)), x), type);
}

/// The same for a signed type whose largest value no float has.
Value toLargeInteger(Emitter &e, Value x, Type scalar) {
  unsigned bits = scalar.getIntOrFloatBitWidth();
  Value limit = e.constantLike(x, std::ldexp(1, int(bits) - 1));
  Value fits = e.create<arith::CmpFOp>(arith::CmpFPredicate::OLT,
                                       e.create<math::AbsFOp>(x), limit);
  auto integer = [&](const APInt &value) {
    return e.constant(IntegerAttr::get(scalar, value));
  };
  auto is = [&](arith::CmpFPredicate predicate) {
    return e.create<arith::CmpFOp>(predicate, x, e.constantLike(x, 0));
  };
  Value end = emitSelect(e, is(arith::CmpFPredicate::OGT),
                         integer(APInt::getSignedMaxValue(bits)),
                         emitSelect(e, is(arith::CmpFPredicate::OLT),
                                    integer(APInt::getSignedMinValue(bits)),
                                    integer(APInt(bits, 0))));
  return emitSelect(
      e, fits, e.create<arith::FPToSIOp>(widen(scalar, widthOf(x)), x), end);
}

/// For the functions that have no vector form on the target.
Value callLibm(Emitter &e, StringRef name, Value x) {
  Type scalar = getElementTypeOrSelf(x);
  auto call = [&](Value lane) {
    return e.call(name.str() + (scalar.isF32() ? "f" : ""), scalar, lane);
  };
  if (widthOf(x) == 1)
    return call(x);
  Value result = x;
  for (int64_t lane = 0; lane < widthOf(x); ++lane)
    result = e.create<vector::InsertOp>(
        call(e.create<vector::ExtractOp>(x, lane)), result, lane);
  return result;
}

Value emitScalar(Emitter &e, Operation *op, ValueRange operands) {
  Values x = spreadAll(e, operands);
  Type type = widen(op->getResult(0).getType(), x.empty() ? 1 : widthOf(x[0]));
  auto asItIs = [&](Operation *) {
    return e.builder
        .create(e.builder.getUnknownLoc(), op->getName().getIdentifier(), x,
                type, op->getAttrDictionary().getValue())
        ->getResult(0);
  };
  auto saturate = [&](StringRef intrinsic) -> Value {
    if (e.context.cpu &&
        op->getResult(0).getType().getIntOrFloatBitWidth() <= 16)
      return toSmallInteger(e, x[0], op->getResult(0).getType(),
                            isa<arith::FPToSIOp>(op));
    if (e.context.cpu && isa<arith::FPToSIOp>(op))
      return toLargeInteger(e, x[0], op->getResult(0).getType());
    return e
        .create<LLVM::CallIntrinsicOp>(type, e.builder.getStringAttr(intrinsic),
                                       x)
        ->getResult(0);
  };
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](arith::MaximumFOp) { return extremum(e, true, x[0], x[1]); })
      .Case([&](arith::MinimumFOp) { return extremum(e, false, x[0], x[1]); })
      .Case<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp>(
          [&](auto) { return divideSafely(e, op, x[0], x[1]); })
      .Case([&](math::IPowIOp) { return integerPower(e, x[0], x[1]); })
      .Case([&](arith::FPToSIOp) { return saturate("llvm.fptosi.sat"); })
      .Case([&](arith::FPToUIOp) { return saturate("llvm.fptoui.sat"); })
      .Case<math::AcosOp, math::AcoshOp, math::AsinOp, math::AsinhOp,
            math::AtanOp, math::AtanhOp, math::CoshOp, math::SinhOp,
            math::ExpM1Op, math::Log1pOp>([&](auto) {
        return e.context.cpu ? asItIs(op)
                             : callLibm(e, op->getName().stripDialect(), x[0]);
      })
      .Case([&](math::ErfOp erf) {
        return erf.getType().isF32() ? asItIs(op) : callLibm(e, "erf", x[0]);
      })
      .Default(asItIs);
}

} // namespace

Value emitBody(Emitter &e, Block &body, ValueRange arguments) {
  IRMapping values;
  values.map(body.getArguments(), arguments);
  for (Operation &op : body.without_terminator()) {
    Values operands =
        llvm::map_to_vector<4>(op.getOperands(), [&](Value operand) {
          return values.lookup(operand);
        });
    values.map(op.getResult(0), emitScalar(e, &op, operands));
  }
  return values.lookup(body.back().getOperand(0));
}

Value emitCombine(Emitter &e, Combiner combiner, Type elementType, Value a,
                  Value b) {
  bool isReal = elementType.isFloat(), isMaximum = combiner == Combiner::Max;
  if (combiner == Combiner::Sum && elementType.isInteger(1))
    return e.combine<arith::OrIOp>(a, b); // As in NumPy.
  if (combiner == Combiner::Sum)
    return isReal ? e.combine<arith::AddFOp>(a, b)
                  : e.combine<arith::AddIOp>(a, b);
  if (combiner == Combiner::Product)
    return isReal ? e.combine<arith::MulFOp>(a, b)
                  : e.combine<arith::MulIOp>(a, b);
  Values x = spreadAll(e, {a, b});
  // `a` is usually a running total, which the test for NaN then need not wait
  // for.
  if (isReal)
    return extremum(e, isMaximum, x[1], x[0]);
  if (elementType.isUnsignedInteger() || elementType.isInteger(1))
    return isMaximum ? e.combine<arith::MaxUIOp>(a, b)
                     : e.combine<arith::MinUIOp>(a, b);
  return isMaximum ? e.combine<arith::MaxSIOp>(a, b)
                   : e.combine<arith::MinSIOp>(a, b);
}

Value emitCombineLanes(Emitter &e, Combiner combiner, Type elementType,
                       Value vector) {
  if (widthOf(vector) == 1)
    return vector;
  Values unpaired; // The last lane of each odd width.
  for (int64_t half = widthOf(vector) / 2; half > 0; half /= 2) {
    if (widthOf(vector) % 2 != 0)
      unpaired.push_back(e.create<vector::ExtractOp>(vector, 2 * half));
    Value low = e.create<vector::ShuffleOp>(vector, vector, axisRange(0, half));
    Value high =
        e.create<vector::ShuffleOp>(vector, vector, axisRange(half, 2 * half));
    vector = emitCombine(e, combiner, elementType, low, high);
  }
  Value total = e.create<vector::ExtractOp>(vector, int64_t(0));
  for (Value lane : unpaired)
    total = emitCombine(e, combiner, elementType, total, lane);
  return total;
}

Value emitFactor(Emitter &e, Value value, Type elementType) {
  if (!elementType.isInteger(8))
    return value;
  Type type = widen(e.i32, widthOf(value));
  return isUnsigned(elementType) ? Value(e.create<arith::ExtUIOp>(type, value))
                                 : e.create<arith::ExtSIOp>(type, value);
}

Value emitMultiplyAdd(Emitter &e, Value a, Value b, Value c) {
  Values x = spreadAll(e, {a, b, c});
  if (getElementTypeOrSelf(a).isFloat())
    return e.create<LLVM::FMulAddOp>(x[0], x[1], x[2]);
  return e.create<arith::AddIOp>(e.create<arith::MulIOp>(x[0], x[1]), x[2]);
}

Value emitSelect(Emitter &e, Value condition, Value a, Value b) {
  Values x = spreadAll(e, {condition, a, b});
  return e.create<arith::SelectOp>(x[0], x[1], x[2]);
}

/// Each bit of `codes` halves the `levels`.
static Value pickLevel(Emitter &e, ArrayRef<float> levels, Value codes) {
  if (levels.size() == 1)
    return e.constant(e.builder.getF32FloatAttr(levels[0]));
  size_t half = levels.size() / 2;
  Value bit =
      e.create<arith::AndIOp>(codes, e.constantLike(codes, double(half)));
  Value isLow = e.create<arith::CmpIOp>(arith::CmpIPredicate::eq, bit,
                                        e.constantLike(bit, 0));
  return emitSelect(e, isLow, pickLevel(e, levels.take_front(half), codes),
                    pickLevel(e, levels.drop_front(half), codes));
}

Value emitLevel(Emitter &e, UnpackOp op, Value codes) {
  if (std::optional<ArrayRef<float>> levels = op.getLevels())
    return pickLevel(e, *levels, codes);
  Value mask = e.constantLike(codes, double((1 << op.getBits()) - 1));
  return e.create<arith::SIToFPOp>(widen(e.f32, widthOf(codes)),
                                   e.create<arith::AndIOp>(codes, mask));
}

Real::Real(Emitter &e, Type type, const SymInt &integer)
    : e(&e), value(e.create<arith::SIToFPOp>(scalarTypeOf(type),
                                             e.wideInteger(integer))) {}

Real Real::log1p() const {
  return {*e, e->context.cpu ? e->create<math::Log1pOp>(value)
                             : callLibm(*e, "log1p", value)};
}

} // namespace kerf
