#include "codegen/emit/Moments.h"

namespace kerf {

Moments Moments::start(KernelEmitter &e, RowStatisticOp op,
                       ArrayRef<SymInt> row, const Lanes &lanes) {
  Real zero(e, e.spread(e.constant(scalarAttribute(e.f32, 0)), lanes.width));
  return {op.getCentered()
              ? Real(e, e.element(op.getSource(), join(row, SymInt(0)), lanes))
              : zero,
          zero, zero};
}

void Moments::add(Real x) {
  Real distance = x - pivot;
  sum = sum + distance;
  squares = {x.emitter(),
             emitMultiplyAdd(x.emitter(), distance, distance, squares)};
}

Value Moments::statistic(RowStatisticOp op) const {
  Emitter &e = sum.emitter();
  Real share = Real(e, e.f32, shapeOf(op.getSource()).back()).reciprocal(),
       offset = sum * share, variance = squares * share;
  if (op.getMean())
    return pivot + offset;
  if (op.getCentered())
    variance = variance - offset * offset;
  Value zero = e.constantLike(squares, 0);
  return emitSelect(
      e, e.create<arith::CmpFOp>(arith::CmpFPredicate::OEQ, squares, zero),
      zero, (variance + op.getEpsilon().convertToDouble()).sqrt().reciprocal());
}

Value emitRowStatistic(KernelEmitter &e, RowStatisticOp op, const Index &index,
                       const Lanes &lanes) {
  ArrayRef<SymInt> row = ArrayRef(index).drop_back();
  Moments all = Moments::start(e, op, row, lanes);
  Emitter::Values end =
      e.loop(shapeOf(op.getSource()).back(), {all.sum, all.squares},
             [&](const SymInt &i, ValueRange so) {
               Moments next{all.pivot, {e, so[0]}, {e, so[1]}};
               next.add({e, e.element(op.getSource(), join(row, i), lanes)});
               return Emitter::Values{next.sum, next.squares};
             });
  return Moments{all.pivot, {e, end[0]}, {e, end[1]}}.statistic(op);
}

} // namespace kerf
