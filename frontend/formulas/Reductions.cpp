#include "frontend/formulas/Reductions.h"

#include "frontend/formulas/Elementwise.h"

namespace kerf {

Tensor logSumExp(Tensor x, ArrayRef<int64_t> axes) {
  Tensor largest = reduce(Combiner::Max, x, axes);
  Tensor shift = where(abs(largest) < INFINITY, largest, 0);
  return log(reduce(Combiner::Sum, exp(x - shift), axes)) + shift;
}

Tensor vectorNorm(Tensor x, double order, ArrayRef<int64_t> axes) {
  if (std::isinf(order))
    return order > 0 ? maximum(reduce(Combiner::Max, abs(x), axes), 0)
                     : reduce(Combiner::Min, abs(x), axes);
  if (order == 0)
    return reduce(Combiner::Sum, convert(notEqual(x, 0), x.elementType()),
                  axes);
  if (order == 2)
    return sqrt(reduce(Combiner::Sum, x * x, axes));
  return pow(reduce(Combiner::Sum, pow(abs(x), order), axes), 1 / order);
}

Tensor positionOfExtreme(Tensor x, int64_t axis, Combiner extreme, bool last) {
  GraphBuilder &graph = x.graph();
  axis = x.axis(axis);
  if (graph.failed())
    return x;
  Tensor isExtreme = equal(x, reduce(extreme, x, axis)) | notEqual(x, x);
  Tensor none = graph.sizes(last ? -1 : x.extent(axis), {});
  Tensor places = coordinates(graph, x.shape(), axis);
  // Half as wide, and before AVX-512 there is no minimum of 64 bits.
  Type wide = places.elementType(),
       narrow = provablyLessEqual(x.extent(axis), INT32_MAX)
                    ? IntegerType::get(wide.getContext(), 32)
                    : wide;
  return convert(
      reduce(last ? Combiner::Max : Combiner::Min,
             where(isExtreme, convert(places, narrow), convert(none, narrow)),
             axis),
      wide);
}

Tensor topPositions(Tensor x, int64_t axis, const SymInt &count, bool largest) {
  // In both, NaN is the largest.
  bool needsNoSort = count == 1 && largest && x.elementType().isFloat() &&
                     provablyLessEqual(1, x.extent(axis));
  return needsNoSort ? positionOfExtreme(x, axis, Combiner::Max, false)
                     : argsort(x, axis, count, largest);
}

Tensor runningTotal(Combiner combiner, Tensor x, int64_t axis, bool isBackward,
                    bool isExclusive) {
  axis = x.axis(axis);
  x = isBackward ? reverse(x, axis) : x;
  if (isExclusive && !x.graph().failed()) {
    Shape before(x.rank());
    before[axis] = 1;
    x = slice(
        pad(x, before, Shape(x.rank()), identityOf(combiner, x.elementType())),
        axis, 0, x.extent(axis));
  }
  x = scan(combiner, x, axis);
  return isBackward ? reverse(x, axis) : x;
}

/// A step at a time, as no one shift keeps the exponentials of all prefixes in
/// range.
Tensor logCumSumExp(Tensor x, int64_t axis) {
  GraphBuilder &graph = x.graph();
  Type type = x.elementType();
  axis = x.axis(axis);
  x = convert(moveAxis(x, axis, 0), graph.ops.getF64Type());
  if (graph.failed())
    return x;
  Tensor empty = graph.fill(x.elementType(), x.shape().drop_front(), -INFINITY);
  Tensors last = loop(graph, x.extent(0), empty,
                      [&](const SymInt &step, const Tensors &before) {
                        Tensor a = before[0], b = pick(x, 0, step);
                        // Equal infinities have no difference.
                        Tensor gap = where(equal(a, b), 0, abs(a - b));
                        Tensor total = maximum(a, b) + softplus(-gap);
                        return Iteration{{total}, {convert(total, type)}};
                      });
  return moveAxis(last.back(), 0, axis);
}

} // namespace kerf
