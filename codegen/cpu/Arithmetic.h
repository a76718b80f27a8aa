// How a tile multiplies. Each 32-bit lane of its sums takes a *group* of one,
// two or four consecutive products at a step:
//
//     factors     group   instruction
//     any         1       FMA, or a multiplication and an addition
//     bytes       2       vpmaddwd, after widening to 16 bits
//     u8 x s8     4       vpdpbusd
//     bf16        2       vdpbf16ps
//
// None saturates, so integer sums are the same on all CPUs. A CPU that lacks an
// instruction runs the same layout with plain ones.

#pragma once

#include "codegen/schedule/Generator.h"

namespace kerf::cpu {

/// The sums of `anchor` that a vector register holds.
inline int64_t sumLanes(Operation *anchor, const Target &target) {
  return target.vectorBytes /
         byteWidthOf(sumTypeOf(elementTypeOf(anchor->getOperand(0))));
}

class Arithmetic {
public:
  /// In f32.
  explicit Arithmetic(Emitter &e, const Target &target);
  Arithmetic(Operation *anchor, int64_t group, const Target &target);

  /// The groups that suit `anchor`'s factors.
  static Choice groupChoice(Operation *anchor);
  static int64_t bestGroup(Operation *anchor, const Target &target);

  /// The elements as a tile reads them.
  Type lhs, rhs, sum;
  int64_t group = 1;
  int64_t lanes() const { return target->vectorBytes / byteWidthOf(sum); }

  /// What holds a group of rhs, and `value` as that member of one.
  Type groupType() const;
  Value shiftIntoGroup(Emitter &e, Value value, int64_t member) const;

  /// One group, in every lane.
  Value loadLhs(Emitter &e, const Pointer &from) const;
  /// A group for each lane.
  Value loadRhs(Emitter &e, const Pointer &from) const;
  Value multiplyAdd(Emitter &e, Value left, Value right, Value sums) const;

private:
  /// Empty if the target has none.
  std::string intrinsic() const;

  const Target *target;
};

} // namespace kerf::cpu
