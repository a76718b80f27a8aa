// The Reduce family, ArgMax and ArgMin.

#include "frontend/Operators.h"

namespace kerf {
namespace {

/// Reduces `x` over `axes`, keeping them.
using Reduction = Tensor (*)(Tensor x, ArrayRef<int64_t> axes);

template <Combiner How> Tensor combine(Tensor x, ArrayRef<int64_t> axes) {
  return reduce(How, x, axes);
}
constexpr Reduction sum = combine<Combiner::Sum>;

Tensor logSumExp(Tensor x, ArrayRef<int64_t> axes) {
  Tensor largest = reduce(Combiner::Max, x, axes);
  Tensor shift = where(abs(largest) < INFINITY, largest, 0);
  return log(sum(exp(x - shift), axes)) + shift;
}

Tensor keepOrDrop(Node &n, Tensor reduced, ArrayRef<int64_t> axes) {
  return n.integer("keepdims", 1) ? reduced : squeeze(reduced, axes);
}

/// `since` is the opset that made the axes an input.
auto importReduction(Reduction reduction, int64_t since = 18) {
  return [=](Node &n) {
    Axes axes = n.constants("axes", 1, since).value_or(Axes());
    if (!n.integer("noop_with_empty_axes", 0) && axes.empty())
      axes = axisRange(0, n[0].rank());
    return keepOrDrop(n, reduction(n[0], axes), axes);
  };
}

/// The first or the last position of the extreme value. NaN is extreme.
Tensor importArgExtreme(Node &n, Combiner extreme) {
  Tensor x = n[0];
  int64_t axis = x.axis(n.integer("axis", 0));
  bool last = n.integer("select_last_index", 0);
  if (n.graph.failed())
    return x;
  Tensor isExtreme = equal(x, reduce(extreme, x, axis)) | notEqual(x, x);
  Tensor positions =
      n.graph.iota(x.shape(), [&](const Index &i) { return i[axis]; });
  Tensor none = n.graph.sizes(last ? -1 : x.extent(axis), {});
  return keepOrDrop(n,
                    reduce(last ? Combiner::Max : Combiner::Min,
                           where(isExtreme, positions, none), axis),
                    axis);
}

} // namespace

void addReductionOperators(OperatorTable &table) {
  using Along = ArrayRef<int64_t>;
  table["ReduceSum"] = importReduction(sum, 13);
  table["ReduceProd"] = importReduction(combine<Combiner::Product>);
  table["ReduceMax"] = importReduction(combine<Combiner::Max>);
  table["ReduceMin"] = importReduction(combine<Combiner::Min>);
  table["ReduceMean"] = importReduction(mean);
  table["ReduceL1"] =
      importReduction([](Tensor x, Along axes) { return sum(abs(x), axes); });
  table["ReduceL2"] = importReduction(
      [](Tensor x, Along axes) { return sqrt(sum(x * x, axes)); });
  table["ReduceSumSquare"] =
      importReduction([](Tensor x, Along axes) { return sum(x * x, axes); });
  table["ReduceLogSum"] =
      importReduction([](Tensor x, Along axes) { return log(sum(x, axes)); });
  table["ReduceLogSumExp"] = importReduction(logSumExp);
  table["ArgMax"] = [](Node &n) { return importArgExtreme(n, Combiner::Max); };
  table["ArgMin"] = [](Node &n) { return importArgExtreme(n, Combiner::Min); };
}

} // namespace kerf
