// Products of a packed matrix's codes and a lhs that is rounded to bytes.
//
// The depth comes in *chunks*, each within one block of the matrix. A chunk's
// products are summed exactly, four in each lane at a *step*, and then scaled:
//
//     sums += scale * lhsScale * (codes . bytes - zero * sum(bytes))
//
// Without an instruction for that, x86 sums a whole chunk in 16 bits, which has
// room for codes of 4 bits. One of 8 then counts as two, in *planes*.

#pragma once

#include "codegen/cpu/Instructions.h"
#include "codegen/emit/Scalars.h"

namespace kerf::cpu {

/// Adding it rounds a small f32 to a whole one, in the sum's lowest bits.
inline constexpr double roundingShift = 0x1.8p23;

/// The depth that a kernel takes at once; 0 if the blocks of `matrix` have
/// none.
int64_t chunkOf(UnpackOp matrix);

class ByteProducts {
public:
  /// Whether `matrix` allows them, and `target` has instructions for them.
  static bool suit(UnpackOp matrix, const Target &target);
  ByteProducts(UnpackOp matrix, const Target &target);

  const int64_t chunk, steps;
  int64_t planes = 1;

  /// A row of lhs. Each chunk has two `factors`: its scale, and what a zero
  /// point adds to its products: the sole one, or else one of 1.
  struct Row {
    Pointer bytes, factors;
  };
  /// Rounds so many `chunks` of f32.
  void round(Emitter &e, const Pointer &from, const SymInt &chunks,
             const Row &to) const;

  /// Which word of a chunk has the codes of a step.
  int64_t wordOf(int64_t step) const { return step * bits / 8; }
  /// Those codes as four bytes in each lane, given that word.
  Value codesIn(Emitter &e, Value words, int64_t step, int64_t plane) const;

  /// The integer sums of codes times bytes in chunk `number`, for each row and
  /// each of so many `vectors` of columns. `codes` gives `codesIn` for a step.
  Emitter::Values
  multiply(Emitter &e, ArrayRef<Row> rows, const SymInt &number,
           int64_t vectors,
           function_ref<Value(int64_t step, int64_t vector)> codes) const;
  /// What to multiply by the matrix's scale, given those `products` of a plane.
  /// `zero` is null if the matrix has just one.
  Real term(Emitter &e, Value products, const Row &row, const SymInt &number,
            int64_t plane, Value zero) const;

  /// Whether there are enough vector registers for such a tile.
  bool fits(int64_t rows, int64_t vectors) const;

private:
  const Target &target;
  const Instruction *instruction; // Null if it sums in 16 bits.
  int64_t bits;
  /// The chunks that share one scale of lhs.
  int64_t sharers;
  std::optional<double> soleZero;
};

/// The zero point of all blocks of `matrix`, if that is known.
std::optional<double> soleZeroOf(UnpackOp matrix);

} // namespace kerf::cpu
