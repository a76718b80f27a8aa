#include "codegen/cpu/Partition.h"

namespace kerf::cpu {

Partition::Partition(TaskEmitter &e, ArrayRef<SymInt> shape, int64_t grain,
                     int64_t lanes)
    : e(e), shape(shape), lanes(lanes) {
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

void Partition::forEach(
    function_ref<void(const Index &, const Lanes &)> body) const {
  if (shape.empty())
    return body({}, {});
  ArrayRef<SymInt> inner = ArrayRef(shape).drop_front(outer.size());
  if (inner.size() == 1)
    return e.vectors(span, inner[0], lanes,
                     [&](const SymInt &i, const Lanes &these) {
                       body(join(outer, i), these);
                     });
  e.loop(min(span.size, inner[0] - span.first), [&](const SymInt &step) {
    SymInt row = e.assume(span.first + step, inner[0]);
    e.loops(inner.drop_front().drop_back(), [&](const Index &middle) {
      e.vectors(inner.back(), lanes, [&](const SymInt &i, const Lanes &these) {
        body(join(outer, row, middle, i), these);
      });
    });
  });
}

} // namespace kerf::cpu
