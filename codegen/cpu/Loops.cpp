// A loop over the result, with the anchor as inner loops. With one lane this is
// the plain generator. With more it is the one for elementwise kernels, pools,
// depthwise convs and reductions over outer axes; a vector of several registers
// is their register tile.

#include "codegen/Anchors.h"
#include "codegen/cpu/Generators.h"

namespace kerf::cpu {
namespace {

/// The indices that are computed independently.
Shape parallelShape(KernelOp kernel) {
  Operation *anchor = kernel.getAnchor();
  if (!anchor)
    return Shape(shapeOf(kernel));
  return without(shapeOf(anchor->getResult(0)), reducedAxes(anchor));
}

/// Whether each load behind `tensor[index]` is a whole vector or one scalar.
bool loadsAreDense(Value tensor, const Index &index, const SymInt &lane,
                   DenseSet<Value> &seen) {
  if (std::optional<Access> access = findAccess(tensor, index)) {
    std::optional<SymInt> stride = strideOf(access->offset, lane);
    return stride == 0 || stride == 1;
  }
  Operation *op = tensor.getDefiningOp();
  if (isa<ViewOp, ReshapeOp>(op))
    return loadsAreDense(op->getOperand(0), sourceIndex(op, index), lane, seen);
  return !seen.insert(tensor).second ||
         (isa<MapOp, FillOp>(op) &&
          llvm::all_of(op->getOperands(), [&](Value operand) {
            return loadsAreDense(operand, index, lane, seen);
          }));
}

/// How many trailing axes to walk as one. Axes of extent 1 always join, and
/// others do while that keeps the loads dense, for fewer and fuller vectors.
size_t axesToJoin(KernelOp kernel, ArrayRef<SymInt> shape, int64_t lanes) {
  size_t least = 0;
  while (least < shape.size() && numElements(shape.take_back(least)) == 1)
    ++least;
  for (size_t count = shape.size(); count > least && !kernel.getAnchor();
       --count) {
    ArrayRef<SymInt> joined = shape.take_back(count);
    SymInt vector =
        SymInt::index(shape.size(), ceilDiv(numElements(joined), lanes));
    SymInt lane = SymInt::index(shape.size() + 1, lanes);
    Index index = join(coordinatesOf(shape.drop_back(count)),
                       delinearize(vector * lanes + lane, joined));
    DenseSet<Value> seen;
    if (loadsAreDense(kernel.getYielded(), index, lane, seen))
      return count;
  }
  return least;
}

void emitSlice(KernelEmitter &e, const Index &place, const Lanes &lanes) {
  Value source = e.anchor->getOperand(0);
  ArrayRef<int64_t> axes = reducedAxes(e.anchor);
  Shape slice = select(shapeOf(source), axes);
  auto element = [&](const Index &i) {
    return Real(e, e.element(source, mergeAxes(place, i, axes), lanes));
  };
  ElementFunction normalize =
      emitNormalizer(e, [&](Combiner how, const auto &term) {
        return Real(
            e, emitReduction(e, how, elementTypeOf(source), slice, lanes,
                             [&](const Index &i) { return term(element(i)); }));
      });
  e.loops(slice, [&](const Index &i) {
    e.finish(normalize(element(i)), mergeAxes(place, i, axes), lanes);
  });
}

void emitPlace(KernelEmitter &e, const Index &place, const Lanes &lanes) {
  if (!e.anchor)
    return e.finish({}, place, lanes);
  if (isa<SoftmaxOp, NormOp>(e.anchor))
    return emitSlice(e, place, lanes);
  ArrayRef<int64_t> axes = reducedAxes(e.anchor);
  Index index = mergeAxes(place, Index(axes.size()), axes);
  e.finish(emitAnchorElement(e, index, lanes), index, lanes);
}

class Loops final : public Generator {
  StringRef name() const override { return "loops"; }
  bool accepts(const Problem &) const override { return true; }

  SmallVector<Choice> choices(const Problem &problem) const override {
    Choice lanes{"lanes", {1}};
    for (int64_t width = 4; width <= 4 * problem.target.lanes(); width *= 2)
      lanes.values.push_back(width);
    return {lanes, grainChoice()};
  }

  SmallVector<Schedule> suggest(const Problem &problem) const override {
    Shape shape = parallelShape(problem.kernel);
    Choice choice = choices(problem).front();
    int64_t native = problem.target.lanes();
    size_t joined = axesToJoin(problem.kernel, shape, native);
    int64_t run = numElements(ArrayRef(shape).take_back(joined)).typical();
    // Inner loops need several registers to hide their latency. Take the widest
    // vector that leaves no remainder.
    int64_t lanes = problem.anchor() ? 4 * native : native;
    while (lanes > native && run % lanes != 0)
      lanes /= 2;
    lanes = choice.atMost(std::min(lanes, run));
    return {{"loops", {{"lanes", lanes}, {"grain", defaultGrain}}}};
  }

  void emit(KernelEmitter &e, const Schedule &schedule,
            const Target &) const override {
    Shape shape = parallelShape(e.kernel);
    size_t count = axesToJoin(e.kernel, shape, schedule["lanes"]);
    ArrayRef<SymInt> joined = ArrayRef(shape).take_back(count);
    SymInt work = workPerElement(e.anchor);
    if (isa_and_present<SoftmaxOp, NormOp>(e.anchor))
      work *= numElements(
          select(shapeOf(e.anchor->getResult(0)), reducedAxes(e.anchor)));

    Partition tasks(e,
                    join(ArrayRef(shape).drop_back(count), numElements(joined)),
                    schedule["grain"] / std::max<int64_t>(work.typical(), 1),
                    schedule["lanes"]);
    tasks.forEach([&](const Index &i, const Lanes &lanes) {
      emitPlace(e, join(ArrayRef(i).drop_back(), delinearize(i.back(), joined)),
                lanes);
    });
  }
};

} // namespace

const Generator &loops() {
  static const Loops generator;
  return generator;
}

Schedule scalarLoops() {
  return {"loops", {{"lanes", 1}, {"grain", defaultGrain}}};
}

} // namespace kerf::cpu
