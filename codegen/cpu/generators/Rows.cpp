// Reductions, softmax and norms whose slices run along the last axis. Vectors
// run along the slice, and their lanes are combined at the end.

#include "codegen/cpu/Partition.h"
#include "codegen/cpu/generators/Generators.h"
#include "codegen/emit/Anchors.h"
#include "codegen/emit/ParallelLoops.h"

namespace kerf::cpu {
namespace {

/// `within` may have the slice's last axes as one.
Index indexInSlice(Operation *anchor, const Index &point,
                   ArrayRef<SymInt> within) {
  ArrayRef<int64_t> axes = reducedAxes(anchor);
  Shape joined = select(shapeOf(anchor->getOperand(0)),
                        axes.drop_front(within.size() - 1));
  return mergeAxes(point,
                   join(within.drop_back(), delinearize(within.back(), joined)),
                   axes);
}

/// A reduction walks as many last axes as one as keep its loads dense.
Shape sliceOf(Operation *anchor) {
  Value source = anchor->getOperand(0);
  ArrayRef<int64_t> axes = reducedAxes(anchor);
  Shape slice = select(shapeOf(source), axes),
        outer = without(shapeOf(source), axes);
  for (size_t kept = 0; isa<ReduceOp>(anchor) && kept + 1 < axes.size();
       ++kept) {
    Shape walked = join(ArrayRef(slice).take_front(kept),
                        numElements(ArrayRef(slice).drop_front(kept)));
    Index all = coordinatesOf(join(outer, walked));
    Index index =
        indexInSlice(anchor, Index(ArrayRef(all).take_front(outer.size())),
                     ArrayRef(all).drop_front(outer.size()));
    if (walked.back().range().max > 1 &&
        loadsAreDense(source, index, all.back()))
      return walked;
  }
  return slice;
}

class RowEmitter {
public:
  RowEmitter(TaskEmitter &e, const Index &point, int64_t width)
      : e(e), point(point), width(width), source(e.anchor->getOperand(0)),
        type(elementTypeOf(source)), slice(sliceOf(e.anchor)) {}

  void emit() {
    if (auto op = dyn_cast<ReduceOp>(e.anchor)) {
      Value total = reduce(op.getCombiner(), [](Real x) { return x; });
      return e.finish(total, indexOf(Index(slice.size())), {});
    }
    if (auto softmax = dyn_cast<SoftmaxOp>(e.anchor);
        softmax && !softmax.getLog())
      return emitSoftmax(softmax);
    // There are three passes, so what was fused before them is computed once.
    if (!findAccess(source, coordinatesOf(shapeOf(source)))) {
      Pointer copy = e.allocate(type, numElements(slice));
      forEach([&](const Index &i, const Lanes &lanes) {
        e.store(element(i, lanes), copy + linearize(i, slice), lanes);
      });
      staged = copy;
    }
    ElementFunction normalize =
        emitNormalizer(e, [&](Combiner how, const ElementFunction &term) {
          return reduce(how, term);
        });
    forEach([&](const Index &i, const Lanes &lanes) {
      Real x = element(i, lanes);
      e.finish(normalize(x), indexOf(i), lanes, x);
    });
  }

private:
  /// It keeps the exponentials, which cost more than all the rest.
  void emitSoftmax(SoftmaxOp op) {
    Pointer kept = e.allocate(scalarTypeOf(type), numElements(slice));
    auto keep = [&](const Index &i, const Lanes &lanes, Real value) {
      e.store(value, kept + linearize(i, slice), lanes);
      return value;
    };
    bool isStored =
        findAccess(source, coordinatesOf(shapeOf(source))).has_value();
    Real largest =
        reduceAt(Combiner::Max, [&](const Index &i, const Lanes &lanes) {
          return isStored ? element(i, lanes)
                          : keep(i, lanes, element(i, lanes));
        });
    if (!isStored)
      staged = kept;
    if (op.getMaskable())
      largest = unlessAllMasked(largest);
    Real total =
        reduceAt(Combiner::Sum, [&](const Index &i, const Lanes &lanes) {
          return keep(i, lanes, (element(i, lanes) - largest).exp());
        });
    Real scale = (op.getMaskable() ? atLeastOne(total) : total).reciprocal();
    staged = kept;
    forEach([&](const Index &i, const Lanes &lanes) {
      e.finish(element(i, lanes) * scale, indexOf(i), lanes);
    });
  }

  Index indexOf(const Index &within) const {
    return indexInSlice(e.anchor, point, within);
  }

  Real element(const Index &i, const Lanes &lanes) {
    return {e, staged ? e.load(*staged + linearize(i, slice), lanes)
                      : e.element(source, indexOf(i), lanes)};
  }

  void forEach(function_ref<void(const Index &, const Lanes &)> body) {
    e.loops(ArrayRef(slice).drop_back(), [&](const Index &outer) {
      e.vectors(slice.back(), width, [&](const SymInt &i, const Lanes &lanes) {
        body(join(outer, i), lanes);
      });
    });
  }

  Real reduce(Combiner combiner, const ElementFunction &term) {
    return reduceAt(combiner, [&](const Index &i, const Lanes &lanes) {
      return term(element(i, lanes));
    });
  }

  Real reduceAt(Combiner combiner,
                function_ref<Real(const Index &, const Lanes &)> term) {
    Value totals = emitReduction(
        e, combiner, type, ArrayRef(slice).drop_back(), {width},
        [&](const Index &outer) {
          return emitRowReduction(e, combiner, type, slice.back(), width,
                                  [&](const SymInt &i, const Lanes &lanes) {
                                    return term(join(outer, i), lanes);
                                  });
        });
    return {e, emitCombineLanes(e, combiner, type, totals)};
  }

  TaskEmitter &e;
  const Index &point;
  int64_t width;
  Value source;
  Type type;
  Shape slice;
  std::optional<Pointer> staged;
};

/// The work for each element of its source.
int64_t passesOf(Operation *anchor) {
  return hasTrait<Normalizes>(anchor) ? workPerElement(anchor).typical() : 1;
}

class Rows final : public TaskGenerator<VectorChoices> {
public:
  StringRef name() const override { return "rows"; }

  bool accepts(const Problem &problem) const override {
    ArrayRef<int64_t> axes = reducedAxes(problem.anchor());
    return !axes.empty() && numElements(shapeOf(problem.anchor()->getOperand(0))
                                            .drop_front(axes.back() + 1)) == 1;
  }

  /// Vectors had better run across very short rows that have much to do.
  bool isPreferred(const Problem &problem) const override {
    Operation *anchor = problem.anchor();
    auto reduce = dyn_cast<ReduceOp>(anchor);
    bool isCostly = isa<SoftmaxOp>(anchor) ||
                    (reduce && reduce.getCombiner() != Combiner::Sum);
    return !isCostly ||
           !provablyLessEqual(numElements(sliceOf(anchor)),
                              problem.target.lanes() / 2) ||
           typeOf(anchor->getResult(0)).getNumElements().typical() <
               defaultGrain;
  }

  Space choices(const Problem &problem) const override {
    int64_t native = problem.target.lanes();
    return {.lanes = {native, 2 * native, 4 * native}, .grain = grainChoice()};
  }

  SmallVector<Settings> suggest(const Problem &problem) const override {
    int64_t lanes = lanesToHideLatency(
        sliceOf(problem.anchor()).back().typical(), problem.target);
    SymInt work = typeOf(problem.anchor()->getOperand(0)).getNumElements() *
                  passesOf(problem.anchor());
    return {{.lanes = lanes, .grain = grainFor(work, problem.target)}};
  }

  int64_t bandGranule(KernelOp kernel, const Settings &) const override {
    Operation *anchor = kernel.getAnchor();
    return reducedAxes(anchor).front() ==
           typeOf(anchor->getOperand(0)).getRank() - 1;
  }

  void emit(TaskEmitter &e, const Settings &settings,
            const Target &target) const override {
    ArrayRef<SymInt> shape = shapeOf(e.anchor->getOperand(0));
    ArrayRef<int64_t> axes = reducedAxes(e.anchor);
    int64_t work =
        numElements(select(shape, axes)).typical() * passesOf(e.anchor);
    Partition tasks(e, without(shape, axes),
                    settings.grain / std::max<int64_t>(work, 1), 1);
    tasks.forEach([&](const Index &point, const Lanes &) {
      // A row of unknown length may not fill even one wide vector.
      SymInt length = sliceOf(e.anchor).back();
      int64_t native = target.lanes();
      if (length.isConstant() || settings.lanes == native)
        return RowEmitter(e, point, settings.lanes).emit();
      e.whenLess(length, settings.lanes,
                 [&] { RowEmitter(e, point, native).emit(); });
      e.whenLess(settings.lanes - 1, length,
                 [&] { RowEmitter(e, point, settings.lanes).emit(); });
    });
  }
};

} // namespace

const Generator &rows() { return generatorOf<Rows>(); }

} // namespace kerf::cpu
