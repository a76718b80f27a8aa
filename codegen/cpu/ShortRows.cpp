#include "codegen/cpu/ShortRows.h"

#include "codegen/cpu/ByteProducts.h"

#include <cfloat>

namespace kerf::cpu {
namespace {

using Values = Emitter::Values;

/// A sum of squares outside this range may have lost some to underflow, or
/// have overflowed.
constexpr double leastSquares = 0x1p-80, mostSquares = 0x1p120;

/// Combines the squares, or the magnitudes, of a row.
Real reduceRow(Emitter &e, const Pointer &row, int64_t length, Combiner how) {
  int64_t width = shortsAtOnce(*e.context.cpu);
  // A long row would wait for the latency of so few sums.
  if (length % (2 * width) == 0 && length >= 8 * width)
    width *= 2;
  Value zeros = e.zero(e.f32, width);
  Value totals =
      e.vectors(length, width, zeros,
                [&](const SymInt &k, const Lanes &lanes, ValueRange before) {
                  Value x = e.load(row + k, lanes);
                  return Values{how == Combiner::Sum
                                    ? emitMultiplyAdd(e, x, x, before[0])
                                    : emitCombine(e, how, e.f32, before[0],
                                                  e.create<math::AbsFOp>(x))};
                })[0];
  return {e, emitCombineLanes(e, how, e.f32, totals)};
}

Value scaleOf(Emitter &e, const Pointer &row, int64_t length) {
  double unit = 1 / lengthBeforeRounding(maxRowLength, length);
  Real squares = reduceRow(e, row, length, Combiner::Sum);
  auto is = [&](arith::CmpFPredicate how, double limit) -> Value {
    return e.create<arith::CmpFOp>(how, squares,
                                   e.constantLike(squares, limit));
  };
  auto byLargest = [&] {
    Real bound = reduceRow(e, row, length, Combiner::Max) *
                 (std::sqrt(double(length)) * unit);
    return Values{bound + FLT_MIN}; // So that it has an inverse.
  };
  return e.branch(
      e.create<arith::OrIOp>(is(arith::CmpFPredicate::OLT, leastSquares),
                             is(arith::CmpFPredicate::OGT, mostSquares)),
      e.f32, byLargest, [&] { return Values{squares.sqrt() * unit}; })[0];
}

} // namespace

/// All scales come first, so that no row waits for its own.
void emitRounding(Emitter &e, const ShortRows &x) {
  int64_t width = shortsAtOnce(*e.context.cpu);
  assert(x.length % width == 0 && "rows are padded with zeros");
  e.loop(x.rows, [&](const SymInt &row) {
    e.store(scaleOf(e, x.from + row * x.length, x.length), x.scales + row);
  });
  e.loop(x.rows, [&](const SymInt &row) {
    Real inverse = Real(e, e.load(x.scales + row)).reciprocal();
    e.vectors(x.length, width, [&](const SymInt &k, const Lanes &lanes) {
      Value shifted =
          emitMultiplyAdd(e, e.load(x.from + (row * x.length + k), lanes),
                          inverse, e.constantLike(inverse, roundingShift));
      Value bits = e.create<arith::BitcastOp>(widen(e.i32, width), shifted);
      e.store(e.resize(bits, x.to.element), x.to + (row * x.toStep + k), lanes);
    });
  });
}

Value emitScaling(Emitter &e, Value sums, Value columnScales, Value rowScale) {
  Real reals(e, e.create<arith::SIToFPOp>(widen(e.f32, widthOf(sums)), sums));
  return reals * columnScales * rowScale;
}

} // namespace kerf::cpu
