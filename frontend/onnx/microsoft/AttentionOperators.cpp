// Attention in its four forms, and what gives it positions.

#include "frontend/formulas/Attention.h"
#include "frontend/formulas/Indexing.h"
#include "frontend/formulas/Norms.h"
#include "frontend/onnx/microsoft/Microsoft.h"

namespace kerf::microsoft {
namespace {

Tensor asIndices(Tensor x) { return convert(x, x.graph().ops.getI64Type()); }

/// A number for each of a batch, to broadcast against [batch, heads, ...].
Tensor perSequence(Tensor x, const SymInt &batch) {
  return reshape(asIndices(withExtent(flatten(x), 0, batch)), {batch, 1, 1, 1});
}

//===- Attention and MultiHeadAttention -----------------------------------===//

/// Which keys a mask lets through. One of a single axis has each sequence's
/// end, and then perhaps its start, or offsets that only a GPU's kernel needs.
Tensor keysInMask(Tensor mask, const SymInt &batch, const SymInt &keys) {
  GraphBuilder &graph = mask.graph();
  if (mask.rank() == 2 || mask.rank() == 3)
    return unsqueeze(mask > 0, mask.rank() == 2 ? Axes{1, 2} : Axes{1});
  if (mask.rank() != 1)
    return graph.fail("the mask is {}, but must have 1, 2 or 3 axes",
                      toString(mask.type()));
  Tensor key = coordinates(graph, keys, 0);
  auto part = [&](int64_t number) {
    return perSequence(slice(mask, 0, number * batch, batch), batch);
  };
  if (mask.extent(0) == 2 * batch)
    return (key < part(0)) & (key >= part(1));
  return key <
         (mask.extent(0) == 3 * batch + 2 ? part(0) : perSequence(mask, batch));
}

/// A hidden key's score is only lowered, so a query that sees none has them
/// all.
Scoring scoringOf(Node &n, Tensor query, const SymInt &keys, Tensor mask,
                  Tensor bias) {
  Scoring scoring{.scale = scaleOf(n, query),
                  .mask = bias ? widen(bias) : bias,
                  .isCausal = n.integer("unidirectional", 0) != 0};
  Tensor lowered = n.graph.fill(scoring.scale.elementType(), {},
                                n.real("mask_filter_value", -10000));
  if (mask) {
    Tensor added = where(keysInMask(mask, query.extent(0), keys), 0, lowered);
    scoring.mask = bias ? scoring.mask + added : added;
  }
  return scoring;
}

/// `cache` with `fresh` from each sequence's `start` on. It first grows to
/// `length`, if that is more.
Tensor insertIntoCache(Tensor cache, Tensor fresh, Tensor start,
                       const SymInt &length) {
  GraphBuilder &graph = cache.graph();
  for (int64_t axis : {0, 1, 3})
    fresh = withExtent(fresh, axis, cache.extent(axis));
  if (graph.failed())
    return cache;
  Shape more(cache.shape());
  more[2] = max(length - cache.extent(2), 0);
  cache = concat({cache, graph.fill(cache.elementType(), more, 0.0)}, 2);
  return scatter(cache, start + coordinates(graph, {fresh.extent(2), 1}, 0),
                 fresh, 2);
}

/// Query, key and value, whichever way they are passed.
std::array<Tensor, 3> readProjections(Node &n) {
  int64_t heads = n.integer("num_heads");
  std::array<Tensor, 3> parts{n[0], n.optional(1), n.optional(2)};
  // One may be [batch, length, heads, parts, size].
  for (size_t first : {0, 1})
    if (Tensor packed = parts[first]; packed && packed.rank() == 5)
      for (size_t part = first; part < 3; ++part)
        parts[part] =
            mergeHeads(moveAxis(pick(withExtent(packed, 3, 3 - int64_t(first)),
                                     3, int64_t(part - first)),
                                2, 1));
  SymInt start;
  for (Tensor &part : parts) {
    if (!part)
      part = n.graph.fail("key and value are missing");
    // A cache that is split into heads has its bias already.
    if (n.optional(3) && part.rank() == 3) {
      n.graph.require(Relation::Ordered, start + part.extent(2), n[3].extent(0),
                      "the bias");
      part = part + slice(n[3], 0, start, part.extent(2));
      start += part.extent(2);
    }
    part = splitHeads(part, heads);
  }
  return parts;
}

Outputs importMultiHeadAttention(Node &n) {
  auto [query, key, value] = readProjections(n);
  Tensor allKeys = key, allValues = value;
  SymInt past;
  if (n.optional(6) && n.optional(8)) { // The cache has room for all steps.
    past = readSize(n[8], 0);
    SymInt length = past + key.extent(2);
    n.graph.require(Relation::Ordered, length, n[6].extent(2), "the cache");
    allKeys = insertIntoCache(n[6], key, n.graph.sizes(past, {}), 0);
    allValues = insertIntoCache(n[7], value, n.graph.sizes(past, {}), 0);
    key = slice(allKeys, 2, 0, length);
    value = slice(withExtent(allValues, 2, allKeys.extent(2)), 2, 0, length);
  } else if (n.optional(6)) {
    past = n[6].extent(2);
    key = allKeys = concat({n[6], key}, 2);
    value = allValues = concat({n[7], value}, 2);
  }
  if (n.optional(9))
    n.graph.require(Relation::Equal, n[9].extent(1), 1, "one beam at a time");
  Scoring scoring =
      scoringOf(n, query, key.extent(2), n.optional(4), n.optional(5));
  scoring.past = key.extent(2) - query.extent(2);
  auto output = [&](Tensor y) {
    return convert(mergeHeads(y), query.elementType());
  };
  if (n.outputCount() < 4)
    return {output(attend(query, key, value, scoring)), allKeys, allValues};
  AttentionSteps steps = attendInSteps(query, key, value, scoring);
  return {output(steps.result), allKeys, allValues,
          convert(steps.masked, query.elementType())};
}

Outputs importAttention(Node &n) {
  refuseInput(n, 6, "past_sequence_length");
  return attendProjection(n, plusOptional(n, matmul(n[0], n[1]), 2),
                          n.optional(3), n.optional(4), n.optional(5));
}

//===- Rotary embeddings --------------------------------------------------===//

/// `x` has its heads split, and `positions` are [batch, length].
Tensor rotate(Tensor x, Tensor cosines, Tensor sines, Tensor positions,
              const SymInt &turned, bool isInterleaved) {
  x.graph().require(Relation::Ordered, turned, x.extent(3), "the rotation");
  auto rowsOf = [&](Tensor table) {
    x.graph().require(Relation::Ordered, floorDiv(turned, 2), table.extent(1),
                      "the rotation");
    table = slice(table, 1, 0, floorDiv(turned, 2));
    return widen(unsqueeze(take(table, positions, 0, Negatives::Refused), 1));
  };
  Tensor cosine = rowsOf(cosines), sine = rowsOf(sines);
  return relabel(rotatePairs(widen(x), cosine, sine, turned, isInterleaved),
                 x.elementType());
}

Tensor importRotaryEmbedding(Node &n) {
  refuseFlag(n, "is_packed_batching");
  if (double scale = n.real("scale", 1); scale != 1 && scale != 0)
    return n.graph.fail("scale = {} is not supported", scale);
  int64_t given = n.integer("rotary_embedding_dim", 0),
          heads = n.integer("num_heads", 0);
  if (!provablyLess(0, n[2].extent(1)))
    return n.graph.fail("cos_cache must have a fixed number of columns");
  Tensor x = splitHeads(
      n[0], given ? heads : floorDiv(n[0].extent(-1), 2 * n[2].extent(1)));
  Tensor positions = asIndices(n[1]);
  if (positions.rank() < 2) // It is that of the first token.
    positions =
        reshape(positions, {1, 1}) + coordinates(n.graph, x.extent(2), 0);
  Tensor y = rotate(x, n[2], n[3], positions, given ? given : x.extent(3),
                    n.integer("interleaved", 0));
  return n[0].rank() == 3 ? mergeHeads(y) : y;
}

//===- GroupQueryAttention ------------------------------------------------===//

class GroupQueryAttention {
  enum Input : uint8_t {
    Query,
    Key,
    Value,
    PastKey,
    PastValue,
    LastKeys,
    TotalLength,
    Cosines,
    Sines,
    Positions,
    Bias,
    Sinks,
    KeyScale,
    ValueScale,
    QueryNorm,
    KeyNorm,
    QueryLengths
  };

public:
  explicit GroupQueryAttention(Node &n) : n(n), graph(n.graph) {}

  Outputs import() {
    refuseWhatIsLacking();
    split();
    total = readSize(n[TotalLength], 0);
    graph.require(Relation::Ordered, length(), total, "total_sequence_length");
    if (graph.failed())
      return query;
    // Shorter sequences are padded on the right. In a prompt, all start at 0.
    ends = perSequence(n[LastKeys], query.extent(0)) + 1;
    starts = maximum(ends - graph.sizes(length(), {}), 0);
    normalizeAndRotate();
    if (n.integer("sliding_window_cache", 0))
      return attendOverSlidingCache();
    Tensor keys = cached(PastKey, key), values = cached(PastValue, value);
    auto inUse = [&](Tensor cache) { return slice(cache, 2, 0, total); };
    Scoring scoring = scoringOfKeysAt(coordinates(graph, total, 0), total);
    int64_t shown = n.integer("qk_output", 0);
    if (shown == 0)
      return {output(attend(query, inUse(keys), inUse(values), scoring)), keys,
              values};
    AttentionSteps steps =
        attendInSteps(query, inUse(keys), inUse(values), scoring);
    Tensor scores = where(steps.masked > -INFINITY, steps.masked, 0);
    return {output(steps.result), keys, values,
            convert(shown == 1 ? scores : steps.weights, query.elementType())};
  }

private:
  SymInt length() const { return query.extent(2); }

  Tensor output(Tensor y) {
    return convert(mergeHeads(y), query.elementType());
  }

  void refuseWhatIsLacking() {
    n.choice("k_quant_type", {"NONE"});
    n.choice("v_quant_type", {"NONE"});
    refuseFlag(n, "kv_cache_bit_width");
    refuseInput(n, KeyScale, "k_scale");
    refuseInput(n, ValueScale, "v_scale");
    refuseInput(n, QueryLengths, "query_seqlens");
  }

  void split() {
    int64_t heads = n.integer("num_heads"),
            keyHeads = n.integer("kv_num_heads");
    if (heads < 1 || keyHeads < 1 || !llvm::isInt<30>(heads | keyHeads)) {
      graph.fail("the numbers of heads must be positive");
      heads = keyHeads = 1;
    }
    if (n.optional(Key)) {
      query = splitHeads(n[Query], heads);
      key = withExtent(splitHeads(n[Key], keyHeads), 2, length());
      value = withExtent(splitHeads(n[Value], keyHeads), 2, length());
      return;
    }
    Tensors parts = splitAxis(splitHeads(n[Query], heads + 2 * keyHeads), 1,
                              {heads, keyHeads, keyHeads});
    std::tie(query, key, value) = std::tie(parts[0], parts[1], parts[2]);
  }

  void normalizeAndRotate() {
    double epsilon = n.real("qk_norm_epsilon", 1e-6),
           ofQuery = n.real("q_norm_epsilon", epsilon),
           ofKey = n.real("k_norm_epsilon", epsilon);
    if (n.optional(QueryNorm)) {
      query = rmsNorm(query, n[QueryNorm], -1, ofQuery);
      key = rmsNorm(key, n[KeyNorm], -1, ofKey);
    }
    bool isInterleaved = n.integer("rotary_interleaved", 0);
    if (!n.integer("do_rotary", 0))
      return;
    Tensor steps = coordinates(graph, length(), 0),
           positions = squeeze(starts, {1, 2}) + steps;
    if (Tensor given = n.optional(Positions)) {
      graph.require(Relation::Ordered, 1, numElements(given.shape()),
                    "position_ids");
      // A prompt takes only the first.
      positions = where(equal(graph.sizes(total - length(), {}), 0),
                        pick(flatten(asIndices(given)), 0, 0) + steps,
                        asIndices(given));
    }
    for (Tensor *x : {&query, &key})
      *x = rotate(*x, n[Cosines], n[Sines], positions, 2 * n[Cosines].extent(1),
                  isInterleaved);
  }

  Tensor pastOf(Input input, Tensor fresh) {
    if (n[input].rank() != 4)
      return graph.fail("a cache is {}, but must have 4 axes",
                        toString(n[input].type()));
    // A file may leave the size of a head open, for the sake of quantised
    // caches.
    return n.withFixedExtent(n[input], 3, fresh.extent(3));
  }

  /// A cache may have room for later steps, or else grows by this one.
  Tensor cached(Input input, Tensor fresh) {
    if (!n.optional(input))
      return withExtent(fresh, 2, total);
    Tensor past = pastOf(input, fresh);
    bool isFixed = past.extent(2).isConstant() && !total.isConstant();
    graph.require(Relation::Ordered, total,
                  past.extent(2) + (isFixed ? 0 : length()),
                  "total_sequence_length");
    return insertIntoCache(past, fresh, starts, isFixed ? 0 : total);
  }

  /// Such a cache holds only the latest keys, from its first row on. When it
  /// overflows, it drops as many as it can without losing any of the window.
  /// One with less room than the window, as at a session's start, grows.
  Outputs attendOverSlidingCache() {
    refuseInput(n, Bias, "attention_bias beside a sliding cache");
    refuseFlag(n, "qk_output");
    int64_t window = n.integer("local_window_size", -1);
    if (window < 1 || !llvm::isInt<32>(window))
      return graph.fail("a sliding cache needs a positive local_window_size");
    Tensor pastKeys = pastOf(PastKey, key);
    SymInt room = pastKeys.extent(2), capacity = max(room, window),
           old = min(room, total - length());
    graph.require(Relation::Ordered, min(total - length(), window), room,
                  "the sliding cache");
    auto firstHeld = [&](Tensor count) {
      Tensor dropped = graph.sizes(capacity - window + 1, {});
      return maximum(count - graph.sizes(capacity, {}) + dropped - 1, 0) /
             dropped * dropped;
    };
    // Attention reads `old` rows of the cache, and then the new ones. Rows that
    // the cache does not use are put at the end, where no query sees them.
    Tensor oldCount = graph.sizes(old, {}), oldFirst = firstHeld(starts),
           rows = coordinates(graph, old + length(), 0);
    Tensor places =
        where(rows >= oldCount, starts + rows - oldCount,
              where(oldFirst + rows < starts, oldFirst + rows, ends));
    Tensor kept = firstHeld(ends) +
                  coordinates(graph, {max(room, min(total, window)), 1}, 0);
    Tensor sources =
        clamp(where(kept < starts, kept - oldFirst, kept - starts + oldCount),
              0, graph.sizes(old + length() - 1, {}));
    auto joined = [&](Tensor past, Tensor fresh) {
      return concat({slice(withExtent(past, 2, room), 2, 0, old), fresh}, 2);
    };
    auto present = [&](Tensor all) {
      Shape shape(all.shape());
      shape[2] = sources.extent(2);
      return takeAlongAxis(all, broadcastTo(sources, shape), 2);
    };
    Tensor keys = joined(pastKeys, key),
           values = joined(pastOf(PastValue, value), value);
    return {output(attend(query, keys, values,
                          scoringOfKeysAt(places, old + length()))),
            present(keys), present(values)};
  }

  /// For `count` keys, of which `keys` has the places in their sequence.
  Scoring scoringOfKeysAt(Tensor keys, const SymInt &count) {
    Scoring scoring{.scale = scaleOf(n, query),
                    .cap = n.real("softcap", 0),
                    .past = count - length(),
                    .isCausal = n.integer("causal", 1) != 0};
    Tensor places = starts + coordinates(graph, {length(), 1}, 0);
    scoring.visible = keys < ends;
    if (scoring.isCausal)
      scoring.visible = scoring.visible & (keys <= places);
    if (int64_t window = n.integer("local_window_size", -1); window >= 0)
      scoring.visible = scoring.visible & (keys > places - double(window));
    if (Tensor bias = n.optional(Bias)) {
      graph.require(Relation::Ordered, total, bias.extent(-1),
                    "attention_bias");
      scoring.mask = widen(slice(bias, -1, 0, total));
    }
    bool isSmooth = n.integer("smooth_softmax", 0) == 1;
    if (n.optional(Sinks))
      scoring.sink = reshape(widen(n[Sinks]), {query.extent(1), 1, 1});
    else if (isSmooth)
      scoring.sink = graph.fill(scoring.scale.elementType(), {}, 0.0);
    return scoring;
  }

  Node &n;
  GraphBuilder &graph;
  Tensor query, key, value;
  SymInt total;
  /// For each sequence: where its keys end, and where the new ones start.
  Tensor ends, starts;
};

/// T5's bias. Near keys have a bucket each, and far ones share theirs.
Tensor importRelativePositionBias(Node &n) {
  GraphBuilder &graph = n.graph;
  bool looksAhead = n.integer("is_bidirectional", 0);
  std::optional<int64_t> rows = n[0].extent(0).constant();
  if (n[0].rank() != 2 || rows.value_or(0) < 4)
    return graph.fail("bias_table must be a matrix of at least 4 buckets");
  int64_t buckets = looksAhead ? *rows / 2 : *rows, near = buckets / 2;
  Shape shape{readSize(n[1], 0), readSize(n[2], 0)};
  Tensor lead = graph.iota(shape, [](const Index &i) { return i[1] - i[0]; });
  Tensor distance = looksAhead ? abs(lead) : maximum(-lead, 0);
  Tensor far = log(convert(maximum(distance, 1), graph.ops.getF32Type()) /
                   double(near)) /
               std::log(double(n.integer("max_distance")) / double(near)) *
               double(buckets - near);
  Tensor bucket =
      where(distance < double(near), distance,
            minimum(asIndices(far) + double(near), double(buckets - 1)));
  if (looksAhead)
    bucket = where(lead > 0, bucket + double(buckets), bucket);
  return unsqueeze(moveAxis(take(n[0], bucket, 0), -1, 0), 0);
}

} // namespace

Outputs attendProjection(Node &n, Tensor projection, Tensor maskIndex,
                         Tensor past, Tensor bias) {
  refuseFlag(n, "do_rotary");
  refuseFlag(n, "past_present_share_buffer");
  n.ignore({"rotary_embedding_dim"});
  Shape widths = join(n.integers("qkv_hidden_sizes", {}));
  if (widths.empty())
    widths.assign(3, floorDiv(projection.extent(-1), 3));
  Tensors parts = splitAxis(projection, -1, widths);
  if (parts.size() != 3 || n.graph.failed())
    return n.graph.fail("qkv_hidden_sizes must be three sizes");
  for (Tensor &part : parts)
    part = splitHeads(part, n.integer("num_heads"));
  Tensor query = parts[0], key = parts[1], value = parts[2], present;
  if (past || n.outputCount() > 1)
    present = stack({key, value}, 0);
  if (past) {
    present = concat({past, present}, 3);
    key = pick(present, 0, 0);
    value = pick(present, 0, 1);
  }
  Scoring scoring = scoringOf(n, query, key.extent(2), maskIndex, bias);
  scoring.past = key.extent(2) - query.extent(2);
  return {convert(mergeHeads(attend(query, key, value, scoring)),
                  query.elementType()),
          present};
}

void addAttentionOperators(OperatorTable &table) {
  table["Attention"] = importAttention;
  table["MultiHeadAttention"] = importMultiHeadAttention;
  table["GroupQueryAttention"] = [](Node &n) {
    return GroupQueryAttention(n).import();
  };
  table["RotaryEmbedding"] = importRotaryEmbedding;
  table["RelativePositionBias"] = importRelativePositionBias;
}

} // namespace kerf::microsoft
