#include "codegen/cpu/Partition.h"

#include "ir/Chain.h"

namespace kerf::cpu {

int64_t grainFor(const SymInt &work, const Target &target, int64_t usual) {
  // Below that, to hand a task over takes as long as to do it.
  constexpr int64_t leastShare = 4;
  int64_t all = work.typical();
  int64_t least = usual / leastShare, helpers = target.threads - 1;
  bool leavesIdle = all < 2 * helpers * usual;
  return leavesIdle && (all > usual || helpers > 1) ? least : usual;
}

int64_t lanesToHideLatency(const SymInt &run, const Target &target) {
  int64_t length = run.typical(), lanes = 4 * target.lanes();
  // At most an eighth more than the narrowest would take.
  while (lanes > target.lanes() &&
         8 * llvm::alignTo(length, lanes) >
             9 * llvm::alignTo(length, target.lanes()))
    lanes /= 2;
  return lanes;
}

Partition::Partition(TaskEmitter &e, ArrayRef<SymInt> whole, int64_t grain,
                     int64_t lanes)
    : e(e), shape(whole), lanes(lanes) {
  if (e.band) {
    leading.assign(
        whole.take_front(*axesOfLines(whole, e.band->images * e.band->height)));
    covered = e.coveredOf(numElements(leading));
    shape = join(covered.size, whole.drop_front(leading.size()));
  }
  ArrayRef<SymInt> shape = this->shape;
  if (shape.empty()) {
    e.beginTasks({});
    return;
  }
  size_t axis = shape.size() - 1;
  while (axis > 0 && numElements(shape.drop_front(axis)).typical() <= grain)
    --axis;
  int64_t inside =
      std::max<int64_t>(numElements(shape.drop_front(axis + 1)).typical(), 1);
  int64_t size = std::max<int64_t>(grain / inside, 1);
  // Equal parts, so that no thread is left with a sliver.
  if (std::optional<int64_t> extent = shape[axis].constant(); extent > 0)
    size =
        llvm::divideCeilSigned(*extent, llvm::divideCeilSigned(*extent, size));
  if (axis == shape.size() - 1)
    size = int64_t(llvm::alignTo(size, lanes));

  outer =
      e.beginTasks(join(shape.take_front(axis), ceilDiv(shape[axis], size)));
  span = {outer.pop_back_val() * size, size};
}

Index Partition::inWhole(const Index &point) const {
  if (leading.empty())
    return point;
  SymInt position = e.assume(covered.first + point[0], numElements(leading));
  return join(delinearize(position, leading), ArrayRef(point).drop_front());
}

/// If `isCut`, each task has its span of each piece.
void Partition::forEachVector(
    const Span &piece, bool isCut,
    function_ref<void(const SymInt &, const Lanes &)> body) const {
  int64_t width = lanes;
  while (width > 1 && provablyLessEqual(2 * piece.size, width))
    width /= 2;
  auto visit = [&](const SymInt &i, const Lanes &these) {
    body(piece.first + i, these);
  };
  if (!isCut)
    return e.vectors(piece.size, width, visit);
  if (piece.size == shape.back())
    return e.vectors(span, piece.size, width, visit);
  e.whenLess(span.first, piece.size, [&] {
    e.vectors(
        span, piece.size, width, [&](const SymInt &i, const Lanes &these) {
          // The prover cannot see that a task's vectors keep within the piece.
          SymInt first = these.inFirst(i);
          visit(these.mask ? i
                           : e.assume(first, piece.size - these.width + 1) +
                                 (i - first),
                these);
        });
  });
}

void Partition::forEach(function_ref<void(const Index &, const Lanes &)> body,
                        ArrayRef<Span> pieces) const {
  if (shape.empty())
    return body({}, {});
  Span whole{0, shape.back()};
  ArrayRef<SymInt> inner = ArrayRef(shape).drop_front(outer.size());
  auto visitLine = [&](const Index &line) {
    for (const Span &piece : pieces.empty() ? whole : pieces)
      forEachVector(piece, /*isCut=*/inner.size() == 1,
                    [&](const SymInt &i, const Lanes &these) {
                      body(inWhole(join(line, i)), these);
                    });
  };
  if (inner.size() == 1)
    return visitLine(outer);
  e.loop(min(span.size, inner[0] - span.first), [&](const SymInt &step) {
    SymInt row = e.assume(span.first + step, inner[0]);
    e.loops(inner.drop_front().drop_back(),
            [&](const Index &middle) { visitLine(join(outer, row, middle)); });
  });
}

} // namespace kerf::cpu
