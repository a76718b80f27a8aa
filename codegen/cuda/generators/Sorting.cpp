// Sorts and TopK. Sorter.h has the algorithm; here elements become its
// keys.

#include "codegen/cuda/Sorter.h"
#include "codegen/cuda/generators/Generators.h"

namespace kerf::cuda {
namespace {

Shape slicesOfSort(SortOp op) {
  return without(shapeOf(op), int64_t(op.getAxis()));
}

SortShape sortShapeOf(SortOp op) {
  return {numElements(slicesOfSort(op)), shapeOf(op.getSource())[op.getAxis()],
          shapeOf(op)[op.getAxis()]};
}

/// A signed integer that orders as `value` does, with NaN the largest.
Value orderedKey(BlockEmitter &e, Value value, Type element, Type keyType) {
  Value largest = e.constant(identityOf(Combiner::Min, keyType));
  if (!element.isFloat()) {
    if (!isUnsigned(element) && !element.isInteger(1))
      return e.resize(value, keyType);
    if (value.getType() != keyType)
      return e.create<arith::ExtUIOp>(keyType, value);
    return e.create<arith::XOrIOp>(
        value, e.constant(identityOf(Combiner::Max, keyType)));
  }
  // The sum makes -0 equal to 0. Negative numbers count down in their bits.
  Value bits = e.create<arith::BitcastOp>(keyType, Real(e, value) + 0.0);
  Value isNegative = e.create<arith::CmpIOp>(arith::CmpIPredicate::slt, bits,
                                             e.constantLike(bits, 0));
  return emitSelect(
      e, Real(e, value).isNaN(), largest,
      emitSelect(e, isNegative, e.create<arith::XOrIOp>(bits, largest), bits));
}

class GpuSorting final : public BlockGenerator<SortChoices> {
public:
  StringRef name() const override { return "sorting"; }
  bool accepts(const Problem &problem) const override {
    return isa_and_present<SortOp>(problem.anchor());
  }
  bool isPreferred(const Problem &problem) const override {
    return !isShortForAThread(
        sortShapeOf(cast<SortOp>(problem.anchor())).length);
  }
  Space choices(const Problem &) const override { return sortChoices(); }
  SmallVector<Settings> suggest(const Problem &problem) const override {
    return {suggestSort(sortShapeOf(cast<SortOp>(problem.anchor())),
                        *problem.target.gpu)};
  }

  void emit(BlockEmitter &e, const Settings &settings,
            const Target &target) const override {
    auto op = cast<SortOp>(e.anchor);
    Type element = elementTypeOf(op.getSource()),
         keyType = byteWidthOf(element) > 4 ? e.i64 : e.i32;
    auto indexOf = [&](const SymInt &slice, const SymInt &i) {
      return mergeAxes(delinearize(slice, slicesOfSort(op)), i,
                       int64_t(op.getAxis()));
    };
    auto keyAt = [&](const SymInt &slice, const SymInt &i) -> Value {
      Value key =
          orderedKey(e, e.element(op.getSource(), indexOf(slice, i), {}),
                     element, keyType);
      return op.getDescending()
                 ? e.create<arith::XOrIOp>(key, e.constantLike(key, -1))
                 : key;
    };
    Sorter sorter(
        e, settings, sortShapeOf(op), keyType, keyAt,
        [&](const SymInt &slice, const SymInt &rank, Value, Value position) {
          e.finish(e.resize(position, e.i64), indexOf(slice, rank), {});
        });
    e.runPhases(sorter.phases(), Sorter::threads, *target.gpu);
  }
};

} // namespace

const Generator &sorting() { return generatorOf<GpuSorting>(); }

} // namespace kerf::cuda
