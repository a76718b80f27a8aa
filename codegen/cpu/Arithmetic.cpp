#include "codegen/cpu/Arithmetic.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace kerf::cpu {
namespace {

bool hasVnni(const Target &target) {
  return target.has("avx512vnni") ||
         (target.has("avxvnni") && target.vectorBytes <= 32);
}

Value loadVector(Emitter &e, Type element, int64_t count, const Pointer &from) {
  return e.create<LLVM::LoadOp>(widen(element, count), e.address(from),
                                byteWidthOf(from.element));
}

/// LLVM would regroup the additions of several steps, or move sums between
/// registers, and a tile has none to spare. In assembly, each sum stays put.
Value addInPlace(Emitter &e, Value sums, Value terms, const Target &target) {
  return e
      .create<LLVM::InlineAsmOp>(
          sums.getType(), ValueRange{sums, terms},
          target.has("avx") ? "vpaddd $2, $0, $0" : "paddd $2, $0", "=v,0,v",
          /*has_side_effects=*/true, /*is_align_stack=*/false,
          LLVM::TailCallKind::None, LLVM::AsmDialectAttr(), ArrayAttr())
      .getRes();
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

Arithmetic::Arithmetic(Emitter &e, const Target &target)
    : lhs(e.f32), rhs(e.f32), sum(e.f32), target(&target) {}

Arithmetic::Arithmetic(Operation *anchor, int64_t group, const Target &target)
    : lhs(elementTypeOf(anchor->getOperand(0))),
      rhs(elementTypeOf(anchor->getOperand(1))), sum(sumTypeOf(lhs)),
      group(group), target(&target) {
  if (group == 1)
    lhs = sum;
  else if (group == 2 && lhs.isInteger())
    lhs = IntegerType::get(anchor->getContext(), 16);
}

Choice Arithmetic::groupChoice(Operation *anchor) {
  Type lhs = elementTypeOf(anchor->getOperand(0)),
       rhs = elementTypeOf(anchor->getOperand(1));
  Choice choice{1};
  if (lhs.isBF16() || lhs.isInteger(8))
    choice.values.push_back(2);
  if (lhs.isUnsignedInteger(8) && !isUnsigned(rhs))
    choice.values.push_back(4);
  return choice;
}

int64_t Arithmetic::bestGroup(Operation *anchor, const Target &target) {
  Choice choice = groupChoice(anchor);
  for (int64_t group : llvm::reverse(choice.values))
    if (!Arithmetic(anchor, group, target).intrinsic().empty())
      return group;
  return 1;
}

std::string Arithmetic::intrinsic() const {
  int64_t bits = 8 * target->vectorBytes;
  if (group == 1 || !target->isX86())
    return "";
  if (sum.isFloat())
    return target->has("avx512bf16")
               ? formatText("llvm.x86.avx512bf16.dpbf16ps.{}", bits)
               : "";
  if (group == 4)
    return hasVnni(*target) ? formatText("llvm.x86.avx512.vpdpbusd.{}", bits)
                            : "";
  if (bits == 512)
    return target->has("avx512bw") ? "llvm.x86.avx512.pmaddw.d.512" : "";
  if (bits == 256)
    return target->has("avx2") ? "llvm.x86.avx2.pmadd.wd" : "";
  return "llvm.x86.sse2.pmadd.wd";
}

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

Value Arithmetic::loadLhs(Emitter &e, const Pointer &from) const {
  if (group == 1)
    return e.spread(e.load(from), lanes());
  Value word = loadVector(e, e.i32, 1, from);
  Type element = lhs.isBF16() ? lhs : scalarTypeOf(lhs);
  return e.create<LLVM::BitcastOp>(widen(element, group * lanes()),
                                   e.spread(word, lanes()));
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

Value Arithmetic::multiplyAdd(Emitter &e, Value left, Value right,
                              Value sums) const {
  if (group == 1)
    return emitMultiplyAdd(e, left, right, sums);
  std::string name = intrinsic();
  if (name.empty()) {
    for (int64_t member = 0; member < group; ++member)
      sums = emitMultiplyAdd(
          e, memberOf(e, left, member, lhs, lanes()),
          memberOf(e, right, member, group == 2 ? lhs : rhs, lanes()), sums);
    return sums;
  }
  auto call = [&](ValueRange operands) -> Value {
    return e
        .create<LLVM::CallIntrinsicOp>(sums.getType(),
                                       e.builder.getStringAttr(name), operands)
        ->getResult(0);
  };
  if (!lhs.isInteger(16))
    return call({sums, left, right});
  return addInPlace(e, sums, call({left, right}), *target);
}

} // namespace kerf::cpu
