#include "codegen/cpu/ByteProducts.h"

#include "ir/Constants.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numeric>

namespace kerf::cpu {
namespace {

using Values = Emitter::Values;

/// So many products of 4 bits by 8 fit two 16-bit sums.
constexpr int64_t maxChunk = 32;
/// One scale for a longer block would suit few of its elements.
constexpr int64_t maxRoundedBlock = 256;

Value asBytes(Emitter &e, Value words) {
  return e.create<LLVM::BitcastOp>(
      widen(e.builder.getI8Type(), 4 * widthOf(words)), words);
}

Value bitsOf(Emitter &e, Value reals) {
  return e.create<arith::BitcastOp>(widen(e.i32, widthOf(reals)), reals);
}

} // namespace

int64_t chunkOf(UnpackOp matrix) {
  int64_t chunk = std::gcd(int64_t(matrix.getBlock()), maxChunk);
  return chunk % matrix.getCodesPerWord() == 0 ? chunk : 0;
}

std::optional<double> soleZeroOf(UnpackOp matrix) {
  auto fill = matrix.getZeros().getDefiningOp<FillOp>();
  if (auto whole = fill ? dyn_cast<IntegerAttr>(fill.getValue()) : nullptr)
    return double(whole.getValue().getZExtValue());
  return knownReal(matrix.getZeros());
}

bool ByteProducts::suit(UnpackOp matrix, const Target &target) {
  return matrix.getRoundsLhs() && !matrix.getLevels() &&
         findInstruction(Factors::SmallPairs, 4, target);
}

ByteProducts::ByteProducts(UnpackOp matrix, const Target &target)
    : chunk(chunkOf(matrix)), steps(chunk / 4), target(target),
      instruction(findInstruction(Factors::UnsignedBySigned, 4, target)),
      bits(int64_t(matrix.getBits())),
      sharers(matrix.getBlock() <= maxRoundedBlock
                  ? int64_t(matrix.getBlock()) / chunk
                  : 1),
      soleZero(soleZeroOf(matrix)) {
  if (bits == 8 && (!instruction || instruction->wantsSignedLhs))
    planes = 2;
}

void ByteProducts::round(Emitter &e, const Pointer &from, const SymInt &chunks,
                         const Row &to) const {
  Lanes lanes = e.makeLanes(chunk, chunk);
  // A step takes the same bits of each byte of a word.
  Axes order;
  for (int64_t step = 0, perByte = 8 / bits; step < steps; ++step)
    for (int64_t byte = 0; byte < 4; ++byte)
      order.push_back((wordOf(step) * 4 + byte) * perByte + step % perByte);

  e.loop(floorDiv(chunks, sharers), [&](const SymInt &block) {
    auto load = [&](const SymInt &number) {
      return e.load(from + (number * chunk + lanes.id), lanes);
    };
    // As integers, the magnitudes keep their order, and NaN is the largest.
    Value magnitudes = e.loop(
        sharers, e.spread(e.constant(e.builder.getI32IntegerAttr(0)), chunk),
        [&](const SymInt &i, ValueRange most) {
          Value all = bitsOf(e, load(block * sharers + i));
          return Values{e.create<arith::MaxSIOp>(
              most[0],
              e.create<arith::AndIOp>(all, e.constantLike(all, INT32_MAX)))};
        })[0];
    Real largest(
        e, e.create<arith::BitcastOp>(
               e.f32, emitCombineLanes(e, Combiner::Max, e.i32, magnitudes)));
    Real scale = largest / e.constantLike(largest, INT8_MAX);
    Value isZero = e.create<arith::CmpFOp>(arith::CmpFPredicate::OEQ, largest,
                                           e.constantLike(largest, 0));
    Value inverse =
        emitSelect(e, isZero, largest,
                   Real(e, e.constantLike(largest, INT8_MAX)) / largest);

    e.loop(sharers, [&](const SymInt &i) {
      SymInt number = block * sharers + i;
      Value shifted =
          bitsOf(e, Real(e, load(number)) * inverse + roundingShift);
      Value whole = e.create<arith::SubIOp>(
          shifted, e.constantLike(
                       shifted, std::bit_cast<int32_t>(float(roundingShift))));
      Value bytes = e.resize(whole, e.builder.getI8Type());
      e.store(e.create<vector::ShuffleOp>(bytes, bytes, order),
              to.bytes + (number * chunk + lanes.id), lanes);
      Real sum(e, e.create<arith::SIToFPOp>(
                      e.f32, emitCombineLanes(e, Combiner::Sum, e.i32, whole)));
      e.store(scale, to.factors + 2 * number);
      e.store(sum * -soleZero.value_or(1) * scale,
              to.factors + (2 * number + 1));
    });
  });
}

Value ByteProducts::codesIn(Emitter &e, Value words, int64_t step,
                            int64_t plane) const {
  int64_t width = bits / planes, shift = step * bits % 8 + plane * width;
  if (width == 8)
    return words;
  words = e.create<arith::ShRUIOp>(words, e.constantLike(words, double(shift)));
  return e.create<arith::AndIOp>(
      words, e.constantLike(words, double(0x01010101 * ((1 << width) - 1))));
}

Values
ByteProducts::multiply(Emitter &e, ArrayRef<Row> rows, const SymInt &number,
                       int64_t vectors,
                       function_ref<Value(int64_t, int64_t)> codes) const {
  int64_t lanes = target.lanes();
  Values sums(rows.size() * vectors);
  for (int64_t step = 0; step < steps; ++step) {
    Values columns;
    for (int64_t vector = 0; vector < vectors; ++vector)
      columns.push_back(asBytes(e, codes(step, vector)));
    for (auto [position, row] : llvm::enumerate(rows)) {
      Value four = e.create<LLVM::LoadOp>(
          e.i32, e.address(row.bytes + (number * chunk + 4 * step)), 4);
      Value bytes = asBytes(e, e.spread(four, lanes));
      for (auto [column, sum] : llvm::zip(
               columns, MutableArrayRef(sums).drop_front(position * vectors))) {
        if (instruction) {
          sum = instruction->emit(
              e, column, bytes,
              sum ? sum : e.constantLike(e.spread(four, lanes), 0));
        } else {
          Value pairs = multiplyPairs(e, column, bytes);
          sum = sum ? addInPlace(e, sum, pairs) : pairs;
        }
      }
    }
  }
  return sums;
}

Real ByteProducts::term(Emitter &e, Value products, const Row &row,
                        const SymInt &number, int64_t plane, Value zero) const {
  if (!instruction)
    products = multiplyShortPairs(e, products, e.constantLike(products, 1));
  Real real(
      e, e.create<arith::SIToFPOp>(widen(e.f32, widthOf(products)), products));
  Real scale(e, e.load(row.factors + 2 * number));
  if (plane > 0)
    return real * (scale * 16.0);
  Value offset = e.load(row.factors + (2 * number + 1));
  return {e, zero ? emitMultiplyAdd(e, zero, offset, real * scale)
                  : emitMultiplyAdd(e, real, scale, offset)};
}

bool ByteProducts::fits(int64_t rows, int64_t vectors) const {
  // The sums, a step's codes, four bytes of lhs, and perhaps their products.
  return (rows + 1) * vectors + 1 + !instruction <= target.vectorRegisters;
}

} // namespace kerf::cpu
