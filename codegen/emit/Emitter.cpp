// Functions, constants and integers. Control.cpp and Memory.cpp have the rest.

#include "codegen/emit/Emitter.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/xxhash.h"

namespace kerf {

int64_t widthOf(Value value) {
  auto vector = dyn_cast<VectorType>(value.getType());
  return vector ? vector.getNumElements() : 1;
}

Type widen(Type scalar, int64_t width) {
  return width == 1 ? scalar : VectorType::get(width, scalar);
}

SmallVector<Bound> boundsOf(ArrayRef<SymInt> index, ArrayRef<SymInt> shape) {
  SmallVector<Bound> bounds;
  for (auto [coordinate, extent] : llvm::zip_equal(index, shape))
    bounds.push_back({coordinate, extent});
  return bounds;
}

SmallVector<Bound> paddingBounds(const Window &window,
                                 ArrayRef<SymInt> position, Value source) {
  SmallVector<Bound> bounds;
  for (int64_t axis = 0; axis < window.rank(); ++axis)
    if (window.before[axis] != 0 || window.after[axis] != 0)
      bounds.push_back({position[axis], shapeOf(source)[axis + 1]});
  return bounds;
}

int64_t alignmentOf(const SymInt &value, int64_t limit) {
  while (limit > 1 && mod(value, limit) != 0)
    limit /= 2;
  return limit;
}

Span evenPart(const SymInt &total, const SymInt &parts, const SymInt &part) {
  SymInt first = floorDiv(total * part, parts);
  return {first, floorDiv(total * (part + 1), parts) - first};
}

LLVM::LLVMFuncOp ModuleContext::function(StringRef name, Type result,
                                         ArrayRef<Type> arguments) {
  if (auto existing = module.lookupSymbol<LLVM::LLVMFuncOp>(name))
    return existing;
  OpBuilder builder = OpBuilder::atBlockEnd(module.getBody());
  Type returned =
      result ? result : LLVM::LLVMVoidType::get(module.getContext());
  return LLVM::LLVMFuncOp::create(
      builder, module.getLoc(), name,
      LLVM::LLVMFunctionType::get(returned, arguments));
}

Emitter::Emitter(ModuleContext &context, LLVM::LLVMFuncOp function,
                 Type indexType, std::nullptr_t)
    : context(context), builder(function.getContext()),
      f32(builder.getF32Type()), i32(builder.getI32Type()),
      i64(builder.getI64Type()),
      pointerType(LLVM::LLVMPointerType::get(function.getContext())),
      indexType(indexType), function(function),
      location(builder.getUnknownLoc()) {
  function.setLinkage(LLVM::Linkage::Internal);
  builder.setInsertionPointToEnd(function.addEntryBlock(builder));
}

Emitter::Emitter(ModuleContext &context, LLVM::LLVMFuncOp function,
                 unsigned dimensionsAt)
    : Emitter(context, function, IntegerType::get(function.getContext(), 64),
              nullptr) {
  dimensions = argument(dimensionsAt);
  for (auto [slot, dimension] : llvm::enumerate(context.dimensions))
    known.push_back({dimension.terms()[0].factors[0],
                     load({dimensions, i64, int64_t(slot)})});
}

Emitter::Emitter(ModuleContext &context, LLVM::LLVMFuncOp function,
                 Type indexType)
    : Emitter(context, function, indexType, nullptr) {
  for (auto [dimension, size] :
       llvm::zip(context.dimensions,
                 function.getArguments().take_back(context.dimensions.size())))
    known.push_back({dimension.terms()[0].factors[0], resize(size, indexType)});
}

Value Emitter::constantLike(Value like, double value) {
  return spread(constant(scalarAttribute(getElementTypeOrSelf(like), value)),
                widthOf(like));
}

Value Emitter::text(StringRef contents) {
  std::string name = formatText("text.{:#x}", llvm::xxh3_64bits(contents));
  if (!context.module.lookupSymbol(name)) {
    OpBuilder top = OpBuilder::atBlockBegin(context.module.getBody());
    LLVM::GlobalOp::create(
        top, location,
        LLVM::LLVMArrayType::get(top.getI8Type(), contents.size() + 1),
        /*isConstant=*/true, LLVM::Linkage::Private, name,
        top.getStringAttr(contents.str() + '\0'));
  }
  return create<LLVM::AddressOfOp>(pointerType, name);
}

Value Emitter::call(StringRef name, Type result, ValueRange arguments) {
  LLVM::LLVMFuncOp callee =
      context.function(name, result, llvm::to_vector(arguments.getTypes()));
  return create<LLVM::CallOp>(callee, arguments).getResult();
}

Value Emitter::spread(Value value, int64_t width) {
  if (widthOf(value) >= width)
    return value;
  return create<vector::BroadcastOp>(widen(value.getType(), width), value);
}

//===- Integers -----------------------------------------------------------===//

Value Emitter::resize(Value value, Type scalar) {
  unsigned from = getElementTypeOrSelf(value).getIntOrFloatBitWidth(),
           to = scalar.getIntOrFloatBitWidth();
  Type type = widen(scalar, widthOf(value));
  if (from < to)
    return create<arith::ExtSIOp>(type, value);
  return from > to ? create<arith::TruncIOp>(type, value) : value;
}

Value Emitter::divide(const Atom &atom, Type type) {
  // Only an empty tensor has a divisor of 0, but the division must not trap.
  Value divisor = integer(max(atom.rhs, 1), type),
        dividend = integer(atom.lhs, type);
  bool isQuotient = atom.kind == Atom::Kind::FloorDiv;
  // No CPU divides vectors of integers, but these are exact in f64.
  constexpr int64_t exact = int64_t(1) << 52;
  bool takesFloats = context.cpu && widthOf(dividend) > 1 &&
                     !atom.rhs.isConstant() && atom.lhs.range().max < exact &&
                     atom.lhs.range().min > -exact;
  auto quotientOf = [&](Value natural) -> Value {
    if (!takesFloats)
      return combine<arith::DivUIOp>(natural, divisor);
    auto real = [&](Value whole) {
      return create<arith::SIToFPOp>(
          widen(builder.getF64Type(), widthOf(whole)), whole);
    };
    Value left = real(natural);
    return create<arith::FPToSIOp>(natural.getType(),
                                   combine<arith::DivFOp>(left, real(divisor)));
  };
  Value quotient;
  if (provablyLessEqual(0, atom.lhs)) {
    if (!isQuotient && !takesFloats)
      return combine<arith::RemUIOp>(dividend, divisor);
    quotient = quotientOf(dividend);
  } else {
    // A negative x has the quotient ~(~x / d).
    Value sign = combine<arith::ShRSIOp>(
        dividend, integer(type.getIntOrFloatBitWidth() - 1, type));
    quotient = combine<arith::XOrIOp>(
        quotientOf(combine<arith::XOrIOp>(dividend, sign)), sign);
  }
  return isQuotient ? quotient
                    : combine<arith::SubIOp>(
                          dividend, combine<arith::MulIOp>(quotient, divisor));
}

Value Emitter::lookUp(const Atom &atom, Type type) const {
  for (const Known &entry : llvm::reverse(known)) {
    if (!entry.atom)
      break;
    if (compare(*entry.atom, atom) == 0 &&
        (!type || getElementTypeOrSelf(entry.value) == type))
      return entry.value;
  }
  return {};
}

Value Emitter::atomValue(const AtomRef &atom, Type type) {
  Value value = lookUp(*atom, atom->isSymbol() ? Type() : type);
  if (value)
    return resize(value, type);
  assert(atom->kind != Atom::Kind::Index &&
         "an index is used outside its loop");
  if (atom->isSymbol()) {
    value = load({dimensions, i64,
                  llvm::find(context.dimensions, SymInt(atom)) -
                      context.dimensions.begin()});
  } else if (atom->kind == Atom::Kind::FloorDiv ||
             atom->kind == Atom::Kind::Mod) {
    value = divide(*atom, type);
    // LLVM's strength reduction would otherwise divide again in inner loops.
    if (context.cpu && !atom->rhs.isConstant())
      value = create<LLVM::FreezeOp>(value);
  } else {
    Value lhs = integer(atom->lhs, type), rhs = integer(atom->rhs, type);
    if (atom->kind == Atom::Kind::Broadcast)
      value = create<arith::SelectOp>(
          create<arith::CmpIOp>(arith::CmpIPredicate::eq, lhs,
                                constantLike(lhs, 1)),
          rhs, lhs);
    else
      value = atom->kind == Atom::Kind::Min ? combine<arith::MinSIOp>(lhs, rhs)
                                            : combine<arith::MaxSIOp>(lhs, rhs);
  }
  known.push_back({atom, value});
  return value;
}

Value Emitter::integer(const SymInt &value, Type type) {
  auto number = [&](int64_t n) {
    return constant(builder.getIntegerAttr(
        type, llvm::SignExtend64(n, type.getIntOrFloatBitWidth())));
  };
  // A 32-bit index does not wrap, so its constant can move into an address.
  auto accumulate = [&]<typename Op>(Value a, Value b, Op) {
    Value result = combine<Op>(a, b);
    if (a && b && type != i64)
      result.getDefiningOp<Op>().setOverflowFlags(
          arith::IntegerOverflowFlags::nsw);
    return result;
  };
  // Outer loops' terms come first, so that their sum can be hoisted, and the
  // constant comes last, where an addressing mode can take it.
  SmallVector<SymInt::Term> terms(value.terms());
  llvm::stable_sort(terms, [](const SymInt::Term &a, const SymInt::Term &b) {
    return innermostIndex(SymInt(a)) < innermostIndex(SymInt(b));
  });
  Value sum;
  for (const SymInt::Term &term : terms) {
    Value product = term.coefficient == 1 ? Value() : number(term.coefficient);
    for (const AtomRef &atom : term.factors)
      product = accumulate(product, atomValue(atom, type), arith::MulIOp());
    sum = accumulate(sum, product, arith::AddIOp());
  }
  if (sum && value.constantTerm() == 0)
    return sum;
  return accumulate(sum, number(value.constantTerm()), arith::AddIOp());
}

Value Emitter::integer(const SymInt &value) {
  return integer(value, indexType);
}

Value Emitter::wideInteger(const SymInt &value) { return integer(value, i64); }

void Emitter::precompute(const SymInt &value) {
  for (const SymInt::Term &term : value.terms()) {
    for (const AtomRef &atom : term.factors) {
      if (!SymInt(atom).anySymbol([&](const Atom &s) { return !lookUp(s); }))
        atomValue(atom, indexType);
      else if (!atom->isSymbol())
        precompute(atom->lhs);
    }
  }
}

SymInt Emitter::bind(Value value, const SymInt &extent) {
  if (widthOf(value) > 1)
    varyingIndices.insert(nextIndex);
  SymInt index = probe(extent);
  if (!index.isConstant())
    known.push_back({index.terms()[0].factors[0], value});
  return index;
}

SymInt Emitter::assume(const SymInt &value, const SymInt &extent) {
  bool isSimple =
      value.isConstant() || (value.asAtom() && value.asAtom()->isSymbol() &&
                             provablyLess(value, extent));
  return isSimple ? value : bind(integer(value), extent);
}

bool Emitter::isVarying(const SymInt &value) const {
  return value.anySymbol([&](const Atom &symbol) {
    return symbol.kind == Atom::Kind::Index &&
           varyingIndices.contains(symbol.id);
  });
}

Value Emitter::isNonNegative(const SymInt &value, const Lanes &lanes) {
  // Only so many first or last lanes can be, and 32 bits tell those apart.
  if (context.cpu && lanes.width > 1 && isVarying(value)) {
    std::optional<SymInt> step = laneStride(value, lanes);
    SymInt first = lanes.inFirst(value);
    auto firstOf = [&](const SymInt &count) {
      return firstLanes(lanes.width, min(max(count, 0), lanes.width));
    };
    if (step == -1)
      return firstOf(first + 1);
    if (step == 1) {
      Value negative = firstOf(-first);
      return create<arith::XOrIOp>(negative, constantLike(negative, 1));
    }
  }
  Value number = integer(value);
  return create<arith::CmpIOp>(arith::CmpIPredicate::sge, number,
                               constantLike(number, 0));
}

Value Emitter::holds(ArrayRef<Bound> bounds, const Lanes &lanes) {
  Value all;
  for (const Bound &bound : bounds) {
    for (SymInt slack : {bound.index, bound.extent - 1 - bound.index}) {
      if (provablyLessEqual(0, slack))
        continue;
      // A border that falls between vectors is one test for all lanes.
      for (const SymInt &coarse : {floorDiv(slack, lanes.width),
                                   -1 - floorDiv(-1 - slack, lanes.width)})
        if (isVarying(slack) && !isVarying(coarse))
          slack = coarse;
      all = combine<arith::AndIOp>(all, isNonNegative(slack, lanes));
    }
  }
  return all;
}

} // namespace kerf
