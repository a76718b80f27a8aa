// Reading at positions that are data. Only `x[i]` and `take` count a negative
// index from the end.

#include "frontend/formulas/AdvancedIndexing.h"
#include "frontend/formulas/Search.h"
#include "frontend/formulas/Selection.h"
#include "frontend/torch/Operators.h"

namespace kerf::torch {
namespace {

Tensor importGather(Node &n) {
  n.ignore({"sparse_grad"});
  Tensor x = withAnAxis(n.tensor(0)), indices = withAnAxis(n.tensor("index"));
  int64_t axis = n.integer("dim");
  if (numElements(indices.shape()) == 0)
    return n.graph.fill(n.type(), indices.shape(), 0.0);
  return takeAlongAxis(x, indices, axis, Negatives::Refused);
}

Tensor importTakeAlong(Node &n) {
  Tensor x = n.tensor(0), indices = n.tensor(1);
  if (!n.has("dim"))
    return take(flatten(x), flatten(indices), 0);
  int64_t axis = x.axis(n.integer("dim"));
  Shape shape = n.shape(), source = shape;
  if (std::ssize(shape) != x.rank() || n.graph.failed())
    return n.graph.fail("the indices must have the data's rank");
  source[axis] = x.extent(axis);
  return takeAlongAxis(broadcastTo(x, source), broadcastTo(indices, shape),
                       axis);
}

Tensor importEmbeddingBag(Node &n) {
  enum Mode : uint8_t { Sum, Mean, Max };
  n.ignore({"scale_grad_by_freq", "sparse", "include_last_offset"});
  GraphBuilder &graph = n.graph;
  Type i64 = graph.ops.getI64Type();
  Tensor indices = flatten(n.as("indices", i64)),
         rows = take(n[0], indices, 0, Negatives::Refused);
  if (n.has("per_sample_weights"))
    rows = rows * unsqueeze(flatten(n["per_sample_weights"]), 1);
  Shape shape = n.shape();
  if (shape.size() != 2 || rows.rank() != 2)
    return graph.fail("the table must have two axes");
  // What is in no bag goes to a spare one.
  SymInt bags = shape[0];
  Tensor bag = searchSorted(n.as("offsets", i64),
                            coordinates(graph, indices.extent(0), 0), true) -
               1;
  bag = unsqueeze(
      where(equal(indices, graph.sizes(n.size("padding_idx", -1), {})),
            graph.sizes(bags, {}), bag),
      1);
  auto collect = [&](Tensor values, double initial, Update how) {
    return slice(scatterAlong(graph.fill(values.elementType(),
                                         {bags + 1, values.extent(1)}, initial),
                              broadcastTo(bag, values.shape()), values, 0, how),
                 0, 0, bags);
  };
  int64_t mode = n.integer("mode", Sum);
  Tensor counts =
      collect(graph.fill(rows.elementType(), bag.shape(), 1.0), 0, Update::Sum);
  if (mode == Max)
    return where(counts > 0, collect(rows, -INFINITY, Update::Max), 0);
  return mode == Mean ? collect(rows, 0, Update::Sum) / maximum(counts, 1)
                      : collect(rows, 0, Update::Sum);
}

Tensor importNonZeroStatic(Node &n) {
  Tensor found = moveAxis(nonZero(n.tensor(0)), 0, 1);
  SymInt wanted = n.size("size"), kept = min(found.extent(0), wanted);
  return padWith(slice(found, 0, 0, kept), {0, 0}, {wanted - kept, 0},
                 n.operand("fill_value", -1));
}

/// Each position as often as `repeats` says.
Tensor repeatedPositions(Node &n, Tensor repeats) {
  repeats = convert(repeats, n.graph.ops.getI64Type());
  n.check(repeats >= 0, "repeats must not be negative");
  SymInt total = readSize(reduce(Combiner::Sum, repeats, 0), 0),
         count = n.size("output_size", total);
  n.graph.require(Relation::Equal, total, count, "output_size");
  return searchSorted(scan(Combiner::Sum, repeats, 0),
                      coordinates(n.graph, count, 0), true);
}

} // namespace

void addIndexingOperators(OperatorTables &tables) {
  OperatorTable &table = tables.fresh;
  table.add("embedding", [](Node &n) {
    n.ignore({"padding_idx", "scale_grad_by_freq", "sparse"});
    return take(n.tensor("weight"), n.tensor("indices"), 0, Negatives::Refused);
  });
  table.add("embedding_bag _embedding_bag _embedding_bag_forward_only",
            importEmbeddingBag);
  table.add("index _unsafe_index", [](Node &n) {
    return indexWith(n.tensor(0), n.tensors("indices", true));
  });
  table.add("index_select", [](Node &n) {
    return take(withAnAxis(n.tensor(0)), flatten(n.tensor("index")),
                n.integer("dim"), Negatives::Refused);
  });
  table.add("gather", importGather);
  table.add("take", [](Node &n) {
    return take(flatten(n.tensor(0)), n.tensor("index"), 0);
  });
  table.add("take_along_dim", importTakeAlong);
  table.add("masked_select", [](Node &n) {
    Shape shape =
        broadcastShapes(n.graph, n.tensor(0).shape(), n.tensor("mask").shape());
    return take(flatten(broadcastTo(n.tensor(0), shape)),
                truePositions(flatten(broadcastTo(n.tensor("mask"), shape))),
                0);
  });

  table.add("nonzero argwhere",
            [](Node &n) { return moveAxis(nonZero(n.tensor(0)), 0, 1); });
  table.add("nonzero_static", importNonZeroStatic);
  table.add("where.default nonzero_numpy", [](Node &n) {
    Tensor found = nonZero(withAnAxis(n.tensor(0)));
    Tensors rows;
    for (int64_t axis = 0; axis < found.extent(0).constantTerm(); ++axis)
      rows.push_back(pick(found, 0, axis));
    return rows;
  });
  table.add("one_hot", [](Node &n) {
    Tensor labels = n[0];
    SymInt classes = n.size("num_classes", -1);
    if (classes == -1)
      classes = readSize(reduce(Combiner::Max, flatten(labels), 0) + 1, 0);
    n.check((labels >= 0) & (labels < n.graph.sizes(classes, {})),
            "a label must be one of the classes");
    return oneHot(labels, classes, -1);
  });
  table.add("repeat_interleave.Tensor",
            [](Node &n) { return repeatedPositions(n, n.tensor(0)); });
  table.add("repeat_interleave.self_Tensor", [](Node &n) {
    Tensor x = n.has("dim") ? n.tensor(0) : flatten(n.tensor(0));
    int64_t axis = n.integer("dim", 0);
    return take(
        x,
        repeatedPositions(n, broadcastTo(n.tensor("repeats"), x.extent(axis))),
        axis);
  });
}

} // namespace kerf::torch
