// Products of matrices, and distances between their rows.

#include "frontend/formulas/Einsum.h"
#include "frontend/formulas/Functions.h"
#include "frontend/formulas/Reductions.h"
#include "frontend/torch/Operators.h"

namespace kerf::torch {
namespace {

/// Bytes would be summed as int32, and bool not at all.
Tensor product(Node &n, Tensor a, Tensor b) {
  if (n.type().isInteger(1))
    return n.graph.fail("matrices of bool are not supported");
  return convert(matmul(a, b), n.computeType());
}

/// `beta * self + alpha * products`. A factor of 0 hides even NaN.
Tensor addTo(Node &n, Tensor products) {
  auto scaled = [&](Tensor x, Key key) {
    if (!n.has(key))
      return x;
    double known = n.item(key).number.value_or(Number()).constant().value_or(0);
    return known != 0 ? x * n[key] : where(equal(n[key], 0), 0, x * n[key]);
  };
  return scaled(products, "alpha") + scaled(n[0], "beta");
}

Tensor importLinear(Node &n) {
  Tensor weight = n.factor("weight");
  Tensor y = product(n, n.factor(0), moveAxis(weight, 0, -1));
  return n.has("bias") ? y + n["bias"] : y;
}

Item importEinsum(Node &n) {
  n.ignore({"path"});
  std::string equation = n.item("equation").text.value_or("").str();
  Tensors operands = n.tensors("tensors");
  if (operands.size() == 1 && !n.graph.failed())
    if (std::optional<View> view = einsumView(equation, operands[0]))
      return n.viewOf(n.item("tensors").list->front(), *view);
  return einsum(equation, llvm::map_to_vector(operands, [&](Tensor x) {
                  return convert(x, n.type());
                }));
}

/// Runs of rows, which end at `offs`, each times its own matrix. That is how a
/// mixture of experts runs them.
Tensor importGroupedProduct(Node &n) {
  constexpr int64_t maxGroups = 1024;
  Tensor x = n.factor(0), weights = n.factor(1), ends = n.tensor("offs");
  int64_t groups = weights.extent(0).constant().value_or(maxGroups + 1);
  if (x.rank() != 2 || weights.rank() != 3 || groups > maxGroups)
    return n.graph.fail(
        "wanted a matrix, and at most {} others to multiply it by", maxGroups);
  ends = withExtent(ends, 0, groups);
  Tensors parts;
  SymInt start, rows = x.extent(0);
  for (int64_t group = 0; group < groups && !n.graph.failed(); ++group) {
    SymInt end = readSize(pick(ends, 0, group), 0, rows);
    n.graph.require(Relation::Ordered, start, end, "the offsets");
    n.graph.require(Relation::Ordered, end, rows, "the offsets");
    parts.push_back(matmul(slice(x, 0, start, max(end - start, 0)),
                           pick(weights, 0, group)));
    start = end;
  }
  parts.push_back(
      n.graph.fill(n.type(), {max(rows - start, 0), weights.extent(2)}, 0.0));
  return concat(parts, 0);
}

/// Halves each matrix until its norm is at most 1, where Taylor's series
/// converges fast, and squares the result as often.
Tensor importMatrixExponential(Node &n) {
  constexpr int terms = 18, maxHalvings = 1024;
  Type f64 = n.graph.ops.getF64Type();
  Tensor x = n.as(0, f64);
  Tensor norms = reduce(Combiner::Max, reduce(Combiner::Sum, abs(x), -2), -1);
  Tensor halvings =
      where((norms > 1) & (norms < INFINITY), ceil(binaryLogarithm(norms)), 0);
  Tensor identity = convert(
      n.graph.iota({x.extent(-1), x.extent(-1)},
                   [](const Index &i) {
                     return 1 - oneIfPositive(max(i[0] - i[1], i[1] - i[0]));
                   }),
      f64);
  x = x * pow(2, -halvings);
  Tensor sum = identity + x / terms;
  for (int term = terms - 1; term > 0; --term)
    sum = identity + matmul(x, sum) / term;
  SymInt steps = readSize(
      maximum(reduce(Combiner::Max, flatten(halvings), 0), 0), 0, maxHalvings);
  return loop(n.graph, steps, sum,
              [&](const SymInt &step, const Tensors &before) {
                Tensor isDue = convert(n.graph.sizes(step, {}), f64) < halvings;
                return Iteration{
                    {where(isDue, matmul(before[0], before[0]), before[0])}};
              })[0];
}

Tensor distances(Tensor a, Tensor b, double order) {
  return squeeze(vectorNorm(unsqueeze(a, -2) - unsqueeze(b, -3), order, -1),
                 -1);
}

/// Those above the diagonal, row by row.
Tensor importPairwiseDistances(Node &n) {
  Tensor x = n[0];
  SymInt count = x.extent(0);
  Tensor isAbove = n.graph.iota({count, count},
                                [](const Index &i) { return i[1] - i[0]; }) > 0;
  return take(flatten(distances(x, x, n.real("p", 2))),
              truePositions(flatten(isAbove)), 0);
}

Tensor importCosineSimilarity(Node &n) {
  Shape shape = broadcastShapes(n.graph, n[0].shape(), n[1].shape());
  int64_t axis = n.integer("dim", 1);
  auto unit = [&](Tensor x) {
    x = broadcastTo(x, shape);
    return x / maximum(vectorNorm(x, 2, axis), n.real("eps", 1e-8));
  };
  return reduce(Combiner::Sum, unit(n[0]) * unit(n[1]), axis);
}

Tensor crossProduct(Node &n, int64_t defaultAxis) {
  int64_t axis = n.integer("dim", defaultAxis);
  auto turned = [&](Tensor x, int64_t steps) {
    x = withExtent(x, axis, 3);
    return concat({slice(x, axis, steps, 3 - steps), slice(x, axis, 0, steps)},
                  axis);
  };
  return turned(n[0], 1) * turned(n[1], 2) - turned(n[0], 2) * turned(n[1], 1);
}

} // namespace

void addMatrixOperators(OperatorTables &tables) {
  OperatorTable &table = tables.fresh;
  table.add("matmul linalg_matmul mm bmm mv dot vdot",
            [](Node &n) { return product(n, n.factor(0), n.factor(1)); });
  table.add("linear", importLinear);
  table.add("addmm addmv baddbmm", [](Node &n) {
    return addTo(n, product(n, n.factor(1), n.factor(2)));
  });
  table.add("addbmm", [](Node &n) {
    return addTo(n, convert(einsum("bij,bjk->ik", {n.factor(1), n.factor(2)}),
                            n.computeType()));
  });
  table.add("outer", [](Node &n) { return unsqueeze(n[0], 1) * n[1]; });
  table.add("linalg_cross", [](Node &n) { return crossProduct(n, -1); });
  table.add("cross", [](Node &n) {
    ArrayRef<SymInt> shape = n.tensor(0).shape();
    const SymInt *first =
        llvm::find_if(shape, [](const SymInt &extent) { return extent == 3; });
    return crossProduct(n, first - shape.begin());
  });
  table.add("matrix_exp linalg_matrix_exp", importMatrixExponential);
  table.add("einsum", importEinsum);
  table.add("_grouped_mm transformers::grouped_mm_fallback",
            importGroupedProduct);
  table.add("cdist _cdist_forward", [](Node &n) {
    n.ignore({"compute_mode"});
    return distances(n[0], n[1], n.real("p", 2));
  });
  table.add("pdist _pdist_forward", importPairwiseDistances);
  table.add("cosine_similarity", importCosineSimilarity);
}

} // namespace kerf::torch
