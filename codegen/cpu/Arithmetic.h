// How a tile multiplies: the types of its factors, and a row of the table in
// Instructions.h. With a group of one, or on a CPU that has no such row, it
// uses FMAs, or multiplications and additions, on the same layout.

#pragma once

#include "codegen/cpu/Instructions.h"
#include "codegen/schedule/Generator.h"

namespace kerf::cpu {

/// The sums of `anchor` that a vector register holds.
inline int64_t sumLanes(Operation *anchor, const Target &target) {
  return target.vectorBytes /
         byteWidthOf(sumTypeOf(elementTypeOf(anchor->getOperand(0))));
}

class Arithmetic {
public:
  Arithmetic(Operation *anchor, int64_t group, const Target &target);
  /// For factors that a generator has made itself: f32, or pairs of bf16 or of
  /// 16-bit integers.
  Arithmetic(Type factors, const Target &target);

  /// The groups that suit `anchor`'s factors, on any CPU of the target's kind.
  static Choice groupChoice(Operation *anchor, const Target &target);
  static int64_t bestGroup(Operation *anchor, const Target &target);

  /// The elements as a tile reads them.
  Type lhs, rhs, sum;
  int64_t group = 1;
  int64_t lanes() const { return target->vectorBytes / byteWidthOf(sum); }
  StringRef name() const { return instruction ? instruction->name : "plain"; }

  /// The time of a step, over that of an f32 FMA.
  double stepCost() const;
  /// The cycles that loading a vector of rhs takes from the arithmetic.
  double wideningCycles() const;
  /// The vector registers that a step needs besides its factors and sums.
  int64_t temporaries() const;
  /// Whether there are enough vector registers for such a tile.
  bool fits(int64_t rows, int64_t columns) const;

  /// What holds a group of rhs.
  Type groupType() const;
  /// The group at `step` as that, with zeros from the end of the `depth` on.
  Value
  packGroup(Emitter &e, const SymInt &step, const SymInt &depth,
            const Lanes &lanes,
            function_ref<Value(const SymInt &k, const Lanes &)> member) const;
  /// A group for each lane.
  Value loadRhs(Emitter &e, const Pointer &from) const;

  /// The rows of sums that a tile of so many `rows` holds as it works.
  int64_t heldRows(int64_t rows) const;
  /// Adds the products of a group of each row of `left` to those held `sums`.
  void step(Emitter &e, ArrayRef<Pointer> left, ArrayRef<Value> right,
            MutableArrayRef<Value> sums) const;
  /// From the held `sums` to those of the tile's `rows`.
  Emitter::Values settle(Emitter &e, Emitter::Values sums, int64_t rows) const;

private:
  bool takesTwoRows() const { return instruction && instruction->rows == 2; }
  bool flipsLhs() const { return instruction && instruction->wantsSignedLhs; }
  Value shiftIntoGroup(Emitter &e, Value value, int64_t member) const;
  /// One group as one value.
  Value loadWord(Emitter &e, const Pointer &from) const;
  /// One group, in every lane.
  Value loadLhs(Emitter &e, const Pointer &from) const;
  Value multiplyAdd(Emitter &e, Value left, Value right, Value sums) const;
  void stepByTwoRows(Emitter &e, ArrayRef<Pointer> left, ArrayRef<Value> right,
                     MutableArrayRef<Value> sums) const;

  const Target *target;
  const Instruction *instruction = nullptr;
};

} // namespace kerf::cpu
