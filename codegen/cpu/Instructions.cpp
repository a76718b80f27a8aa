#include "codegen/cpu/Instructions.h"

#include "ir/Kernels.h"
#include "ir/Shorts.h"

#include "llvm/ADT/StringExtras.h"

namespace kerf::cpu {
namespace {

int64_t bitsOf(Value vector) {
  return getElementTypeOrSelf(vector).getIntOrFloatBitWidth() * widthOf(vector);
}

Value intrinsic(Emitter &e, StringRef name, Type result, ValueRange operands) {
  return e
      .create<LLVM::CallIntrinsicOp>(result, e.builder.getStringAttr(name),
                                     operands)
      ->getResult(0);
}

/// For an instruction that adds to its first operand. `{}` in its name stands
/// for the bits of a vector.
template <const char *Name>
Value accumulate(Emitter &e, Value left, Value right, Value sums) {
  StringRef name = Name;
  std::string sized = name.consume_back("{}")
                          ? formatText("{}{}", name, bitsOf(sums))
                          : name.str();
  return intrinsic(e, sized, sums.getType(), {sums, left, right});
}

/// The one of three names that is for vectors like `sums`.
StringRef byWidth(Value sums, ArrayRef<StringRef> names) {
  return names[llvm::Log2_64(bitsOf(sums) / 128)];
}

Value multiplyShorts(Emitter &e, Value left, Value right, Value sums) {
  return addInPlace(e, sums, multiplyShortPairs(e, left, right));
}

Value multiplySmallPairs(Emitter &e, Value left, Value right, Value sums) {
  Value pairs = multiplyPairs(e, left, right);
  return multiplyShorts(e, pairs, e.constantLike(pairs, 1), sums);
}

constexpr char vpdpbusd[] = "llvm.x86.avx512.vpdpbusd.{}",
               vpdpwssd[] = "llvm.x86.avx512.vpdpwssd.{}",
               vdpbf16ps[] = "llvm.x86.avx512bf16.dpbf16ps.{}",
               usmmla[] = "llvm.aarch64.neon.usmmla",
               usdot[] = "llvm.aarch64.neon.usdot",
               sdot[] = "llvm.aarch64.neon.sdot",
               bfmmla[] = "llvm.aarch64.neon.bfmmla",
               bfdot[] = "llvm.aarch64.neon.bfdot";

constexpr std::array<StringRef, 3> vnni{"avx512vnni avxvnni",
                                        "avx512vnni avxvnni", "avx512vnni"};

using enum Factors;

/// Within a kind of factors, from the fastest. The speeds of x86 are measured,
/// on Zen; those of Arm are its products for each instruction.
// clang-format off
constexpr Instruction table[] = {
  // name        features                        factors     group, speed, temporaries, rows, wantsSignedLhs, emit
  {"vpdpbusd",   vnni,                           UnsignedBySigned, 4, 4,    0, 1, false, accumulate<vpdpbusd>},
  {"vpdpwssd",   vnni,                           Bytes,            2, 2,    0, 1, false, accumulate<vpdpwssd>},
  {"vpmaddubsw", {"ssse3", "avx2", "avx512bw"},  SmallPairs,       4, 1.96, 2, 1, false, multiplySmallPairs},
  {"vpmaddwd",   {"x86", "avx2", "avx512bw"},    Bytes,            2, 1.56, 1, 1, false, multiplyShorts},
  {"vdpbf16ps",  {"avx512bf16", "avx512bf16",
                  "avx512bf16"},                 BFloats,          2, 2,    0, 1, false, accumulate<vdpbf16ps>},

  {"usmmla",     {"i8mm"},                       UnsignedBySigned, 8, 8,    0, 2, false, accumulate<usmmla>},
  {"usdot",      {"i8mm"},                       UnsignedBySigned, 4, 4,    0, 1, false, accumulate<usdot>},
  {"sdot",       {"dotprod"},                    UnsignedBySigned, 4, 3.5,  1, 1, true,  accumulate<sdot>},
  {"bfmmla",     {"bf16"},                       BFloats,          4, 4,    0, 2, false, accumulate<bfmmla>},
  {"bfdot",      {"bf16"},                       BFloats,          2, 2,    0, 1, false, accumulate<bfdot>},
};
// clang-format on

bool applies(const Instruction &row, Factors factors, const Target &target) {
  bool suits =
      row.factors == BFloats ? factors == BFloats : row.factors <= factors;
  StringRef needs = row.features[llvm::Log2_64(target.vectorBytes / 16)];
  return suits && llvm::any_of(llvm::split(needs, ' '), [&](StringRef feature) {
           return feature == "x86" ? target.isX86() : target.has(feature);
         });
}

} // namespace

Value multiplyPairs(Emitter &e, Value left, Value right) {
  StringRef name = byWidth(left, {"llvm.x86.ssse3.pmadd.ub.sw.128",
                                  "llvm.x86.avx2.pmadd.ub.sw",
                                  "llvm.x86.avx512.pmaddubs.w.512"});
  return intrinsic(e, name, widen(e.builder.getI16Type(), widthOf(left) / 2),
                   {left, right});
}

Value multiplyShortPairs(Emitter &e, Value left, Value right) {
  StringRef name =
      byWidth(left, {"llvm.x86.sse2.pmadd.wd", "llvm.x86.avx2.pmadd.wd",
                     "llvm.x86.avx512.pmaddw.d.512"});
  return intrinsic(e, name, widen(e.i32, widthOf(left) / 2), {left, right});
}

Value addInPlace(Emitter &e, Value sums, Value terms) {
  char width = getElementTypeOrSelf(sums).isInteger(16) ? 'w' : 'd';
  std::string text = e.context.cpu->has("avx")
                         ? formatText("vpadd{} $2, $0, $0", width)
                         : formatText("padd{} $2, $0", width);
  return e
      .create<LLVM::InlineAsmOp>(sums.getType(), ValueRange{sums, terms}, text,
                                 "=v,0,v", /*has_side_effects=*/true,
                                 /*is_align_stack=*/false,
                                 LLVM::TailCallKind::None,
                                 LLVM::AsmDialectAttr(), ArrayAttr())
      .getRes();
}

Factors factorsIn(Operation *contraction) {
  Type lhs = elementTypeOf(contraction->getOperand(0)),
       rhs = elementTypeOf(contraction->getOperand(1));
  if (mayMultiplyShorts(contraction))
    return Bytes;
  if (!lhs.isInteger(8))
    return lhs.isBF16() ? BFloats : Any;
  if (!isUnsigned(lhs) || isUnsigned(rhs))
    return Bytes;
  return contraction->hasAttr(smallPairsAttribute) ? SmallPairs
                                                   : UnsignedBySigned;
}

const Instruction *findInstruction(Factors factors, int64_t group,
                                   const Target &target) {
  for (const Instruction &row : table)
    if (row.group == group && applies(row, factors, target))
      return &row;
  return nullptr;
}

const Instruction *fastestInstruction(Factors factors, const Target &target) {
  for (const Instruction &row : table)
    if (applies(row, factors, target))
      return &row;
  return nullptr;
}

} // namespace kerf::cpu
