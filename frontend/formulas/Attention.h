// The parts of language models. Tensors are [batch, heads, length, size].

#pragma once

#include "ir/build/Builder.h"

namespace kerf {

/// From [batch, length, heads * size], unless `x` has four axes already.
Tensor splitHeads(Tensor x, const SymInt &heads);
Tensor mergeHeads(Tensor x);
/// `x` with `heads` heads, of which neighbouring ones are the same.
Tensor shareHeads(Tensor x, const SymInt &heads);
/// One over the root of a head's size.
Tensor defaultScale(Tensor query);

/// How the products of queries and keys become scores, in this order.
struct Scoring {
  Tensor scale;
  /// If positive, the bound that tanh keeps them within.
  double cap = 0;
  /// It is added, or else says which keys a query may see.
  Tensor mask;
  /// The keys that come before the first query's own.
  SymInt past;
  /// For each batch element, if keys are padded. The last query's own is the
  /// last of those.
  Tensor keyCounts;
  bool isCausal = false;
  /// How many keys a query sees on each side of its own. Negative for all.
  int64_t left = -1, right = -1;
  /// If there is one, only the keys for which it holds are seen.
  Tensor visible;
  /// The score of one more key, which has no value.
  Tensor sink;
  /// If there is one, it multiplies the weights, as dropout does.
  Tensor kept;
};

/// Key and value may have fewer heads than the query. A query that sees no key
/// gives zeros.
Tensor attend(Tensor query, Tensor key, Tensor value, const Scoring &scoring);

/// The same with each step's result, which is then kept in memory.
struct AttentionSteps {
  Tensor scaled, capped, masked, weights, result;
};
AttentionSteps attendInSteps(Tensor query, Tensor key, Tensor value,
                             const Scoring &scoring);

/// The gradients of query, key and value, which have one batch and one size,
/// given that of the result. `scoring` has no cap and no sink.
Tensors attentionGradients(Tensor query, Tensor key, Tensor value,
                           Tensor gradient, const Scoring &scoring);

/// Turns pairs of the first `count` elements of each head. They are neighbours
/// if `isInterleaved`, and else `count / 2` apart.
Tensor rotatePairs(Tensor x, Tensor cosine, Tensor sine, const SymInt &count,
                   bool isInterleaved);

/// Attention whose memory is a matrix for each head. Each step multiplies that
/// by its `decay`, and moves it towards its value at its `rate`. Both are
/// optional.
struct LinearAttention {
  Tensor query, key, value, initial, decay, rate;
};
/// Gives the last memory and the unscaled results; and then all memories, if
/// they have a type.
Tensors attendLinearly(const LinearAttention &inputs, Type memoriesType = {});

} // namespace kerf
