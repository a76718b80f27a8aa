// Writing at positions that are data.

#include "frontend/formulas/AdvancedIndexing.h"
#include "frontend/formulas/Elementwise.h"
#include "frontend/torch/Operators.h"

namespace kerf::torch {
namespace {

Update updateNamed(Node &n, Update otherwise) {
  if (!n.has("reduce"))
    return otherwise;
  StringRef name = n.choice(
      "reduce", {"sum", "add", "prod", "multiply", "mean", "amax", "amin"});
  return name == "sum" || name == "add" ? Update::Sum
         : name == "mean"               ? Update::Mean
         : name == "amax"               ? Update::Max
         : name == "amin"               ? Update::Min
                                        : Update::Product;
}

/// `indices` and `updates` have one shape, and the rank of `x`.
Tensor scatterInto(Node &n, Tensor x, Tensor indices, Tensor updates,
                   int64_t axis, Update how) {
  GraphBuilder &graph = n.graph;
  Type type = x.elementType();
  bool includesSelf = n.flag("include_self", true);
  auto everywhere = [&](TypedAttr value) {
    return graph.fill(type, indices.shape(), value);
  };
  auto combined = [&](Tensor start, Tensor values, Update step) {
    Combiner combiner = step == Update::Sum       ? Combiner::Sum
                        : step == Update::Product ? Combiner::Product
                        : step == Update::Max     ? Combiner::Max
                                                  : Combiner::Min;
    if (!includesSelf)
      start =
          scatterAlong(start, indices, everywhere(identityOf(combiner, type)),
                       axis, Update::Replace);
    return scatterAlong(start, indices, values, axis, step);
  };
  if (how != Update::Mean)
    return combined(x, updates, how);
  Tensor sums = combined(x, updates, Update::Sum),
         counts = combined(graph.fill(type, x.shape(), 1.0),
                           everywhere(scalarAttribute(type, 1)), Update::Sum);
  return type.isFloat() ? sums / counts : flooredQuotient(sums, counts);
}

Tensor nonNegativeIndices(Node &n) {
  Tensor indices = n.tensor("index");
  n.check(indices >= 0, "an index must not be negative");
  return indices;
}

Tensor importScatter(Node &n, Update otherwise) {
  Tensor x = withAnAxis(n.tensor(0)),
         indices = withAnAxis(nonNegativeIndices(n)), updates = n.factor(3);
  int64_t axis = n.integer("dim");
  Update how = updateNamed(n, otherwise);
  if (numElements(indices.shape()) == 0) {
    n.ignore({"include_self"});
    return x;
  }
  // The source may be larger than the indices.
  for (int64_t own = 0; own < updates.rank(); ++own) {
    n.graph.require(Relation::Ordered, indices.extent(own), updates.extent(own),
                    "the source's shape");
    updates = slice(updates, own, 0, indices.extent(own));
  }
  return scatterInto(n, x, indices, broadcastTo(updates, indices.shape()), axis,
                     how);
}

/// Whole slices along an axis, at a list of indices.
Tensor scatterSlices(Node &n, Tensor indices, Tensor updates, Update how) {
  Tensor x = withAnAxis(n.tensor(0));
  int64_t axis = x.axis(n.integer("dim"));
  Shape shape(x.shape());
  shape[axis] = numElements(indices.shape());
  // One index may take a slice that lacks its axis.
  if (updates.rank() > 0)
    updates = reshape(updates, shape);
  return scatterInto(
      n, x,
      broadcastTo(reshape(indices, alongAxis(shape[axis], x, axis)), shape),
      broadcastTo(updates, shape), axis, how);
}

Update accumulation(Node &n) {
  return n.flag("accumulate") ? Update::Sum : Update::Replace;
}

/// The source's elements go, in order, to where the mask holds.
Tensor importMaskedScatter(Node &n) {
  Shape shape = n.shape();
  Tensor mask = flatten(broadcastTo(n.tensor("mask"), shape)),
         source = flatten(n.factor("source"));
  // Position 0 is a spare one, for where it does not.
  Tensor ranks = where(
      mask, scan(Combiner::Sum, convert(mask, n.graph.ops.getI64Type()), 0), 0);
  Tensor taken = take(pad(source, SymInt(1), SymInt(0),
                          scalarAttribute(source.elementType(), 0)),
                      ranks, 0);
  return where(reshape(mask, shape), reshape(taken, shape), n.factor(0));
}

Tensor importEmbeddingGradient(Node &n) {
  n.ignore({"num_weights"}); // The declared shape has it.
  Shape shape = n.shape();
  Tensor rows = flatten(n.as("indices", n.graph.ops.getI64Type()));
  if (shape.size() != 2)
    return n.graph.fail("an embedding has two axes");
  n.check(rows >= 0, "an index must not be negative");
  Tensor updates = reshape(n["grad_output"], {rows.extent(0), shape[1]});
  auto zeros = [&](ArrayRef<SymInt> extents) {
    return n.graph.fill(n.computeType(), extents, 0.0);
  };
  if (n.flag("scale_grad_by_freq")) {
    Tensor counts = scatterAlong(zeros(shape[0]), rows, zeros(rows.shape()) + 1,
                                 0, Update::Sum);
    updates = updates / unsqueeze(take(counts, rows, 0), 1);
  }
  rows = unsqueeze(rows, 1);
  if (int64_t padding = n.integer("padding_idx"); padding >= 0)
    updates = where(equal(rows, double(padding)), 0, updates);
  return scatterAlong(zeros(shape), broadcastTo(rows, updates.shape()), updates,
                      0, Update::Sum);
}

} // namespace

void addScatterOperators(OperatorTables &tables) {
  OperatorTable &table = tables.fresh;
  table.add("scatter scatter_reduce",
            [](Node &n) { return importScatter(n, Update::Replace); });
  table.add("scatter_add",
            [](Node &n) { return importScatter(n, Update::Sum); });
  table.add("index_copy index_reduce", [](Node &n) {
    return scatterSlices(n, nonNegativeIndices(n), n.factor("source"),
                         updateNamed(n, Update::Replace));
  });
  table.add("index_add", [](Node &n) {
    Tensor source = n.has("alpha") ? n.factor("source") * n.factor("alpha")
                                   : n.factor("source");
    return scatterSlices(n, nonNegativeIndices(n), source, Update::Sum);
  });
  table.add("index_fill", [](Node &n) {
    return scatterSlices(n, n.tensor("index"), n.factor("value"),
                         Update::Replace);
  });
  table.add("index_put _unsafe_index_put", [](Node &n) {
    return putAt(n.tensor(0), n.tensors("indices", true), n.factor("values"),
                 accumulation(n));
  });
  table.add("put", [](Node &n) {
    return reshape(putAt(flatten(n.tensor(0)), flatten(n.tensor("index")),
                         flatten(n.factor("source")), accumulation(n)),
                   n.tensor(0).shape());
  });
  table.add("embedding_dense_backward", importEmbeddingGradient);
  table.add("masked_scatter", importMaskedScatter);
}

} // namespace kerf::torch
