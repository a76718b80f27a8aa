// Distinct values, and how often values occur.

#include "frontend/formulas/Scatter.h"
#include "frontend/formulas/Search.h"
#include "frontend/formulas/Selection.h"
#include "frontend/torch/Operators.h"

namespace kerf::torch {
namespace {

/// Of neighbouring slices that are equal, one stays.
UniqueSlices runsAlong(Tensor x, int64_t axis) {
  GraphBuilder &graph = x.graph();
  SymInt count = x.extent(axis);
  Tensor columns = moveAxis(x, axis, -1);
  if (graph.failed())
    return {x, x, x, x};
  columns = reshape(columns, {numElements(columns.shape().drop_back()), count});
  Tensor isFirst = flatten(reduce(Combiner::Max, startsRun(columns), 0)),
         starts = truePositions(isFirst);
  Tensor ends = slice(concat({starts, graph.sizes(count, SymInt(1))}, 0), 0, 1,
                      starts.extent(0));
  return {take(x, starts, axis), starts,
          scan(Combiner::Sum, convert(isFirst, starts.elementType()), 0) - 1,
          ends - starts};
}

Outputs importUnique(Node &n,
                     function_ref<UniqueSlices(Tensor, int64_t)> find) {
  n.ignore({"sorted"}); // It always is.
  Tensor x = n.tensor(0);
  UniqueSlices found =
      find(n.has("dim") ? withAnAxis(x) : flatten(x), n.integer("dim", 0));
  Tensor inverse =
      n.has("dim") ? found.inverse : reshape(found.inverse, x.shape());
  // A result that was not asked for is declared as empty, or else in full.
  auto ifAsked = [&](size_t result, Key flag, Tensor full) {
    const TensorMeta *meta = n.meta(result);
    bool isEmpty = !n.flag(flag) && meta && meta->sizes.size() == 1 &&
                   meta->sizes[0].example == 0;
    return isEmpty ? n.graph.fill(full.elementType(), SymInt(0), 0.0) : full;
  };
  return {found.slices, ifAsked(1, "return_inverse", inverse),
          ifAsked(2, "return_counts", found.counts)};
}

/// The sum of the weights in each bin. Bin -1 is for what counts nowhere.
Tensor tally(Tensor bins, Tensor weights, const SymInt &count) {
  Tensor totals = bins.graph().fill(weights.elementType(), count + 1, 0.0);
  return slice(scatterAlong(totals, bins, broadcastTo(weights, bins.shape()), 0,
                            Update::Sum),
               0, 0, count);
}

Tensor importBincount(Node &n) {
  Tensor bins = n.as(0, n.graph.ops.getI64Type());
  n.check(bins >= 0, "a value must not be negative");
  Tensor needed = maximum(reduce(Combiner::Max, bins, 0), -1) + 1;
  return tally(
      bins, n.operand("weights", 1),
      readSize(maximum(needed, n.graph.sizes(n.size("minlength", 0), {})), 0));
}

Tensor importHistc(Node &n) {
  Type real = n.type().isFloat() ? n.computeType() : n.graph.ops.getF32Type();
  Tensor x = flatten(n.as(0, real));
  int64_t count = n.integer("bins", 100);
  Tensor low = n.graph.fill(real, {}, n.real("min", 0)),
         high = n.graph.fill(real, {}, n.real("max", 0));
  if (n.real("min", 0) == n.real("max", 0) && x.extent(0) != 0) {
    low = reduce(Combiner::Min, x, 0);
    high = reduce(Combiner::Max, x, 0);
    n.check(abs(high - low) < INFINITY, "the range must be finite");
  }
  Tensor margin = convert(equal(low, high), real);
  low = low - margin;
  high = high + margin;
  Tensor bins = minimum(convert((x - low) * double(count) / (high - low),
                                n.graph.ops.getI64Type()),
                        double(count) - 1);
  return tally(where((x >= low) & (x <= high), bins, -1),
               n.graph.fill(bins.elementType(), {}, 1.0), count);
}

} // namespace

void addCountingOperators(OperatorTables &tables) {
  OperatorTable &table = tables.fresh;
  table.add("_unique _unique2 unique_dim", [](Node &n) {
    return importUnique(
        n, [](Tensor x, int64_t axis) { return uniqueAlong(x, axis, true); });
  });
  table.add("unique_consecutive unique_dim_consecutive",
            [](Node &n) { return importUnique(n, runsAlong); });
  table.add("bincount", importBincount);
  table.add("histc", importHistc);
}

} // namespace kerf::torch
