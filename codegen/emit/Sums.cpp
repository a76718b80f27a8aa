#include "codegen/emit/Sums.h"

namespace kerf {

using Values = Emitter::Values;

/// The terms of a run. Shorter than `maxSerialTerms`, as a norm magnifies the
/// error of its mean, and long enough that the conversions cost a few percent.
static constexpr int64_t runTerms = 64;

Value toDouble(Emitter &e, Value value) {
  return e.create<arith::ExtFOp>(widen(e.builder.getF64Type(), widthOf(value)),
                                 value);
}

Value emptyTotal(Emitter &e, Value like) {
  return e.spread(e.constant(e.builder.getF64FloatAttr(0)), widthOf(like));
}

Value addToTotal(Emitter &e, Value total, Value run) {
  return e.combine<arith::AddFOp>(total, toDouble(e, run));
}

Value roundTotal(Emitter &e, Value total) {
  return e.create<arith::TruncFOp>(widen(e.f32, widthOf(total)), total);
}

Value emitSum(Emitter &e, Type scalar, ArrayRef<SymInt> shape, int64_t width,
              function_ref<Value(const Index &, Value sum)> add) {
  Value zero = e.zero(scalar, width);
  if (!scalar.isF32() || provablyLessEqual(numElements(shape), maxSerialTerms))
    return e.loops(shape, zero, [&](const Index &i, ValueRange sum) {
      return Values{add(i, sum[0])};
    })[0];

  // A run is some steps of one axis, with all that lies inside it.
  size_t axis = shape.size() - 1;
  while (axis > 0 && isStatic(shape.drop_front(axis)) &&
         provablyLessEqual(numElements(shape.drop_front(axis)), runTerms))
    --axis;
  ArrayRef<SymInt> inside = shape.drop_front(axis + 1);
  const SymInt &extent = shape[axis];
  int64_t steps =
      runTerms / std::max<int64_t>(numElements(inside).constantTerm(), 1);

  auto addRun = [&](Index outside, ValueRange total) {
    SymInt first = outside.pop_back_val() * steps;
    Values run = e.loops(join(min(extent - first, steps), inside), zero,
                         [&](Index i, ValueRange sum) {
                           i.front() += first;
                           if (!provablyLess(i.front(), extent))
                             i.front() = e.assume(i.front(), extent);
                           return Values{add(join(outside, i), sum[0])};
                         });
    return Values{addToTotal(e, total[0], run[0])};
  };
  return roundTotal(
      e, e.loops(join(shape.take_front(axis), ceilDiv(extent, steps)),
                 emptyTotal(e, zero), addRun)[0]);
}

} // namespace kerf
