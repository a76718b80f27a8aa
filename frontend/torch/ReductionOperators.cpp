// Reductions and running totals. Reduced axes stay here, whatever `keepdim`
// says; the declared shape then drops them.

#include "frontend/formulas/Functions.h"
#include "frontend/formulas/Reductions.h"
#include "frontend/torch/Operators.h"

namespace kerf::torch {
namespace {

/// No axes mean all.
Axes axesOf(Node &n, Tensor x) {
  Axes axes = n.integers("dim");
  return axes.empty() ? axisRange(0, x.rank()) : x.axes(axes);
}

Tensor reduced(Node &n, Combiner combiner, Tensor x) {
  x = withAnAxis(x);
  return reduce(combiner, x, axesOf(n, x));
}

/// An extreme of nothing is an error.
Tensor extreme(Node &n, Combiner combiner, Tensor x) {
  x = withAnAxis(x);
  n.graph.require(Relation::Ordered, 1,
                  numElements(select(x.shape(), axesOf(n, x))),
                  "the number of elements");
  return reduced(n, combiner, x);
}

Tensor importTruths(Node &n, Combiner combiner) {
  Tensor truths = n.as(0, n.graph.ops.getI1Type());
  // Here an empty list of axes does mean none.
  return n.has("dim") && n.integers("dim").empty()
             ? truths
             : reduced(n, combiner, truths);
}

Tensor importPosition(Node &n, Combiner combiner) {
  Tensor x = n.has("dim") ? withAnAxis(n.tensor(0)) : flatten(n.tensor(0));
  int64_t axis = n.integer("dim", 0);
  n.graph.require(Relation::Ordered, 1, x.extent(axis),
                  "the number of elements");
  return positionOfExtreme(x, axis, combiner, false);
}

/// The variance and the mean.
Outputs importSpread(Node &n, bool takesRoot) {
  Tensor x = withAnAxis(n[0]);
  Axes axes = axesOf(n, x);
  Tensor center = mean(x, axes), deviation = x - center;
  Tensor count = convert(
      n.graph.sizes(numElements(select(x.shape(), axes)), {}), x.elementType());
  Tensor freedom =
      maximum(count - n.operand("correction", n.flag("unbiased", true)), 0);
  Tensor variance =
      reduce(Combiner::Sum, deviation * deviation, axes) / freedom;
  return {takesRoot ? sqrt(variance) : variance, center};
}

Outputs importRunningExtreme(Node &n, Combiner combiner) {
  Tensor x = withAnAxis(n.tensor(0));
  int64_t axis = x.axis(n.integer("dim"));
  Tensor extremes = scan(combiner, x, axis);
  Tensor isNew = equal(x, extremes) | isNaN(x);
  return {extremes,
          scan(Combiner::Max,
               where(isNew, coordinates(n.graph, x.shape(), axis), 0), axis)};
}

/// An order makes it a matrix's norm, if there are two axes.
Tensor importNorm(Node &n) {
  Tensor x = withAnAxis(n[0]);
  Axes axes = n.integers("dim");
  axes = axes.empty() ? axisRange(0, x.rank()) : axes;
  if (!n.has("ord") || n.item("ord").text == "fro")
    return vectorNorm(x, 2, x.axes(axes));
  double order = n.item("ord").text ? NAN : n.real("ord");
  if (axes.size() == 1 && !std::isnan(order))
    return vectorNorm(x, order, x.axes(axes));
  if (axes.size() != 2 || (std::abs(order) != 1 && !std::isinf(order)))
    return n.graph.fail("norms of singular values are not supported");
  bool sumsRows = std::isinf(order);
  // The largest of no sums is 0.
  Tensor sums = reduce(Combiner::Sum, abs(x), axes[sumsRows]);
  return maximum(
      reduce(order > 0 ? Combiner::Max : Combiner::Min, sums, axes[!sumsRows]),
      0);
}

/// The exclusive or of the elements' bits, as 64-bit numbers. It is the parity
/// of each bit's count.
Tensor importHash(Node &n) {
  Type i64 = n.graph.ops.getI64Type();
  Tensor x = withAnAxis(n.tensor(0)), bit = coordinates(n.graph, SymInt(64), 0);
  Axes axes = axesOf(n, x);
  if (n.integer("mode", 0) != 0)
    return n.graph.fail("only mode 0 is supported");
  x = x.elementType().isFloat()
          ? bitCast(convert(x, n.graph.ops.getF64Type()), i64)
          : convert(x, i64);
  Tensor parities =
      reduce(Combiner::Sum, shift(unsqueeze(x, -1), bit, false) & 1, axes) & 1;
  return reduce(Combiner::Sum, shift(parities, bit, true), -1);
}

} // namespace

void addReductionOperators(OperatorTables &tables) {
  OperatorTable &table = tables.fresh;
  table.add("sum",
            [](Node &n) { return reduced(n, Combiner::Sum, n.factor(0)); });
  table.add("prod",
            [](Node &n) { return reduced(n, Combiner::Product, n.factor(0)); });
  table.add("mean", [](Node &n) {
    Tensor x = withAnAxis(n.factor(0));
    return mean(x, axesOf(n, x));
  });
  table.add("count_nonzero", [](Node &n) {
    return reduced(n, Combiner::Sum,
                   convert(notEqual(n.tensor(0), 0), n.type()));
  });
  table.add("any", [](Node &n) { return importTruths(n, Combiner::Max); });
  table.add("all", [](Node &n) { return importTruths(n, Combiner::Min); });
  for (auto [name, combiner] :
       {std::pair{"max", Combiner::Max}, {"min", Combiner::Min}}) {
    table.add(formatText("a{0} {0}.default", name), [combiner](Node &n) {
      return extreme(n, combiner, n.tensor(0));
    });
    table.add(formatText("{}.dim", name), [combiner](Node &n) {
      return Outputs{extreme(n, combiner, n.tensor(0)),
                     importPosition(n, combiner)};
    });
    table.add(formatText("arg{}", name),
              [combiner](Node &n) { return importPosition(n, combiner); });
    table.add(formatText("cum{}", name), [combiner](Node &n) {
      return importRunningExtreme(n, combiner);
    });
  }
  table.add("var var_mean", [](Node &n) { return importSpread(n, false); });
  table.add("std std_mean", [](Node &n) { return importSpread(n, true); });
  table.add("linalg_vector_norm norm", [](Node &n) {
    Tensor x = withAnAxis(n[0]);
    return vectorNorm(x, n.real("ord", n.real("p", 2)), axesOf(n, x));
  });
  table.add("linalg_norm", importNorm);
  table.add("logsumexp", [](Node &n) {
    Tensor x = withAnAxis(n[0]);
    return logSumExp(x, axesOf(n, x));
  });
  table.add("hash_tensor", importHash);

  table.add("cumsum", [](Node &n) {
    return scan(Combiner::Sum, withAnAxis(n[0]), n.integer("dim"));
  });
  table.add("cumprod", [](Node &n) {
    return scan(Combiner::Product, withAnAxis(n[0]), n.integer("dim"));
  });
  table.add("logcumsumexp", [](Node &n) {
    return logCumSumExp(withAnAxis(n[0]), n.integer("dim"));
  });
}

} // namespace kerf::torch
