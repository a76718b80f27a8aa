// The builder's attention. Its caller writes what happens to the scores as
// maps, and their bodies become that of the operation.

#include "ir/build/Builder.h"

#include "mlir/IR/IRMapping.h"

namespace kerf {
namespace {

class ScoreBody {
public:
  ScoreBody(GraphBuilder &graph, AttentionOp op, Value products,
            ArrayRef<SymInt> shape)
      : graph(graph), op(op), shape(shape), body(op.getRegion().emplaceBlock()),
        builder(OpBuilder::atBlockEnd(&body)), products(products) {
    scalars[products] =
        body.addArgument(scalarTypeOf(elementTypeOf(products)), op.getLoc());
  }

  void yield(Value scores, Tensor kept) {
    YieldOp::create(builder, op.getLoc(), scalarOf(scores));
    if (kept)
      addExtra(kept.value());
  }

private:
  bool followsFromProducts(Value tensor) {
    Operation *producer = tensor.getDefiningOp(),
              *first = products.getDefiningOp();
    if (tensor == products)
      return true;
    if (!producer || producer->getBlock() != first->getBlock() ||
        producer->isBeforeInBlock(first))
      return false;
    if (!follows.contains(tensor)) {
      bool does = llvm::any_of(tensorOperands(producer), [&](Value operand) {
        return followsFromProducts(operand);
      });
      follows[tensor] = does;
    }
    return follows[tensor];
  }

  Value scalarOf(Value tensor) {
    if (Value known = scalars.lookup(tensor))
      return known;
    if (auto fill = tensor.getDefiningOp<FillOp>())
      return arith::ConstantOp::create(builder, op.getLoc(), fill.getValue());
    Value scalar = followsFromProducts(tensor) ? inlined(tensor.getDefiningOp())
                                               : addExtra(tensor);
    return scalars[tensor] = scalar;
  }

  Value inlined(Operation *producer) {
    auto map = dyn_cast<MapOp>(producer);
    if (!map) // It is a broadcast, which the factors have had too.
      return scalarOf(producer->getOperand(0));
    // The score first, so that the extras are in the order of their maps.
    for (Value input : map.getInputs())
      if (followsFromProducts(input))
        scalarOf(input);
    IRMapping values;
    for (auto [input, argument] :
         llvm::zip(map.getInputs(), map.getBody()->getArguments()))
      values.map(argument, scalarOf(input));
    for (Operation &scalar : map.getBody()->without_terminator())
      builder.clone(scalar, values);
    return values.lookup(map.getBody()->back().getOperand(0));
  }

  Value addExtra(Value tensor) {
    OpBuilder::InsertionGuard guard(graph.ops);
    graph.ops.setInsertionPoint(op);
    op.getExtrasMutable().append(stretch(graph(tensor), shape).value());
    return body.addArgument(scalarTypeOf(elementTypeOf(tensor)), op.getLoc());
  }

  GraphBuilder &graph;
  AttentionOp op;
  ArrayRef<SymInt> shape; // Of the scores.
  Block &body;
  OpBuilder builder;
  Value products;
  DenseMap<Value, Value> scalars;
  DenseMap<Value, bool> follows;
};

/// The batch axes of `shape`, but with the heads of `shared` if those are
/// fewer.
Shape batchFor(Tensor shared, Tensor query, ArrayRef<SymInt> shape) {
  Shape batch(shape.drop_back(2));
  if (!batch.empty() && shared.rank() > 2 &&
      shared.extent(-3) != query.extent(-3))
    batch.back() = shared.extent(-3);
  return batch;
}

} // namespace

Tensor attention(Tensor query, Tensor key, Tensor value,
                 const AttentionKind &kind, Value products, Value scores) {
  GraphBuilder &graph = query.graph();
  // To stretch a product is to stretch its factors.
  ArrayRef<SymInt> shape = shapeOf(scores);
  Shape keys = join(batchFor(key, query, shape), shape.back());
  query = stretch(query, join(shape.drop_back(), query.extent(-1)));
  key = stretch(key, join(keys, key.extent(-1)));
  value = stretch(value, join(keys, value.extent(-1)));
  Tensor kept = kind.kept ? broadcastTo(kind.kept, shape) : Tensor();
  if (graph.failed())
    return query;
  auto op = AttentionOp::create(
      graph.ops, graph.location, query.type(), query.value(), key.value(),
      value.value(), ValueRange(), kind.safe, kind.maskable,
      kind.causal ? CausalityAttr::get(graph.ops.getContext(), *kind.causal)
                  : nullptr,
      /*dropout=*/bool(kept));
  ScoreBody(graph, op, products, shape).yield(scores, kept);
  return graph.finish(op);
}

Tensor attention(Tensor query, Tensor key, Tensor value,
                 const AttentionKind &kind,
                 function_ref<Tensor(Tensor)> adjust) {
  GraphBuilder &graph = query.graph();
  if (query.rank() < 3 || key.rank() != query.rank() ||
      value.rank() != query.rank())
    return graph.fail(
        "query {}, key {} and value {} must have one rank, of at least 3",
        toString(query.shape()), toString(key.shape()),
        toString(value.shape()));
  graph.require(Relation::Equal, mod(query.extent(-3), key.extent(-3)), 0,
                "sharing heads");
  Shape batch = broadcastShapes(graph, query.shape().drop_back(3),
                                key.shape().drop_back(3));
  batch = broadcastShapes(graph, batch, value.shape().drop_back(3));
  query = broadcastTo(query, join(batch, query.shape().take_back(3)));
  key = broadcastTo(
      withExtent(key, -1, query.extent(-1)),
      join(batch, key.shape().take_back(3).drop_back(), query.extent(-1)));
  value = broadcastTo(
      withExtent(withExtent(value, -3, key.extent(-3)), -2, key.extent(-2)),
      join(key.shape().drop_back(), value.extent(-1)));
  if (graph.failed())
    return query;

  // These stand for the products until the maps on them are taken in. They are
  // not folded, and nothing uses them afterwards.
  Shape shape = join(query.shape().drop_back(), key.extent(-2));
  Tensor keys = view(
      key, join(query.shape().drop_back(2), key.extent(-1), key.extent(-2)),
      [&](Index i) {
        i.end()[-3] = floorDiv(i.end()[-3] * key.extent(-3), query.extent(-3));
        std::swap(i.end()[-2], i.back());
        return i;
      });
  if (query.elementType() != key.elementType())
    return matmul(query, keys); // It says what is wrong.
  Value products = MatmulOp::create(
      graph.ops, graph.location, query.type().withShape(shape),
      graph.bringIn(query.value()), graph.bringIn(keys.value()));
  Tensor scores = adjust(graph(products));
  if (scores.rank() != query.rank())
    return graph.fail("a mask of shape {} has more axes than the scores",
                      toString(scores.shape()));
  return attention(query, key, value, kind, products, scores.value());
}

} // namespace kerf
