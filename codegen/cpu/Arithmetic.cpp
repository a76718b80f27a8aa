#include "codegen/cpu/Arithmetic.h"

#include "ir/Shorts.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace kerf::cpu {
namespace {

using Values = Emitter::Values;

Value loadVector(Emitter &e, Type element, int64_t count, const Pointer &from) {
  return e.create<LLVM::LoadOp>(widen(element, count), e.address(from),
                                byteWidthOf(from.element));
}

/// Member `member` of each lane's group, as a sum's type.
Value memberOf(Emitter &e, Value groups, int64_t member, Type element,
               int64_t lanes) {
  int64_t group = widthOf(groups) / lanes;
  Axes picks;
  for (int64_t lane = 0; lane < lanes; ++lane)
    picks.push_back(lane * group + member);
  Value picked = e.create<vector::ShuffleOp>(groups, groups, picks);
  if (element.isBF16())
    return e.create<arith::ExtFOp>(widen(e.f32, lanes), picked);
  return isUnsigned(element) ? emitFactor(e, picked, element)
                             : e.resize(picked, e.i32);
}

} // namespace

Arithmetic::Arithmetic(Operation *anchor, int64_t group, const Target &target)
    : lhs(elementTypeOf(anchor->getOperand(0))),
      rhs(elementTypeOf(anchor->getOperand(1))), sum(sumTypeOf(lhs)),
      group(group), target(&target),
      instruction(findInstruction(factorsIn(anchor), group, target)) {
  Builder types(anchor);
  if (group == 1)
    lhs = sum;
  else if (mayMultiplyShorts(anchor))
    *this = {types.getI16Type(), target};
  else if (group == 2 && lhs.isInteger())
    lhs = types.getI16Type();
}

Arithmetic::Arithmetic(Type factors, const Target &target)
    : lhs(factors), rhs(factors),
      sum(factors.isFloat() ? sumTypeOf(factors)
                            : IntegerType::get(factors.getContext(), 32)),
      group(byteWidthOf(sum) / byteWidthOf(factors)), target(&target),
      instruction(
          findInstruction(factors.isFloat() ? Factors::BFloats : Factors::Bytes,
                          group, target)) {}

Choice Arithmetic::groupChoice(Operation *anchor, const Target &target) {
  Factors factors = factorsIn(anchor);
  int64_t most = factors == Factors::Any                ? 1
                 : factors >= Factors::UnsignedBySigned ? 4
                                                        : 2;
  // Arm's instructions for two rows take twice as many.
  bool doubles = !target.isX86() && most > 1 && factors != Factors::Bytes;
  return Choice::powersOfTwo(1, doubles ? 2 * most : most);
}

int64_t Arithmetic::bestGroup(Operation *anchor, const Target &target) {
  const Instruction *fastest = fastestInstruction(factorsIn(anchor), target);
  return fastest ? fastest->group : 1;
}

double Arithmetic::stepCost() const {
  if (instruction)
    return double(group) / instruction->speed;
  // Each member of a group is picked out, widened and multiplied.
  return group > 1 ? 2 * double(group) : 1;
}

double Arithmetic::wideningCycles() const {
  // It takes one of four units.
  return byteWidthOf(rhs) == 1 && group < 4 ? 0.25 : 0;
}

int64_t Arithmetic::temporaries() const {
  bool isFused = !target->isX86() || (sum.isFloat() && target->has("fma"));
  return instruction ? instruction->temporaries : !isFused;
}

bool Arithmetic::fits(int64_t rows, int64_t columns) const {
  // The sums, a line of rhs, and one element of lhs.
  return (heldRows(rows) + (takesTwoRows() ? 2 : 1)) * (columns / lanes()) + 1 +
             temporaries() <=
         target->vectorRegisters;
}

//===- Operands -----------------------------------------------------------===//

Type Arithmetic::groupType() const {
  return group == 1
             ? rhs
             : IntegerType::get(rhs.getContext(), 8 * byteWidthOf(rhs) * group);
}

Value Arithmetic::shiftIntoGroup(Emitter &e, Value value,
                                 int64_t member) const {
  int64_t bits = 8 * byteWidthOf(rhs), width = widthOf(value);
  if (rhs.isBF16())
    value = e.create<arith::BitcastOp>(
        widen(e.builder.getI16Type(), width),
        e.create<arith::TruncFOp>(widen(rhs, width), value));
  value = e.create<arith::ExtUIOp>(widen(groupType(), width), value);
  return e.create<arith::ShLIOp>(value,
                                 e.constantLike(value, double(member * bits)));
}

Value Arithmetic::packGroup(
    Emitter &e, const SymInt &step, const SymInt &depth, const Lanes &lanes,
    function_ref<Value(const SymInt &, const Lanes &)> member) const {
  if (group == 1)
    return member(step, lanes);
  Type scalar = scalarTypeOf(rhs);
  Value word;
  for (int64_t number = 0; number < group; ++number) {
    SymInt k = step * group + number;
    Value bits = e.guarded(
        Bound{k, depth}, lanes, scalar,
        [&](const Lanes &in) { return member(k, in); },
        [&](const Lanes &) { return e.zero(scalar); });
    word = e.combine<arith::OrIOp>(word, shiftIntoGroup(e, bits, number));
  }
  return word;
}

Value Arithmetic::loadRhs(Emitter &e, const Pointer &from) const {
  if (group == 1) {
    Lanes all = e.makeLanes(lanes(), lanes());
    return emitFactor(e, e.load(from + all.id, all), from.element);
  }
  Value groups = loadVector(e, rhs.isBF16() ? rhs : scalarTypeOf(rhs),
                            group * lanes(), from);
  if (!lhs.isInteger(16))
    return groups;
  return isUnsigned(rhs)
             ? e.create<arith::ExtUIOp>(widen(lhs, widthOf(groups)), groups)
             : e.resize(groups, lhs);
}

Value Arithmetic::loadWord(Emitter &e, const Pointer &from) const {
  return loadVector(e, e.builder.getIntegerType(8 * byteWidthOf(lhs) * group),
                    1, from);
}

Value Arithmetic::loadLhs(Emitter &e, const Pointer &from) const {
  if (group == 1)
    return e.spread(e.load(from), lanes());
  Type element = lhs.isBF16() ? lhs : scalarTypeOf(lhs);
  Value groups = e.create<LLVM::BitcastOp>(
      widen(element, group * lanes()), e.spread(loadWord(e, from), lanes()));
  return flipsLhs()
             ? e.create<arith::XOrIOp>(groups, e.constantLike(groups, INT8_MIN))
             : groups;
}

//===- Steps --------------------------------------------------------------===//

Value Arithmetic::multiplyAdd(Emitter &e, Value left, Value right,
                              Value sums) const {
  if (instruction)
    return instruction->emit(e, left, right, sums);
  if (group == 1)
    return emitMultiplyAdd(e, left, right, sums);
  for (int64_t member = 0; member < group; ++member)
    sums = emitMultiplyAdd(
        e, memberOf(e, left, member, lhs, lanes()),
        memberOf(e, right, member, group == 2 ? lhs : rhs, lanes()), sums);
  return sums;
}

/// A flipped lhs is 128 too small. One more row, of flipped zeros, sums what
/// that takes from each column.
int64_t Arithmetic::heldRows(int64_t rows) const {
  return takesTwoRows() ? rows + rows % 2 : rows + flipsLhs();
}

void Arithmetic::step(Emitter &e, ArrayRef<Pointer> left, ArrayRef<Value> right,
                      MutableArrayRef<Value> sums) const {
  if (takesTwoRows())
    return stepByTwoRows(e, left, right, sums);
  for (size_t row = 0; row < sums.size() / right.size(); ++row) {
    Value factor = row < left.size() ? loadLhs(e, left[row])
                                     : e.constantLike(right[0], INT8_MIN);
    for (auto [column, sum] :
         llvm::zip(right, sums.drop_front(row * right.size())))
      sum = multiplyAdd(e, factor, column, sum);
  }
}

/// Where the upper row would have its sums, both rows have those of a vector's
/// first two columns. Those of its last two take the lower row's place.
void Arithmetic::stepByTwoRows(Emitter &e, ArrayRef<Pointer> left,
                               ArrayRef<Value> right,
                               MutableArrayRef<Value> sums) const {
  int64_t half = 2 * group;
  for (size_t row = 0; row < left.size(); row += 2) {
    Values words{loadWord(e, left[row]),
                 loadWord(e, left[std::min(row + 1, left.size() - 1)])};
    Value both = e.create<LLVM::BitcastOp>(
        widen(getElementTypeOrSelf(right[0]), half),
        e.create<vector::FromElementsOp>(widen(e.i64, 2), words));
    for (auto [vector, columns] : llvm::enumerate(right)) {
      for (int64_t side : {0, 1}) {
        Value two = e.create<vector::ShuffleOp>(
            columns, columns, axisRange(side * half, (side + 1) * half));
        Value &square = sums[(row + side) * right.size() + vector];
        square = multiplyAdd(e, both, two, square);
      }
    }
  }
}

Values Arithmetic::settle(Emitter &e, Values sums, int64_t rows) const {
  int64_t vectors = std::ssize(sums) / heldRows(rows);
  Values settled;
  for (int64_t i = 0; i < rows * vectors; ++i) {
    if (takesTwoRows()) {
      int64_t isLower = i / vectors % 2, upper = i - isLower * vectors;
      settled.push_back(e.create<vector::ShuffleOp>(
          sums[upper], sums[upper + vectors],
          isLower ? Axes{2, 3, 6, 7} : Axes{0, 1, 4, 5}));
    } else if (flipsLhs()) {
      settled.push_back(
          e.create<arith::SubIOp>(sums[i], sums[rows * vectors + i % vectors]));
    } else {
      settled.push_back(sums[i]);
    }
  }
  return settled;
}

} // namespace kerf::cpu
