// The Reduce family, running totals, and the positions of extremes.

#include "frontend/formulas/Reductions.h"
#include "frontend/onnx/Operators.h"

namespace kerf {
namespace {

/// Reduces `x` over `axes`, keeping them.
using Reduction = Tensor (*)(Tensor x, ArrayRef<int64_t> axes);

template <Combiner How> Tensor combine(Tensor x, ArrayRef<int64_t> axes) {
  return reduce(How, x, axes);
}
constexpr Reduction sum = combine<Combiner::Sum>;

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

Tensor importArgExtreme(Node &n, Combiner extreme) {
  int64_t axis = n.integer("axis", 0);
  return keepOrDrop(
      n,
      positionOfExtreme(n[0], axis, extreme, n.integer("select_last_index", 0)),
      axis);
}

Tensor importHardmax(Node &n) {
  int64_t axis = n[0].axis(n.integer("axis", n.opset < 13 ? 1 : -1));
  if (n.graph.failed())
    return n[0];
  // Until opset 13, all axes from there on counted as one.
  Tensor x =
      n.opset >= 13
          ? n[0]
          : reshape(n[0], join(n[0].shape().take_front(axis),
                               numElements(n[0].shape().drop_front(axis))));
  Tensor isFirst = equal(coordinates(n.graph, x.shape(), axis),
                         positionOfExtreme(x, axis, Combiner::Max, false));
  return reshape(convert(isFirst, x.elementType()), n[0].shape());
}

Tensor importCumulative(Node &n, Combiner combiner) {
  Axes given = n.constants(1);
  if (given.size() != 1)
    return n.graph.fail("wanted one axis, but got {}", given.size());
  return runningTotal(combiner, n[0], given[0], n.integer("reverse", 0),
                      n.integer("exclusive", 0));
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
  table["CumSum"] = [](Node &n) { return importCumulative(n, Combiner::Sum); };
  table["CumProd"] = [](Node &n) {
    return importCumulative(n, Combiner::Product);
  };
  table["LogCumSumExp"] = [](Node &n) {
    return logCumSumExp(n[0], n.integer("axis", 0));
  };
  table["Hardmax"] = importHardmax;
  table["ArgMax"] = [](Node &n) { return importArgExtreme(n, Combiner::Max); };
  table["ArgMin"] = [](Node &n) { return importArgExtreme(n, Combiner::Min); };
  computeInFloat32(table, {"ReduceL2", "ReduceLogSum", "ReduceLogSumExp",
                           "ReduceSumSquare"});
}

} // namespace kerf
