// Arithmetic on shapes, which becomes `kerf.sizes`.

#include "ir/Constants.h"
#include "ir/Flow.h"
#include "ir/Folding.h"
#include "ir/evaluate/Evaluator.h"

#include "llvm/ADT/TypeSwitch.h"

namespace kerf {
namespace {

Value materializeIntegers(OpBuilder &builder, Operation *op,
                          ArrayRef<SymInt> values) {
  TensorType type = typeOf(op->getResult(0));
  if (!isStatic(values))
    return createOp<SizesOp>(builder, op->getLoc(), type, values);
  Evaluator evaluator;
  return materialize(builder, op->getLoc(),
                     Literal::from(type.getElementType(),
                                   evaluator.resolve(type.getShape()),
                                   ArrayRef(evaluator.resolve(values)).vec()));
}

using MaybeInt = std::optional<SymInt>;

/// The difference of two such sizes does not wrap. Models write the ends of
/// int64 to mean "no limit", and the prover would misjudge a wrapped formula.
bool isTame(const SymInt &size) { return llvm::isInt<62>(size.constantTerm()); }

MaybeInt compareSizes(arith::CmpIPredicate predicate, const SymInt &a,
                      const SymInt &b) {
  using enum arith::CmpIPredicate;
  auto isLess = [](const SymInt &x, const SymInt &y) -> SymInt {
    if (provablyLess(x, y) || provablyLessEqual(y, x))
      return provablyLess(x, y);
    return oneIfPositive(y - x);
  };
  SymInt less = isLess(a, b), greater = isLess(b, a);
  if (!(less + greater).isConstant() && !(isTame(a) && isTame(b)))
    return std::nullopt;
  switch (predicate) {
  case eq:
    return 1 - less - greater;
  case ne:
    return less + greater;
  case slt:
    return less;
  case sle:
    return 1 - greater;
  case sgt:
    return greater;
  case sge:
    return 1 - less;
  default:
    return std::nullopt;
  }
}

/// The quotient, rounded towards zero, and 0 for a divisor of 0.
MaybeInt divideSizes(const SymInt &a, const SymInt &b) {
  if (a == INT64_MIN) // It has no negation.
    return std::nullopt;
  if (!provablyLessEqual(0, b))
    return b.isConstant() && b != INT64_MIN ? divideSizes(-a, -b)
                                            : std::nullopt;
  SymInt quotient = floorDiv(max(a, 0), b) - floorDiv(max(-a, 0), b);
  // Where the formulas cancel, only an empty tensor's sizes divide by zero.
  if (b != 0 && quotient * b == a)
    return quotient;
  return simplifyByCases(quotient * min(b, 1));
}

/// The remainder, with the sign of `a`.
MaybeInt remainderOfSizes(const SymInt &a, const SymInt &b) {
  if (a == INT64_MIN || !provablyLessEqual(0, b))
    return std::nullopt;
  return simplifyByCases((mod(max(a, 0), b) - mod(max(-a, 0), b)) * min(b, 1));
}

/// Booleans are 0 or 1 here.
MaybeInt applyToSizes(Operation *op, ArrayRef<SymInt> x) {
  bool isBoolean = op->getResult(0).getType().isInteger(1);
  auto when = [](bool condition, const SymInt &value) {
    return condition ? MaybeInt(value) : std::nullopt;
  };
  return TypeSwitch<Operation *, MaybeInt>(op)
      .Case([&](arith::AddIOp) { return x[0] + x[1]; })
      .Case([&](arith::SubIOp) { return x[0] - x[1]; })
      .Case([&](arith::MulIOp) { return x[0] * x[1]; })
      .Case([&](arith::MinSIOp) { return min(x[0], x[1]); })
      .Case([&](arith::MaxSIOp) { return max(x[0], x[1]); })
      .Case([&](math::AbsIOp) { return max(x[0], -x[0]); })
      .Case([&](arith::DivSIOp) { return divideSizes(x[0], x[1]); })
      .Case([&](arith::RemSIOp) { return remainderOfSizes(x[0], x[1]); })
      .Case([&](arith::AndIOp) { return when(isBoolean, x[0] * x[1]); })
      .Case([&](arith::OrIOp) { return when(isBoolean, max(x[0], x[1])); })
      .Case([&](arith::XOrIOp) {
        return when(isBoolean, x[0] + x[1] - 2 * x[0] * x[1]);
      })
      .Case([&](arith::ExtUIOp op) {
        return when(op.getIn().getType().isInteger(1), x[0]);
      })
      .Case([&](arith::SelectOp) {
        return when(x[0].isConstant() || (isTame(x[1]) && isTame(x[2])),
                    x[2] + x[0] * (x[1] - x[2]));
      })
      .Case([&](arith::CmpIOp op) {
        return compareSizes(op.getPredicate(), x[0], x[1]);
      })
      .Case<arith::ExtSIOp, arith::TruncIOp>([&](auto) { return x[0]; })
      .Default(std::nullopt);
}

/// One element of `op`'s result, given all those of its operands.
MaybeInt sizeAt(Operation *op, ArrayRef<Shape> operands, Index index) {
  auto element = [&](unsigned operand, ArrayRef<SymInt> at) -> MaybeInt {
    std::optional<int64_t> position =
        linearize(at, shapeOf(op->getOperand(operand))).constant();
    if (!position || *position < 0 ||
        *position >= std::ssize(operands[operand]))
      return std::nullopt;
    return operands[operand][*position];
  };
  if (isa<ViewOp, ReshapeOp>(op))
    return element(0, sourceIndex(op, index));
  if (auto gather = dyn_cast<GatherOp>(op)) {
    auto axis = int64_t(gather.getAxis());
    SymInt extent = shapeOf(gather.getSource())[axis];
    SymInt pick = element(1, index).value_or(extent);
    if (gather.getFromFront() ? !provablyInRange(pick, extent)
                              : !provablyInRange(pick + extent, 2 * extent))
      return std::nullopt;
    return element(0, mergeAxes(applyMap(gather.getMap(), index),
                                mod(pick, extent), axis));
  }
  if (auto concat = dyn_cast<ConcatOp>(op)) {
    SymInt &position = index[concat.getAxis()];
    for (auto [number, part] : llvm::enumerate(concat.getParts())) {
      if (provablyLess(position, shapeOf(part)[concat.getAxis()]))
        return element(number, index);
      position = position - shapeOf(part)[concat.getAxis()];
    }
  }
  auto map = dyn_cast<MapOp>(op);
  if (!map || !map.getSoleOperation())
    return std::nullopt;
  Shape arguments;
  for (unsigned operand = 0; operand < operands.size(); ++operand)
    arguments.push_back(element(operand, index).value_or(0));
  MaybeInt result = applyToSizes(map.getSoleOperation(), arguments);
  // What might wrap in a small type is left to run time.
  unsigned width = map.getType().getElementType().getIntOrFloatBitWidth();
  if (result && width > 1 &&
      !(llvm::isIntN(width, result->range().min) &&
        llvm::isIntN(width, result->range().max)))
    return std::nullopt;
  return result;
}

} // namespace

Value foldSizes(OpBuilder &builder, Operation *op) {
  Value result = op->getResult(0);
  if (tensorOperands(op).empty() || !isSmallEnoughToFold(result) ||
      !elementTypeOf(result).isSignlessInteger())
    return {};
  SmallVector<Shape> operands;
  for (Value operand : tensorOperands(op)) {
    if (!isSmallEnoughToFold(operand) ||
        !elementTypeOf(operand).isSignlessInteger())
      return {};
    std::optional<Shape> integers = knownIntegers(operand);
    if (!integers)
      return {};
    operands.push_back(std::move(*integers));
  }
  Shape values;
  for (int64_t i = 0; i < typeOf(result).getNumElements().constantTerm(); ++i) {
    MaybeInt value = sizeAt(op, operands, delinearize(i, shapeOf(result)));
    if (!value)
      return {};
    values.push_back(*value);
  }
  return materializeIntegers(builder, op, values);
}

} // namespace kerf
