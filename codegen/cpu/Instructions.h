// The table of instructions that a register tile can multiply with. Each 32-bit
// lane of a tile's sums takes a *group* of consecutive products at a step. A
// schedule names the group, and gets the first row that has it, suits the
// factors and is on the CPU.
//
// No row saturates on the factors that it suits, so integer sums are the same
// on all CPUs.

#pragma once

#include "codegen/emit/Emitter.h"

namespace kerf::cpu {

/// What is known of the two factors. Each kind of bytes is also all before it.
enum class Factors : uint8_t {
  Any,
  BFloats,
  Bytes, // Of either sign, widened to 16 bits; or the shorts of ir/Shorts.h.
  UnsignedBySigned,
  SmallPairs // See `smallPairsAttribute`.
};
Factors factorsIn(Operation *contraction);

struct Instruction {
  StringRef name;
  /// What the CPU needs, for vectors of 16, 32 and 64 bytes. Either of two
  /// words will do.
  std::array<StringRef, 3> features;
  Factors factors;
  int64_t group;
  /// Its products in the time that an f32 FMA takes for one.
  double speed;
  /// The registers that it needs beside those of its operands.
  int64_t temporaries = 0;
  /// The rows of the tile that it multiplies at once. With two, `left` has both
  /// groups, and each sum is a square: two rows by two columns.
  int64_t rows = 1;
  /// It takes lhs as signed. The tile flips the top bits, and makes up for
  /// that.
  bool wantsSignedLhs = false;
  Value (*emit)(Emitter &e, Value left, Value right, Value sums) = nullptr;
};

/// Null if `target` has none.
const Instruction *findInstruction(Factors factors, int64_t group,
                                   const Target &target);
/// x86's products of unsigned by signed bytes, added in pairs to 16 bits. They
/// saturate.
Value multiplyPairs(Emitter &e, Value left, Value right);
/// x86's products of 16-bit integers, added in pairs to 32 bits.
Value multiplyShortPairs(Emitter &e, Value left, Value right);
/// Adds integers on x86. LLVM would regroup the additions of several steps, or
/// move sums between registers, and a tile has none to spare.
Value addInPlace(Emitter &e, Value sums, Value terms);

/// Null if none beats plain arithmetic.
const Instruction *fastestInstruction(Factors factors, const Target &target);

} // namespace kerf::cpu
