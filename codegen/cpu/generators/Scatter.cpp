// Scatters of whole rows, as an embedding's gradient is. Each task owns a range
// of the result's rows:
//
//     copy those rows of the source
//     for each index: if it is in the range, apply its row of the updates
//
// So no two threads touch one row, and each row gets its updates in order.

#include "codegen/cpu/Partition.h"
#include "codegen/cpu/generators/Generators.h"

namespace kerf::cpu {
namespace {

template <typename T> struct ScatterChoices {
  T lanes;
  T ranges; // That the axis is cut into.

  void forEach(auto visit) {
    visit("lanes", lanes);
    visit("ranges", ranges);
  }
};

void emitScatter(TaskEmitter &e, const ScatterChoices<int64_t> &settings) {
  auto op = cast<ScatterOp>(e.anchor);
  size_t axis = op.getAxis();
  ArrayRef<SymInt> shape = shapeOf(op), row = shape.drop_front(axis + 1);
  const SymInt &length = shape[axis];
  Index outer = e.beginTasks(join(shape.take_front(axis), settings.ranges));
  Span range = evenPart(length, settings.ranges, outer.pop_back_val());
  range = {e.assume(range.first, length + 1), e.assume(range.size, length + 1)};
  auto forEachVector =
      [&](function_ref<void(const Index &, const Lanes &)> body) {
        e.loops(row.drop_back(), [&](const Index &line) {
          e.vectors(row.back(), settings.lanes,
                    [&](const SymInt &i, const Lanes &lanes) {
                      body(join(line, i), lanes);
                    });
        });
      };

  if (!tiedInputOf(e.kernel.getResult(0)))
    e.loop(range.size, [&](const SymInt &step) {
      SymInt position = e.assume(range.first + step, length);
      forEachVector([&](const Index &within, const Lanes &lanes) {
        Index at = join(outer, position, within);
        e.finish(e.element(op.getSource(), at, lanes), at, lanes);
      });
    });
  e.loop(shapeOf(op.getIndices())[axis], [&](const SymInt &i) {
    SymInt position = e.checkedIndex(
        op, e.element(op.getIndices(), join(outer, i, Index(row.size())), {}),
        length, {});
    e.when(e.holds(Bound{position - range.first, range.size}), [&] {
      forEachVector([&](const Index &within, const Lanes &lanes) {
        Index at = join(outer, position, within);
        Value update =
            e.element(op.getUpdates(), join(outer, i, within), lanes);
        if (std::optional<Combiner> combiner = op.getCombiner())
          update = emitCombine(e, *combiner, elementTypeOf(op),
                               e.loadResult(at, lanes), update);
        e.finish(update, at, lanes);
      });
    });
  });
}

class Scatter final : public TaskGenerator<ScatterChoices> {
public:
  StringRef name() const override { return "scatter"; }

  bool accepts(const Problem &problem) const override {
    auto op = dyn_cast_if_present<ScatterOp>(problem.anchor());
    if (!op)
      return false;
    auto axis = int64_t(op.getAxis());
    Axes inRow = axisRange(axis + 1, op.getType().getRank());
    return !inRow.empty() &&
           provablyLess(0, numElements(select(shapeOf(op), inRow))) &&
           llvm::all_of(inRow, [&](int64_t inner) {
             return isUniformAlong(op.getIndices(), inner);
           });
  }

  /// `loops` shares out the columns instead, which is even whatever the
  /// indices, but walks down a large result in narrow strips.
  bool isPreferred(const Problem &problem) const override {
    auto op = cast<ScatterOp>(problem.anchor());
    ArrayRef<SymInt> shape = shapeOf(op).drop_front(op.getAxis());
    return shape[0].typical() >= 4 * problem.target.threads &&
           (numElements(shape) * byteWidthOf(elementTypeOf(op))).typical() >
               problem.target.l1Bytes;
  }

  Space choices(const Problem &problem) const override {
    return {Choice::powersOfTwo(1, 2 * problem.target.lanes()),
            Choice::powersOfTwo(1, 4 * problem.target.threads)};
  }

  /// Each range reads all indices, so there are no more than the threads need.
  SmallVector<Settings> suggest(const Problem &problem) const override {
    auto op = cast<ScatterOp>(problem.anchor());
    const Target &target = problem.target;
    int64_t slices = std::max<int64_t>(
        numElements(shapeOf(op).take_front(op.getAxis())).typical(), 1);
    Space space = choices(problem);
    return {
        {space.lanes.atLeast(
             std::min(likelyLength(shapeOf(op).back()), target.lanes())),
         space.ranges.atLeast(llvm::divideCeilSigned(target.threads, slices))}};
  }

  void emit(TaskEmitter &e, const Settings &settings,
            const Target &) const override {
    emitScatter(e, settings);
  }
};

} // namespace

const Generator &scatterRows() { return generatorOf<Scatter>(); }

} // namespace kerf::cpu
