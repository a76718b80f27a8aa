#include "frontend/formulas/Attention.h"

#include "ir/Constants.h"

namespace kerf {
namespace {

/// Null if all keys are in view.
Tensor visibleKeys(const Scoring &scoring, const SymInt &queries,
                   const SymInt &keys) {
  GraphBuilder &graph = scoring.scale.graph();
  Tensor key = coordinates(graph, keys, 0), visible = scoring.visible;
  auto restrict = [&](Tensor allowed) {
    visible = visible ? visible & allowed : allowed;
  };
  // A query's place among the keys.
  Tensor place =
      coordinates(graph, {queries, 1}, 0) + graph.sizes(scoring.past, {});
  if (scoring.keyCounts) {
    Tensor used =
        reshape(scoring.keyCounts, {scoring.keyCounts.extent(0), 1, 1, 1});
    restrict(key < used);
    place = place + used - graph.sizes(queries, {});
  }
  if (scoring.isCausal)
    restrict(key <= place);
  if (scoring.left >= 0)
    restrict(key >= place - double(scoring.left));
  if (scoring.right >= 0)
    restrict(key <= place + double(scoring.right));
  return visible;
}

Tensor applyCap(Tensor scores, const Scoring &scoring) {
  return scoring.cap > 0 ? tanh(scores / scoring.cap) * scoring.cap : scores;
}

Tensor applyMasks(Tensor scores, const Scoring &scoring) {
  Tensor visible = visibleKeys(scoring, scores.extent(-2), scores.extent(-1));
  if (Tensor mask = scoring.mask)
    scores = mask.elementType().isInteger(1)
                 ? where(mask, scores, -INFINITY)
                 : scores + convert(mask, scores.elementType());
  return visible ? where(visible, scores, -INFINITY) : scores;
}

/// How `kerf.attention` can say which key is a query's own, if it can.
std::optional<Causality>
causalityOf(const Scoring &scoring, const SymInt &queries, const SymInt &keys) {
  if (!scoring.isCausal || scoring.keyCounts)
    return std::nullopt;
  if (scoring.past == 0)
    return Causality::First;
  return scoring.past == keys - queries ? std::optional(Causality::Last)
                                        : std::nullopt;
}

/// A kernel keeps a product in f32 for what follows, but one of constants would
/// be stored first.
Tensor wideProduct(Tensor a, Tensor b) {
  WeightAnalysis weights;
  return weights.isConstant(a.value()) && weights.isConstant(b.value())
             ? matmul(widen(a), widen(b))
             : widen(matmul(a, b));
}

} // namespace

Tensor splitHeads(Tensor x, const SymInt &heads) {
  if (x.rank() != 3 || !provablyLess(0, heads))
    return x.rank() == 4
               ? x
               : x.graph().fail("needs 4 axes, or 3 and a number of heads");
  return moveAxis(reshape(x, join(x.shape().drop_back(), heads,
                                  floorDiv(x.extent(2), heads))),
                  2, 1);
}

Tensor mergeHeads(Tensor x) {
  return reshape(moveAxis(x, 1, 2),
                 {x.extent(0), x.extent(2), x.extent(1) * x.extent(3)});
}

Tensor shareHeads(Tensor x, const SymInt &heads) {
  x.graph().require(Relation::Equal, mod(heads, x.extent(1)), 0,
                    "sharing heads");
  Shape shape(x.shape());
  if (x.graph().failed())
    return x;
  shape[1] = heads;
  return view(x, shape, [&](Index i) {
    i[1] = floorDiv(i[1], floorDiv(heads, x.extent(1)));
    return i;
  });
}

Tensor defaultScale(Tensor query) {
  GraphBuilder &graph = query.graph();
  return convert(1 / sqrt(convert(graph.sizes(query.extent(-1), {}),
                                  graph.ops.getF64Type())),
                 scalarTypeOf(query.elementType()));
}

Tensor attend(Tensor query, Tensor key, Tensor value, const Scoring &scoring) {
  WeightAnalysis weights;
  if (value.elementType() != query.elementType() || scoring.sink ||
      (weights.isConstant(query.value()) && weights.isConstant(key.value())))
    return attendInSteps(query, key, value, scoring).result;
  AttentionKind kind{.maskable = true,
                     .causal =
                         causalityOf(scoring, query.extent(-2), key.extent(-2)),
                     .kept = scoring.kept};
  Scoring rest = scoring;
  rest.isCausal &= !kind.causal;
  return attention(query, key, value, kind, [&](Tensor products) {
    return applyMasks(applyCap(widen(products) * rest.scale, rest), rest);
  });
}

AttentionSteps attendInSteps(Tensor query, Tensor key, Tensor value,
                             const Scoring &scoring) {
  SymInt heads = query.extent(1);
  AttentionSteps steps;
  steps.scaled = wideProduct(query, moveAxis(shareHeads(key, heads), 2, 3)) *
                 scoring.scale;
  steps.capped = applyCap(steps.scaled, scoring);
  steps.masked = applyMasks(steps.capped, scoring);
  Tensor all = steps.masked;
  if (scoring.sink)
    all = concat(
        {all, broadcastTo(scoring.sink, join(all.shape().drop_back(), 1))}, -1);
  steps.weights =
      slice(maskableSoftmax(all, -1), -1, 0, steps.masked.extent(-1));
  if (scoring.kept)
    steps.weights = steps.weights * scoring.kept;
  Type type = value.elementType();
  steps.result =
      matmul(relabel(convert(steps.weights, scalarTypeOf(type)), type),
             shareHeads(value, heads));
  return steps;
}

Tensors attentionGradients(Tensor query, Tensor key, Tensor value,
                           Tensor gradient, const Scoring &scoring) {
  GraphBuilder &graph = query.graph();
  SymInt heads = query.extent(1), queries = query.extent(2),
         keys = key.extent(2);
  Shape scores = join(query.shape().drop_back(), keys);
  Scoring rest = scoring;
  bool isCausal = causalityOf(scoring, queries, keys) == Causality::First;
  rest.isCausal &= !isCausal;
  Tensor zeros = graph.fill(scalarTypeOf(query.elementType()), scores, 0.0);
  auto shared = [&](Tensor x) {
    return shareHeads(withExtent(widen(x), 0, query.extent(0)), heads).value();
  };
  Tensor all = graph.infer<AttentionGradientOp>(
      (widen(query) * scoring.scale).value(), shared(key), shared(value),
      widen(gradient).value(), applyMasks(zeros, rest).value(),
      (scoring.kept ? broadcastTo(scoring.kept, scores) : zeros + 1).value(),
      isCausal);
  auto ofShared = [&](const SymInt &first) {
    Tensor each = slice(all, 2, first, keys);
    if (key.extent(1) == heads)
      return each;
    Shape shape =
        join(each.extent(0), key.extent(1), floorDiv(heads, key.extent(1)),
             each.shape().take_back(2));
    return squeeze(reduce(Combiner::Sum, reshape(each, shape), 2), 2);
  };
  if (graph.failed())
    return {query, key, value};
  return {slice(all, 2, 0, queries) * scoring.scale, ofShared(queries),
          ofShared(queries + keys)};
}

Tensor rotatePairs(Tensor x, Tensor cosine, Tensor sine, const SymInt &count,
                   bool isInterleaved) {
  SymInt half = floorDiv(count, 2);
  Tensor a = slice(x, 3, 0, half, isInterleaved ? 2 : 1);
  Tensor b = slice(x, 3, isInterleaved ? 1 : half, half, isInterleaved ? 2 : 1);
  Tensor y = stack({cosine * a - sine * b, sine * a + cosine * b},
                   isInterleaved ? 4 : 3);
  if (x.graph().failed())
    return x;
  return concat({reshape(y, join(x.shape().drop_back(), count)),
                 slice(x, 3, count, x.extent(3) - count)},
                3);
}

Tensors attendLinearly(const LinearAttention &inputs, Type memoriesType) {
  GraphBuilder &graph = inputs.query.graph();
  // There is a memory for each head of the value. Either that or the query may
  // have more than the key.
  SymInt heads = inputs.value.extent(1),
         outputHeads = max(inputs.query.extent(1), heads);
  Tensor query = shareHeads(inputs.query, outputHeads),
         key = shareHeads(inputs.key, heads);
  Shape shape{key.extent(0), heads, key.extent(3), inputs.value.extent(3)};
  Tensor initial = inputs.initial ? broadcastTo(inputs.initial, shape)
                                  : graph.fill(key.elementType(), shape, 0.0);
  auto step = [&](const SymInt &time, const Tensors &before) {
    auto now = [&](Tensor x) { return slice(x, 2, time, 1); };
    Tensor memory = inputs.decay ? before[0] * moveAxis(now(inputs.decay), 2, 3)
                                 : before[0];
    Tensor update = now(inputs.value);
    if (inputs.rate)
      update = now(inputs.rate) * (update - matmul(now(key), memory));
    memory = memory + moveAxis(now(key), 2, 3) * update;
    Iteration next{
        {memory},
        {squeeze(matmul(now(query), shareHeads(memory, outputHeads)), 2)}};
    if (memoriesType)
      next.slices.push_back(convert(memory, memoriesType));
    return next;
  };
  Tensors results = loop(graph, key.extent(2), initial, step);
  if (!graph.failed())
    results[1] = moveAxis(results[1], 0, 2);
  return results;
}

} // namespace kerf
