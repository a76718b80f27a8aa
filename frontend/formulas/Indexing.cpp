#include "frontend/formulas/Indexing.h"

#include "ir/Constants.h"

namespace kerf {
namespace {

/// Exporters write "to the end" as INT64_MAX, which leaves no room to add.
int64_t tame(int64_t number) {
  constexpr int64_t beyondAnyExtent = int64_t(1) << 48;
  return std::clamp(number, -beyondAnyExtent, beyondAnyExtent);
}

/// A slice's bound, counted from the front. It need not be within `extent`.
SymInt resolve(const SymInt &bound, const SymInt &extent) {
  if (std::optional<int64_t> constant = bound.constant();
      constant && tame(*constant) != *constant)
    return *constant < 0 ? -1 : extent;
  return fromFront(bound, extent);
}

/// `first` may be beyond the end, if there are none. The bounds are subtracted
/// before they are clamped, so that `x[p:p+1]` is seen to have at most one.
Positions forwards(const SymInt &start, const SymInt &end, const SymInt &step,
                   const SymInt &extent) {
  SymInt distance = min(end - start, extent - start);
  if (!provablyLessEqual(0, start))
    distance = min(distance, min(end, extent));
  return {max(start, 0), max(ceilDiv(distance, step), 0)};
}

Positions backwards(const SymInt &start, const SymInt &end, const SymInt &step,
                    const SymInt &extent) {
  SymInt first = min(max(start, 0), extent - 1);
  return {first, max(ceilDiv(first - max(end, -1), step), 0)};
}

/// `position`, mirrored into [0, last] as often as it takes.
SymInt reflected(const SymInt &position, const SymInt &last) {
  auto bounced = [&](const SymInt &distance) {
    SymInt period = 2 * max(last, 0), phase = mod(distance, period);
    return min(phase, period - phase);
  };
  if (last.isConstant())
    return bounced(position);
  // A period of unknown length would hide that the inside stays as it is.
  return min(max(position, 0), last) + bounced(max(-position, 0)) -
         bounced(max(position - last, 0));
}

/// Pads `axis` with the tensor's own elements.
Tensor padFromInside(Tensor x, PadMode mode, int64_t axis, const SymInt &before,
                     const SymInt &after) {
  if (x.graph().failed() || (before == 0 && after == 0))
    return x;
  Shape shape(x.shape());
  SymInt extent = x.extent(axis), last = extent - 1;
  x.graph().require(Relation::Ordered, 1, extent, "padding");
  shape[axis] += before + after;
  return view(x, shape, [&](Index index) {
    SymInt i = index[axis] - before;
    index[axis] = mode == PadMode::Edge   ? min(max(i, 0), last)
                  : mode == PadMode::Wrap ? mod(i, extent)
                                          : reflected(i, last);
    return index;
  });
}

} // namespace

SymInt fromFront(const SymInt &position, const SymInt &extent) {
  if (provablyLess(position, 0))
    return position + extent;
  return simplifyByCases(position + extent * oneIfPositive(-position));
}

Positions positionsOfSlice(const SymInt &extent, const SymInt &start,
                           const SymInt &end, const SymInt &step) {
  auto [first, count] =
      forwards(resolve(start, extent), resolve(end, extent),
               step.isConstant() ? tame(step.constantTerm()) : step, extent);
  return {simplifyByCases(first), simplifyByCases(count)};
}

Tensor sliceAxis(Tensor x, int64_t axis, SymInt start, SymInt end,
                 SymInt step) {
  SymInt extent = x.extent(axis);
  start = resolve(start, extent);
  end = resolve(end, extent);
  step = step.isConstant() ? tame(step.constantTerm()) : step;
  SymInt size = max(step, -step);
  x.graph().require(Relation::Ordered, 1, size, "a slice's step");
  Positions up = forwards(start, end, size, extent),
            down = backwards(start, end, size, extent);
  SymInt descends = provablyLessEqual(step, 0) ? 1 : oneIfPositive(-step);
  return slice(
      x, axis, simplifyByCases(up.first + descends * (down.first - up.first)),
      simplifyByCases(up.count + descends * (down.count - up.count)), step);
}

Tensors splitAxis(Tensor x, int64_t axis, ArrayRef<SymInt> lengths) {
  Tensors parts;
  SymInt start;
  for (const SymInt &length : lengths) {
    x.graph().require(Relation::Ordered, 0, length, "a part's length");
    parts.push_back(slice(x, axis, start, length));
    start += length;
  }
  x.graph().require(Relation::Equal, start, x.extent(axis),
                    "the sum of the parts");
  return parts;
}

Tensor gatherAlong(Tensor x, Tensor indices, int64_t axis) {
  std::optional<Shape> only =
      indices.rank() == 0 ? knownIntegers(indices.value()) : std::nullopt;
  if (!only)
    return take(x, indices, axis);
  SymInt extent = x.extent(axis), index = fromFront(only->front(), extent);
  x.graph().require(Relation::Ordered, 0, index, "the index");
  x.graph().require(Relation::Ordered, index + 1, extent, "the index");
  return pick(x, axis, index);
}

/// Gathers from the indexed axes flattened into one.
Tensor gatherByCoordinates(Tensor x, Tensor indices, int64_t batch) {
  GraphBuilder &graph = x.graph();
  indices = convert(indices, graph.ops.getI64Type());
  int64_t depth = indices.extent(-1).constant().value_or(-1);
  if (batch < 0 || batch >= indices.rank() || depth < 1 ||
      depth > x.rank() - batch)
    return graph.fail("indices {} do not fit data {}",
                      toString(indices.shape()), toString(x.shape()));
  for (int64_t axis = 0; axis < batch; ++axis)
    indices = withExtent(indices, axis, x.extent(axis));
  if (graph.failed())
    return x;

  ArrayRef<SymInt> indexed = x.shape().take_front(batch + depth);
  return take(reshape(x, join(numElements(indexed),
                              x.shape().drop_front(batch + depth))),
              flatPositions(indices, indexed, batch), 0);
}

Tensor flatPositions(Tensor indices, ArrayRef<SymInt> shape, int64_t batch) {
  GraphBuilder &graph = indices.graph();
  indices = convert(indices, graph.ops.getI64Type());
  Tensor position =
      graph.iota(indices.shape().drop_back(), [&](const Index &i) {
        return linearize(ArrayRef(i).take_front(batch),
                         shape.take_front(batch));
      });
  Tensor isValid = graph.fill(graph.ops.getI1Type(), {}, 1.0);
  for (auto [k, size] : llvm::enumerate(shape.drop_front(batch))) {
    Tensor extent = graph.sizes(size, {}),
           index = pick(indices, -1, int64_t(k));
    index = where(index < 0, index + extent, index);
    isValid = isValid & (index >= 0) & (index < extent);
    position = position * extent + index;
  }
  return where(isValid, position, graph.sizes(numElements(shape), {}));
}

Tensor padOrCrop(Tensor x, ArrayRef<SymInt> before, ArrayRef<SymInt> after,
                 PadMode mode, Tensor value) {
  GraphBuilder &graph = x.graph();
  Shape front(x.rank()), back(x.rank());
  for (int64_t axis = 0; axis < std::ssize(before) && !graph.failed(); ++axis) {
    const SymInt &low = before[axis], &high = after[axis];
    if (low == 0 && high == 0)
      continue;
    SymInt total = x.extent(axis) + low + high;
    SymInt kept = max(x.extent(axis) + min(low, 0) + min(high, 0), 0);
    graph.require(Relation::Ordered, 0, total, "cropping");
    x = slice(x, axis, -min(low, 0), kept);
    front[axis] = min(max(low, 0), total);
    back[axis] = total - kept - front[axis];
    if (mode != PadMode::Constant)
      x = padFromInside(x, mode, axis, front[axis], back[axis]);
  }
  return mode != PadMode::Constant || graph.failed()
             ? x
             : padWith(x, front, back, value);
}

Tensor triangleOf(Tensor x, Operand offset, bool keepsUpper) {
  Tensor diagonal = x.graph().iota({x.extent(-2), x.extent(-1)},
                                   [](const Index &i) { return i[1] - i[0]; });
  return where(keepsUpper ? diagonal >= offset : diagonal <= offset, x, 0);
}

} // namespace kerf
