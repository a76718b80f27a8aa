#include "codegen/emit/ParallelLoops.h"

#include "codegen/emit/Anchors.h"
#include "codegen/emit/Serial.h"

namespace kerf {
namespace {

/// The indices that are computed independently.
Shape parallelShape(KernelOp kernel) {
  Operation *anchor = kernel.getAnchor();
  if (!anchor)
    return Shape(shapeOf(kernel));
  if (std::optional<int64_t> axis = serialAxis(anchor))
    return without(shapeOf(anchor->getResult(0)), *axis);
  return without(shapeOf(anchor->getResult(0)), reducedAxes(anchor));
}

bool areDense(Value tensor, const Index &index, const SymInt &lane,
              DenseSet<Value> &seen) {
  if (std::optional<Access> access = findAccess(tensor, index)) {
    std::optional<SymInt> stride = strideOf(access->offset, lane);
    return stride == 0 || stride == 1;
  }
  Operation *op = tensor.getDefiningOp();
  if (isa<ViewOp, ReshapeOp, StretchOp>(op))
    return areDense(op->getOperand(0), sourceIndex(op, index), lane, seen);
  return !seen.insert(tensor).second ||
         (isa<MapOp, FillOp>(op) &&
          llvm::all_of(op->getOperands(), [&](Value operand) {
            return areDense(operand, index, lane, seen);
          }));
}

/// How many trailing axes to walk as one. Axes of extent 1 always join, and
/// others do while that keeps the loads dense, for fewer and fuller vectors.
size_t axesToJoin(KernelOp kernel, ArrayRef<SymInt> shape, int64_t lanes) {
  size_t least = 0;
  while (least < shape.size() && numElements(shape.take_back(least)) == 1)
    ++least;
  for (size_t count = shape.size();
       count > least && lanes > 1 && !kernel.getAnchor(); --count) {
    ArrayRef<SymInt> joined = shape.take_back(count);
    SymInt vector =
        SymInt::index(shape.size(), ceilDiv(numElements(joined), lanes));
    SymInt lane = SymInt::index(shape.size() + 1, lanes);
    Index index = join(coordinatesOf(shape.drop_back(count)),
                       delinearize(vector * lanes + lane, joined));
    if (loadsAreDense(kernel.getYielded(), index, lane))
      return count;
  }
  return least;
}

void emitSlice(KernelEmitter &e, const Index &point, const Lanes &lanes) {
  Value source = e.anchor->getOperand(0);
  ArrayRef<int64_t> axes = reducedAxes(e.anchor);
  Shape slice = select(shapeOf(source), axes);
  auto element = [&](const Index &i) {
    return Real(e, e.element(source, mergeAxes(point, i, axes), lanes));
  };
  ElementFunction normalize =
      emitNormalizer(e, [&](Combiner how, const auto &term) {
        return Real(
            e, emitReduction(e, how, elementTypeOf(source), slice, lanes,
                             [&](const Index &i) { return term(element(i)); }));
      });
  e.loops(slice, [&](const Index &i) {
    e.finish(normalize(element(i)), mergeAxes(point, i, axes), lanes);
  });
}

} // namespace

bool loadsAreDense(Value tensor, const Index &index, const SymInt &lane) {
  DenseSet<Value> seen;
  return areDense(tensor, index, lane, seen);
}

ParallelLoops::ParallelLoops(KernelOp kernel, int64_t lanes)
    : shape(parallelShape(kernel)) {
  joined.assign(ArrayRef(shape).take_back(axesToJoin(kernel, shape, lanes)));
  shape = join(ArrayRef(shape).drop_back(joined.size()), numElements(joined));
}

void ParallelLoops::emit(KernelEmitter &e, const Index &point,
                         const Lanes &lanes) const {
  Index at =
      join(ArrayRef(point).drop_back(), delinearize(point.back(), joined));
  if (!e.anchor)
    return e.finish({}, at, lanes);
  if (serialAxis(e.anchor))
    return emitSerialSlice(e, at, lanes);
  if (isa<SoftmaxOp, NormOp>(e.anchor))
    return emitSlice(e, at, lanes);
  ArrayRef<int64_t> axes = reducedAxes(e.anchor);
  Index index = mergeAxes(at, Index(axes.size()), axes);
  e.finish(emitAnchorElement(e, index, lanes), index, lanes);
}

} // namespace kerf
