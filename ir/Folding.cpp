#include "ir/Folding.h"

#include "ir/evaluate/Evaluator.h"

#include "llvm/ADT/TypeSwitch.h"

namespace kerf {
namespace {

/// Shapes, axes and scales are far smaller than this, and weights far larger.
constexpr int64_t maxFoldedElements = 256;

bool isSmall(Value value) {
  std::optional<int64_t> count = typeOf(value).getNumElements().constant();
  return count && *count <= maxFoldedElements && isStatic(shapeOf(value));
}

/// Whether it is short enough to be a list of sizes, or of a layer's scales.
bool isList(Value value) {
  constexpr int64_t maxLength = 1 << 20;
  return isStatic(shapeOf(value)) &&
         typeOf(value).getNumElements().constantTerm() <= maxLength;
}

/// Whether `op`'s attributes are free of symbolic dimensions.
bool hasStaticAttributes(Operation *op) {
  return llvm::none_of(op->getAttrDictionary(), [](NamedAttribute attribute) {
    auto list = dyn_cast<SymIntsAttr>(attribute.getValue());
    return list && llvm::any_of(list.getValues(), [](const SymInt &value) {
             return value.anySymbol([](const Atom &symbol) {
               return symbol.kind == Atom::Kind::Dimension;
             });
           });
  });
}

Value materializeIntegers(OpBuilder &builder, Operation *op,
                          ArrayRef<SymInt> values) {
  TensorType type = typeOf(op->getResult(0));
  if (!isStatic(values))
    return SizesOp::create(builder, op->getLoc(), type, values);
  Evaluator evaluator;
  return materialize(builder, op->getLoc(),
                     Literal::from(type.getElementType(),
                                   evaluator.resolve(type.getShape()),
                                   ArrayRef(evaluator.resolve(values)).vec()));
}

//===- Arithmetic on shapes -----------------------------------------------===//

using MaybeInt = std::optional<SymInt>;

MaybeInt compareSizes(arith::CmpIPredicate predicate, const SymInt &a,
                      const SymInt &b) {
  using enum arith::CmpIPredicate;
  auto isLess = [](const SymInt &x, const SymInt &y) -> SymInt {
    if (provablyLess(x, y) || provablyLessEqual(y, x))
      return provablyLess(x, y);
    return oneIfPositive(y - x);
  };
  // The difference of two sizes must not wrap.
  auto isTame = [](const SymInt &x) {
    return llvm::isInt<62>(x.constantTerm());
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
  if (!provablyLessEqual(0, b))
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
      .Case([&](arith::SelectOp) { return x[2] + x[0] * (x[1] - x[2]); })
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
    if (!provablyInRange(pick + extent, 2 * extent))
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

Value foldSizes(OpBuilder &builder, Operation *op) {
  Value result = op->getResult(0);
  if (!isSmall(result) || !elementTypeOf(result).isSignlessInteger())
    return {};
  SmallVector<Shape> operands;
  for (Value operand : op->getOperands()) {
    if (!isSmall(operand) || !elementTypeOf(operand).isSignlessInteger())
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

//===- Constants and identities -------------------------------------------===//

/// A failure here, such as an index out of range, is left to run time.
Value materializeOrLeave(OpBuilder &builder, Operation *op,
                         Expected<Literal> literal) {
  std::optional<Literal> value = llvm::expectedToOptional(std::move(literal));
  return value ? materialize(builder, op->getLoc(), *value) : Value();
}

Value foldConstants(OpBuilder &builder, Operation *op) {
  auto isSmallConstant = [](Value operand) {
    return isa_and_present<ConstantOp, FillOp>(operand.getDefiningOp()) &&
           isSmall(operand);
  };
  if (isa<ConstantOp, FillOp>(op) || !isSmall(op->getResult(0)) ||
      !llvm::all_of(op->getOperands(), isSmallConstant) ||
      !hasStaticAttributes(op))
    return {};
  return materializeOrLeave(builder, op,
                            Evaluator().evaluate(op->getResult(0)));
}

Value foldMapOfFills(OpBuilder &builder, MapOp map) {
  SmallVector<Literal> scalars;
  for (Value input : map.getInputs()) {
    auto fill = input.getDefiningOp<FillOp>();
    if (!fill)
      return {};
    scalars.push_back(Literal::splat(elementTypeOf(fill), {}, fill.getValue()));
  }
  std::optional<Literal> value = llvm::expectedToOptional(
      evaluateBody(*map.getBody(), scalars, elementTypeOf(map), {}));
  if (!value)
    return {};
  return FillOp::create(builder, map.getLoc(), map.getType(),
                        value->splatValue());
}

/// Whether `view` is a reshape in all but name: it moves axes of extent 1.
bool keepsOrder(ViewOp view) {
  ArrayRef<SymInt> from = shapeOf(view.getSource()), to = shapeOf(view);
  Index coordinates = coordinatesOf(to);
  return numElements(from) == numElements(to) &&
         linearize(sourceIndex(view, coordinates), from) ==
             linearize(coordinates, to);
}

/// Folds a view or a reshape into what it reads.
Value foldMovement(OpBuilder &builder, Operation *op) {
  Value source = op->getOperand(0);
  TensorType type = typeOf(op->getResult(0));
  Location location = op->getLoc();
  if (auto fill = source.getDefiningOp<FillOp>())
    return FillOp::create(builder, location, type, fill.getValue());

  Index coordinates = coordinatesOf(type.getShape());
  Index from = sourceIndex(op, coordinates);
  if (type == source.getType() && from == coordinates)
    return source;

  if (auto iota = source.getDefiningOp<IotaOp>(); iota && isa<ViewOp>(op))
    return IotaOp::create(builder, location, type, makeMap(iota.valueAt(from)));
  if (isa<ReshapeOp>(op)) {
    if (auto inner = source.getDefiningOp<ReshapeOp>())
      return ReshapeOp::create(builder, location, type, inner.getSource());
    if (auto inner = source.getDefiningOp<ViewOp>(); inner && keepsOrder(inner))
      return ReshapeOp::create(builder, location, type, inner.getSource());
  } else if (auto inner = source.getDefiningOp<ViewOp>()) {
    return ViewOp::create(builder, location, type, inner.getSource(),
                          makeMap(sourceIndex(inner, from)));
  }
  return {};
}

Value foldIdentity(OpBuilder &builder, Operation *op) {
  return TypeSwitch<Operation *, Value>(op)
      .Case<ViewOp, ReshapeOp>([&](auto) { return foldMovement(builder, op); })
      .Case([&](StretchOp stretch) -> Value {
        if (auto fill = stretch.getSource().getDefiningOp<FillOp>())
          return FillOp::create(builder, op->getLoc(), stretch.getType(),
                                fill.getValue());
        return {};
      })
      .Case([&](MapOp map) { return foldMapOfFills(builder, map); })
      .Case<ConcatOp, PadOp, ReduceOp>([&](auto) {
        // Nothing was added, or there is nothing to combine.
        for (Value operand : op->getOperands())
          if (operand.getType() == op->getResult(0).getType())
            return operand;
        return Value();
      })
      .Default(Value());
}

} // namespace

Value fold(OpBuilder &builder, Operation *op) {
  if (!isa<GraphOp>(op))
    return {};
  if (Value folded = foldIdentity(builder, op))
    return folded;
  if (Value folded = foldConstants(builder, op))
    return folded;
  return op->getNumOperands() > 0 ? foldSizes(builder, op) : Value();
}

Value materialize(OpBuilder &builder, Location location,
                  const Literal &literal) {
  if (TypedAttr value = literal.splatValue())
    return FillOp::create(builder, location, literal.tensorType(), value);
  return ConstantOp::create(builder, location, literal.tensorType(),
                            literal.toAttribute());
}

std::optional<Shape> knownIntegers(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op || !elementTypeOf(value).isInteger() || !isList(value))
    return std::nullopt;
  if (auto sizes = dyn_cast<SizesOp>(op))
    return Shape(sizes.getValues());
  if (!WeightAnalysis().isConstant(value))
    return std::nullopt;
  std::optional<Literal> literal =
      llvm::expectedToOptional(Evaluator().evaluate(value));
  return literal ? std::optional(join(literal->values<int64_t>()))
                 : std::nullopt;
}

std::optional<std::vector<double>> knownReals(Value value) {
  if (!isList(value) || !WeightAnalysis().isConstant(value))
    return std::nullopt;
  std::optional<Literal> literal =
      llvm::expectedToOptional(Evaluator().evaluate(value));
  return literal ? std::optional(literal->values<double>()) : std::nullopt;
}

std::optional<double> knownReal(Value value) {
  if (auto fill = value.getDefiningOp<FillOp>())
    if (auto real = dyn_cast<FloatAttr>(fill.getValue()))
      return real.getValueAsDouble();
  return std::nullopt;
}

bool isUniformAlong(Value value, int64_t axis) {
  if (shapeOf(value)[axis] == 1 || value.getDefiningOp<FillOp>())
    return true;
  auto view = value.getDefiningOp<ViewOp>();
  return view && llvm::none_of(view.getMap(), [&](const SymInt &coordinate) {
           return coordinate.dependsOn(mapVariable(axis));
         });
}

bool WeightAnalysis::isConstant(Value value) {
  // Depth first with a stack of our own: graphs are as deep as they are long.
  SmallVector<Value> pending{value};
  while (!pending.empty()) {
    Value top = pending.back();
    Operation *op = top.getDefiningOp();
    bool constant = isa_and_present<GraphOp>(op) && !isa<KernelOp>(op) &&
                    isStatic(shapeOf(top)) && hasStaticAttributes(op);
    // Kernels compute the masks and positions that are too large to store.
    if (constant && isa<IotaOp>(op))
      constant =
          typeOf(top).getNumElements().constantTerm() <= maxComputedConstant;
    for (unsigned i = 0; constant && i < op->getNumOperands(); ++i) {
      auto found = known.find(op->getOperand(i));
      if (found == known.end())
        pending.push_back(op->getOperand(i));
      constant = found != known.end() && found->second;
    }
    if (pending.back() == top)
      known[pending.pop_back_val()] = constant;
  }
  return known[value];
}

bool WeightAnalysis::isWeight(Value value) {
  if (!isConstant(value) || isa<FillOp, IotaOp>(value.getDefiningOp()))
    return false;
  auto view = value.getDefiningOp<ViewOp>();
  return !view || !view.isBroadcast();
}

} // namespace kerf
