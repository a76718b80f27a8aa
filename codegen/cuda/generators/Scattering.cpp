// Scatters, with no atomic operations, so that results repeat:
//
// 1. The source is copied, unless the result has its buffer.
// 2. The updates are sorted by their targets. Those of one target keep their
//    order. Axes along which the indices are all the same share one sort.
// 3. The last update of each target writes it; or, with a combiner, the first
//    gathers them all.

#include "codegen/cuda/Sorter.h"
#include "codegen/cuda/Team.h"
#include "codegen/cuda/generators/Generators.h"
#include "codegen/emit/Anchors.h"

namespace kerf::cuda {
namespace {

/// Whether `tensor[index]` may change with `coordinate`.
bool variesWith(Value tensor, const Index &index, const SymInt &coordinate) {
  Operation *op = tensor.getDefiningOp();
  if (isa_and_present<MovementOp>(op))
    return variesWith(op->getOperand(0), sourceIndex(op, index), coordinate);
  if (isa_and_present<MapOp, FillOp>(op))
    return llvm::any_of(tensorOperands(op), [&](Value operand) {
      return variesWith(operand, index, coordinate);
    });
  return llvm::any_of(
      index, [&](const SymInt &at) { return at.dependsOn(coordinate); });
}

/// The axes of a scatter other than its own: those that tell its lists of
/// indices apart, and those of the row that each index moves.
struct Lists {
  explicit Lists(ScatterOp op) : axis(int64_t(op.getAxis())) {
    ArrayRef<SymInt> shape = shapeOf(op.getIndices());
    Index index = coordinatesOf(shape);
    for (auto [other, coordinate] : llvm::enumerate(index))
      if (int64_t(other) != axis && !coordinate.isConstant() &&
          !variesWith(op.getIndices(), index, coordinate))
        rowAxes.push_back(int64_t(other));
    row = select(shape, rowAxes);
    all = Shape(shape);
    for (int64_t other : rowAxes)
      all[other] = 1;
    all[axis] = 1;
    sorts = {numElements(all), shape[axis], shape[axis]};
  }

  Index indexOf(const SymInt &list, const SymInt &i,
                const SymInt &inRow) const {
    Index index = delinearize(list, all);
    for (auto [other, coordinate] : llvm::zip(rowAxes, delinearize(inRow, row)))
      index[other] = coordinate;
    index[axis] = i;
    return index;
  }

  int64_t axis;
  Axes rowAxes;
  Shape all, row;
  SortShape sorts;
};

class ScatterEmitter {
public:
  explicit ScatterEmitter(BlockEmitter &e)
      : e(e), op(cast<ScatterOp>(e.anchor)), lists(op),
        length(shapeOf(op)[lists.axis]), count(lists.sorts.length),
        rowSize(numElements(lists.row)),
        targets(e.allocateGlobal(e.indexType, lists.sorts.slices * count)),
        sources(e.allocateGlobal(e.indexType, lists.sorts.slices * count)) {}

  void emit(const SortChoices<int64_t> &settings, const Gpu &gpu) {
    SmallVector<BlockEmitter::Phase> phases;
    if (!tiedInputOf(e.kernel.getResult(0)))
      phases.push_back(
          {{ceilDiv(numElements(shapeOf(op)), Sorter::threads * copiedAtOnce)},
           [&](const Index &task) { copySource(task[0]); }});

    SortShape sorts = lists.sorts;
    sorts.slices = sorts.slices * min(rowSize, 1);
    Sorter sorter(
        e, settings, sorts, e.indexType,
        [&](const SymInt &list, const SymInt &i) {
          Value given =
              e.element(op.getIndices(), lists.indexOf(list, i, 0), {});
          return e.integer(e.checkedIndex(op, given, length, {}));
        },
        [&](const SymInt &list, const SymInt &rank, Value key, Value position) {
          e.store(key, targets + list * count + rank);
          e.store(position, sources + list * count + rank);
        });
    phases.append(sorter.phases());

    // With short rows, a warp shares the updates of one element.
    int64_t team =
        op.getCombiner() && rowSize.typical() < warpSize ? warpSize : 1;
    phases.push_back(
        {{min(length, 1) * lists.sorts.slices,
          ceilDiv(count * rowSize, Sorter::threads / team)},
         [&](const Index &task) { update(Team(e, team), task[0], task[1]); }});
    e.runPhases(phases, Sorter::threads, gpu);
  }

private:
  static constexpr int64_t copiedAtOnce = 4;

  void copySource(const SymInt &block) {
    ArrayRef<SymInt> shape = shapeOf(op);
    int64_t width = alignmentOf(shape.back(), copiedAtOnce);
    SymInt vectors = floorDiv(numElements(shape), width);
    int64_t perBlock = Sorter::threads * copiedAtOnce / width;
    e.distribute({perBlock}, [&](const Index &i) {
      SymInt vector = block * perBlock + i[0];
      e.whenLess(vector, vectors, [&] {
        Lanes lanes = e.makeLanes(width, width);
        Index index =
            delinearize(e.assume(vector, vectors) * width + lanes.id, shape);
        e.finish(e.element(op.getSource(), index, lanes), index, lanes);
      });
    });
  }

  void update(const Team &team, const SymInt &list, const SymInt &block) {
    SymInt cell = block * team.perBlock() + team.number;
    e.whenLess(cell, count * rowSize, [&] {
      Index at = delinearize(e.assume(cell, count * rowSize), {count, rowSize});
      updateFrom(team, list, e.assume(at[0], count), at[1]);
    });
  }

  /// `rank` is that of an update among the sorted ones.
  void updateFrom(const Team &team, const SymInt &list, const SymInt &rank,
                  const SymInt &inRow) {
    Value target = e.load(targets + list * count + rank);
    Index to = lists.indexOf(list, e.bind(target, length), inRow);
    auto hasTarget = [&](const SymInt &other) -> Value {
      return e.create<arith::CmpIOp>(arith::CmpIPredicate::eq, target,
                                     e.load(targets + list * count + other));
    };
    auto updateAt = [&](const SymInt &other) {
      SymInt i = e.bind(e.load(sources + list * count + other), count);
      return e.element(op.getUpdates(), lists.indexOf(list, i, inRow), {});
    };
    std::optional<Combiner> combiner = op.getCombiner();
    SymInt neighbour = rank + (combiner ? -1 : 1);
    Value no = e.constant(e.builder.getBoolAttr(false));
    Value yields = e.guarded(
        Bound{neighbour, count}, {}, no.getType(),
        [&](const Lanes &) { return hasTarget(neighbour); },
        [&](const Lanes &) { return no; });
    e.when(e.create<arith::CmpIOp>(arith::CmpIPredicate::eq, yields, no), [&] {
      if (!combiner)
        return e.finish(updateAt(rank), to, {});
      Type type = elementTypeOf(op);
      SymInt alike = bisect(e, count - rank, [&](const SymInt &later) {
        return hasTarget(rank + later);
      });
      Value total = team.combine(
          *combiner, type,
          emitReduction(
              e, *combiner, type, ceilDiv(alike - team.member, team.size), {},
              [&](const Index &turn) {
                return updateAt(rank + turn[0] * team.size + team.member);
              }));
      e.whenLess(team.member, 1, [&] {
        e.finish(emitCombine(e, *combiner, type, e.loadResult(to, {}), total),
                 to, {});
      });
    });
  }

  BlockEmitter &e;
  ScatterOp op;
  Lists lists;
  SymInt length, count, rowSize;
  /// Of the sorted updates: where each goes, and its number in its list.
  Pointer targets, sources;
};

class Scattering final : public BlockGenerator<SortChoices> {
public:
  StringRef name() const override { return "scattering"; }
  bool accepts(const Problem &problem) const override {
    return isa_and_present<ScatterOp>(problem.anchor());
  }
  bool isPreferred(const Problem &problem) const override {
    auto op = cast<ScatterOp>(problem.anchor());
    bool copies = !tiedInputOf(KernelOp(problem.kernel).getResult(0));
    // A step of a cache has one update, and a thread for each of its elements.
    SymInt count = shapeOf(op.getIndices())[op.getAxis()];
    return (count.typical() > 1 && !isShortForAThread(count)) ||
           (copies && !isShortForAThread(shapeOf(op)[op.getAxis()]));
  }
  Space choices(const Problem &) const override { return sortChoices(); }
  SmallVector<Settings> suggest(const Problem &problem) const override {
    return {suggestSort(Lists(cast<ScatterOp>(problem.anchor())).sorts,
                        *problem.target.gpu)};
  }
  void emit(BlockEmitter &e, const Settings &settings,
            const Target &target) const override {
    ScatterEmitter(e).emit(settings, *target.gpu);
  }
};

} // namespace

const Generator &scattering() { return generatorOf<Scattering>(); }

} // namespace kerf::cuda
