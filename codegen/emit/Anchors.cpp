#include "codegen/emit/Anchors.h"

#include "codegen/emit/Serial.h"
#include "codegen/emit/Sums.h"
#include "ir/Visit.h"
#include "ir/Winograd.h"
#include "ir/evaluate/Evaluator.h"

namespace kerf {
namespace {

using Values = Emitter::Values;

/// The sum over `shape` of the products of the pairs that `factors` gives.
Value emitDot(KernelEmitter &e, Type elementType, ArrayRef<SymInt> shape,
              const Lanes &lanes, function_ref<Values(const Index &)> factors) {
  return emitSum(e, scalarTypeOf(elementType), shape, lanes.width,
                 [&](const Index &i, Value sum) {
                   Values pair = factors(i);
                   for (auto [factor, tensor] :
                        llvm::zip(pair, e.anchor->getOperands()))
                     factor = emitFactor(e, factor, elementTypeOf(tensor));
                   return emitMultiplyAdd(e, pair[0], pair[1], sum);
                 });
}

/// The source's element under `tap`, or `padding`.
Value emitTap(KernelEmitter &e, Value source, const Window &window,
              const Index &output, ArrayRef<SymInt> tap, const SymInt &channel,
              TypedAttr padding, const Lanes &lanes) {
  Index position = window.inputIndex(spatialPart(output), tap);
  return e.guarded(
      paddingBounds(window, position, source), lanes, padding.getType(),
      [&](const Lanes &in) {
        return e.element(source, join(output[0], position, channel), in);
      },
      [&](const Lanes &) { return e.constant(padding); });
}

void emitPlain(KernelEmitter &e, ReduceOp op, const Index &point,
               const Lanes &lanes) {
  Value source = op.getSource();
  ArrayRef<int64_t> axes = op.getAxes();
  Value total = emitReduction(
      e, op.getCombiner(), elementTypeOf(source), select(shapeOf(source), axes),
      lanes, [&](const Index &i) {
        return e.element(source, mergeAxes(point, i, axes), lanes);
      });
  e.finish(total, mergeAxes(point, Index(axes.size()), axes), lanes);
}

template <typename Op>
  requires(Op::template hasTrait<Normalizes>())
void emitPlain(KernelEmitter &e, Op op, const Index &point,
               const Lanes &lanes) {
  Value source = op.getSource();
  ArrayRef<int64_t> axes = op.getAxes();
  Shape slice = select(shapeOf(source), axes);
  auto element = [&](const Index &i) {
    return Real(e, e.element(source, mergeAxes(point, i, axes), lanes));
  };
  ElementFunction normalize =
      emitNormalizer(e, [&](Combiner how, const auto &term) {
        return Real(
            e, emitReduction(e, how, elementTypeOf(source), slice, lanes,
                             [&](const Index &i) { return term(element(i)); }));
      });
  e.loops(slice, [&](const Index &i) {
    Real x = element(i);
    e.finish(normalize(x), mergeAxes(point, i, axes), lanes, x);
  });
}

void emitPlain(KernelEmitter &e, PoolOp op, const Index &index,
               const Lanes &lanes) {
  Window window = op.getWindow();
  Type type = elementTypeOf(op);
  Value total = emitReduction(
      e, op.getCombiner(), type, window.tapShape(), lanes,
      [&](const Index &tap) {
        return emitTap(e, op.getSource(), window, index, tap, index.back(),
                       identityOf(op.getCombiner(), type), lanes);
      });
  e.finish(total, index, lanes);
}

void emitPlain(KernelEmitter &e, MatmulOp op, const Index &index,
               const Lanes &lanes) {
  ArrayRef<SymInt> at = index;
  Value sum = emitDot(
      e, elementTypeOf(op), shapeOf(op.getLhs()).back(), lanes,
      [&](const Index &k) {
        return Values{
            e.element(op.getLhs(), join(at.drop_back(), k), lanes),
            e.element(op.getRhs(), join(at.drop_back(2), k, at.back()), lanes)};
      });
  e.finish(sum, index, lanes);
}

/// Works each tap of the filter back out of its transform.
void emitPlain(KernelEmitter &e, WinogradOp op, const Index &index,
               const Lanes &lanes) {
  Window window = op.getWindow();
  WinogradPlan plan(window, int64_t(op.getOutputs()));
  SymInt inputs = shapeOf(op.getSource()).back();
  Type type = elementTypeOf(op);
  auto weightAt = [&](ArrayRef<int64_t> tap, const SymInt &depth) {
    Real weight(e, e.zero(type, lanes.width));
    forEachIndex(
        {plan.down.points(), plan.across.points()}, [&](ArrayRef<int64_t> i) {
          Real point(e, e.element(op.getFilter(), join(i, depth, index.back()),
                                  lanes));
          weight = weight + point * (plan.down.recover[tap[0]][i[0]] *
                                     plan.across.recover[tap[1]][i[1]]);
        });
    return weight;
  };
  Real sum(e, e.zero(type, lanes.width));
  forEachIndex(
      {plan.down.taps, plan.across.taps, plan.pieces()},
      [&](ArrayRef<int64_t> i) {
        Index tap = plan.tapOf(i[2], {i[0], i[1]});
        if (tap[0].constantTerm() >= window.taps[0] ||
            tap[1].constantTerm() >= window.taps[1])
          return;
        sum = sum + emitDot(e, type, inputs, lanes, [&](const Index &channel) {
                return Values{emitTap(e, op.getSource(), window, index, tap,
                                      channel[0], scalarAttribute(type, 0),
                                      lanes),
                              weightAt(i, i[2] * inputs + channel[0])};
              });
      });
  e.finish(sum, index, lanes);
}

void emitPlain(KernelEmitter &e, ConvOp op, const Index &index,
               const Lanes &lanes) {
  e.finish(emitConv(e, op, index, lanes), index, lanes);
}

void emitPlain(KernelEmitter &e, FilterGradientOp op, const Index &index,
               const Lanes &lanes) {
  ArrayRef<SymInt> shape = shapeOf(op.getGradient());
  SymInt inputs = shapeOf(op).back(),
         group = floorDiv(index[1],
                          floorDiv(shape.back(), int64_t(op.getGroups())));
  SymInt first = op.getFirstLine(index[0]), end = op.getFirstLine(index[0] + 1);
  Type type = scalarTypeOf(elementTypeOf(op));
  // Lanes may be of several parts, so each goes through all lines.
  Value sum = emitSum(
      e, type, shape.drop_back(), lanes.width,
      [&](const Index &pixel, Value before) {
        Value input = emitTap(e, op.getSource(), op.getWindow(), join(pixel, 0),
                              ArrayRef(index).drop_front(2).drop_back(),
                              group * inputs + index.back(),
                              scalarAttribute(type, 0), lanes);
        Value after = emitMultiplyAdd(
            e, e.element(op.getGradient(), join(pixel, index[1]), lanes), input,
            before);
        Value isInPart = e.holds(
            Bound{pixel[0] * shape[1] + pixel[1] - first, end - first}, lanes);
        return isInPart ? emitSelect(e, isInPart, after, before) : after;
      });
  e.finish(sum, index, lanes);
}

/// Each element needs the statistics of whole rows of scores, and works them
/// out again.
void emitPlain(KernelEmitter &e, AttentionGradientOp op, const Index &index,
               const Lanes &lanes) {
  ArrayRef<SymInt> batch = ArrayRef(index).drop_back(2);
  SymInt queries = op.getQueryCount(), keys = op.getKeyCount();
  Type type = scalarTypeOf(elementTypeOf(op));
  auto at = [&](Value tensor, const SymInt &row, const SymInt &column,
                const Lanes &these) {
    return Real(e, e.element(tensor, join(batch, row, column), these));
  };
  auto over = [&](Combiner how, const SymInt &count, const Lanes &these,
                  function_ref<Value(const SymInt &)> term) {
    return Real(e, emitReduction(e, how, type, count, these,
                                 [&](const Index &i) { return term(i[0]); }));
  };
  // Calls `use` with the gradient of each score of `query`, and with its weight
  // after dropout, as functions of the key.
  using OfKey = function_ref<Real(const SymInt &)>;
  auto withRow = [&](const SymInt &query, const Lanes &in,
                     function_ref<Value(OfKey, OfKey)> use) {
    auto dot = [&](Value ofQuery, Value ofKey, const SymInt &key) {
      return over(Combiner::Sum, shapeOf(op).back(), in, [&](const SymInt &k) {
        return at(ofQuery, query, k, in) * at(ofKey, key, k, in);
      });
    };
    auto score = [&](const SymInt &key) {
      Real any = dot(op.getQuery(), op.getKey(), key) +
                 at(op.getBias(), query, key, in);
      Value isSeen =
          op.getCausal() ? e.holds(Bound{key, query + 1}, in) : Value();
      return isSeen ? Real(e, emitSelect(e, isSeen, any,
                                         e.constantLike(any, -INFINITY)))
                    : any;
    };
    Real largest = unlessAllMasked(over(Combiner::Max, keys, in, score));
    Real total =
        atLeastOne(over(Combiner::Sum, keys, in, [&](const SymInt &key) {
          return (score(key) - largest).exp();
        }));
    auto weight = [&](const SymInt &key) {
      return (score(key) - largest).exp() / total;
    };
    auto survivor = [&](const SymInt &key) {
      return weight(key) * at(op.getKept(), query, key, in);
    };
    auto term = [&](const SymInt &key) {
      return survivor(key) * dot(op.getGradient(), op.getValue(), key);
    };
    Real terms = over(Combiner::Sum, keys, in, term);
    return use(
        [&](const SymInt &key) { return term(key) - weight(key) * terms; },
        survivor);
  };

  const SymInt &row = index.end()[-2], &column = index.back();
  auto ofQuery = [&](const Lanes &in) {
    return withRow(row, in, [&](OfKey ofScore, OfKey) {
      return over(Combiner::Sum, keys, in, [&](const SymInt &key) {
        return ofScore(key) * at(op.getKey(), key, column, in);
      });
    });
  };
  auto ofKeyOrValue = [&](const Lanes &in) {
    SymInt key = mod(row - queries, max(keys, 1));
    Value isKey = e.holds(Bound{row, queries + keys}, in);
    return over(Combiner::Sum, queries, in, [&](const SymInt &query) {
      return withRow(query, in, [&](OfKey ofScore, OfKey survivor) {
        Value ofKey = ofScore(key) * at(op.getQuery(), query, column, in),
              ofValue = survivor(key) * at(op.getGradient(), query, column, in);
        return isKey ? emitSelect(e, isKey, ofKey, ofValue) : ofKey;
      });
    });
  };
  e.finish(e.guarded(Bound{row, queries}, lanes, type, ofQuery, ofKeyOrValue),
           index, lanes);
}

void emitPlain(KernelEmitter &e, AttentionOp op, const Index &index,
               const Lanes &lanes) {
  ArrayRef<SymInt> query = ArrayRef(index).drop_back();
  Index batch = op.getKeyBatch(query.drop_back());
  ArrayRef<SymInt> keys = shapeOf(op.getKey()).take_back(2);
  Type type = elementTypeOf(op);
  auto score = [&](const SymInt &key) {
    Value product = emitDot(e, type, keys[1], lanes, [&](const Index &k) {
      return Values{e.element(op.getQuery(), join(query, k), lanes),
                    e.element(op.getKey(), join(batch, key, k), lanes)};
    });
    return Real(e, emitScore(e, product, join(query, key), lanes));
  };
  Value largest =
      emitReduction(e, Combiner::Max, type, keys[0], lanes,
                    [&](const Index &key) { return score(key[0]); });
  if (op.getMaskable())
    largest = unlessAllMasked({e, largest});
  Value total = emitReduction(
      e, Combiner::Sum, type, keys[0], lanes,
      [&](const Index &key) { return (score(key[0]) - largest).exp(); });
  if (op.getMaskable())
    total = atLeastOne({e, total});
  Value mixed = emitDot(e, type, keys[0], lanes, [&](const Index &key) {
    Real weight(e, emitDropout(e, (score(key[0]) - largest).exp() / total,
                               join(query, key), lanes));
    return Values{
        op.getSafe()
            ? emitSelect(e, weight.isNaN(), e.zero(type, lanes.width), weight)
            : weight,
        e.element(op.getValue(), join(batch, key, index.back()), lanes)};
  });
  e.finish(mixed, index, lanes);
}

} // namespace

Value emitConv(KernelEmitter &e, ConvOp op, const Index &index,
               const Lanes &lanes) {
  ArrayRef<SymInt> filter = shapeOf(op.getFilter());
  SymInt inputs = filter.take_back(3)[0];
  Index output =
      delinearize(index.back(), filter.take_back(2)); // Group, within.
  Type type = elementTypeOf(op);
  return emitDot(e, type, filter.drop_back(2), lanes, [&](const Index &i) {
    return Values{
        emitTap(e, op.getSource(), op.getWindow(), index,
                ArrayRef(i).drop_back(), output[0] * inputs + i.back(),
                scalarAttribute(elementTypeOf(op.getSource()), 0), lanes),
        e.element(op.getFilter(), join(i, output), lanes)};
  });
}

Value emitReduction(Emitter &e, Combiner combiner, Type elementType,
                    ArrayRef<SymInt> shape, const Lanes &lanes,
                    function_ref<Value(const Index &)> element) {
  if (combiner == Combiner::Sum)
    return emitSum(e, scalarTypeOf(elementType), shape, lanes.width,
                   [&](const Index &i, Value sum) {
                     return emitCombine(e, combiner, elementType, sum,
                                        element(i));
                   });
  Value identity =
      e.spread(e.constant(identityOf(combiner, elementType)), lanes.width);
  return e.loops(shape, identity, [&](const Index &i, ValueRange total) {
    return Values{emitCombine(e, combiner, elementType, total[0], element(i))};
  })[0];
}

Value emitRowReduction(
    Emitter &e, Combiner combiner, Type elementType, const SymInt &count,
    int64_t width, function_ref<Value(const SymInt &, const Lanes &)> element) {
  Value identity =
      e.spread(e.constant(identityOf(combiner, elementType)), width);
  SymInt whole = floorDiv(count, width), rest = mod(count, width);
  Value most = emitReduction(e, combiner, elementType, whole, {width},
                             [&](const Index &i) {
                               Lanes lanes = e.makeLanes(width, width);
                               return element(i[0] * width + lanes.id, lanes);
                             });
  return e.loop(min(rest, 1), most, [&](const SymInt &, ValueRange total) {
    Lanes lanes = e.makeLanes(width, rest);
    Value term = element(whole * width + lanes.id, lanes);
    if (Value mask = lanes.width == width ? lanes.mask : e.firstLanes(width, 1))
      term = emitSelect(e, mask, term, identity);
    return Values{emitCombine(e, combiner, elementType, total[0], term)};
  })[0];
}

Real unlessAllMasked(Real largest) {
  Emitter &e = largest.emitter();
  Value isMasked = e.create<arith::CmpFOp>(arith::CmpFPredicate::OEQ, largest,
                                           e.constantLike(largest, -INFINITY));
  return {e, emitSelect(e, isMasked, e.constantLike(largest, 0), largest)};
}

Real atLeastOne(Real total) {
  Emitter &e = total.emitter();
  return {e, emitCombine(e, Combiner::Max, getElementTypeOrSelf(Value(total)),
                         total, e.constantLike(total, 1))};
}

Value emitScore(KernelEmitter &e, Value product, const Index &index,
                const Lanes &lanes) {
  auto op = cast<AttentionOp>(e.anchor);
  Values arguments{product};
  for (Value extra : op.getExtras())
    arguments.push_back(e.element(extra, index, lanes));
  Value score = emitBody(e, *op.getBody(), arguments);
  std::optional<SymInt> earlierKeys = op.getEarlierKeys();
  if (!earlierKeys)
    return score;
  Value lead = e.integer(index.end()[-2] + *earlierKeys - index.back());
  Value isVisible = e.create<arith::CmpIOp>(arith::CmpIPredicate::sge, lead,
                                            e.constantLike(lead, 0));
  return emitSelect(e, isVisible, score, e.constantLike(score, -INFINITY));
}

Value emitDropout(KernelEmitter &e, Value weight, const Index &index,
                  const Lanes &lanes) {
  auto op = cast<AttentionOp>(e.anchor);
  return op.getDropout()
             ? Real(e, weight) * e.element(op.getExtras().back(), index, lanes)
             : weight;
}

void emitPlainLoops(KernelEmitter &e, const Index &point, const Lanes &lanes) {
  visitAnchor(e.anchor,
              [&](auto anchor) { emitPlain(e, anchor, point, lanes); });
}

/// log(sum(exp(x - largest))). The largest element's own term, 1, is kept out
/// of the sum, as it would round away a confident prediction's small loss.
static Real emitLogOfTotal(Real largest, SliceReduction reduce) {
  Emitter &e = largest.emitter();
  auto sum = [&](double ofLargest, const ElementFunction &ofOthers) {
    return reduce(Combiner::Sum, [&](Real x) {
      Real gap = x - largest;
      Value isLargest = e.create<arith::CmpFOp>(arith::CmpFPredicate::OEQ, gap,
                                                e.constantLike(gap, 0));
      return Real(e, emitSelect(e, isLargest, e.constantLike(gap, ofLargest),
                                ofOthers(gap)));
    });
  };
  Real ties = sum(1, [&](Real gap) { return Real(e, e.constantLike(gap, 0)); });
  Real others = sum(0, [](Real gap) { return gap.exp(); });
  return (others + (ties + -1.0)).log1p();
}

ElementFunction emitNormalizer(KernelEmitter &e, SliceReduction reduce) {
  ElementFunction same = [](Real x) { return x; };
  if (auto softmax = dyn_cast<SoftmaxOp>(e.anchor)) {
    Real largest = reduce(Combiner::Max, same);
    if (softmax.getLog())
      return [largest, shift = emitLogOfTotal(largest, reduce)](Real x) {
        return x - largest - shift;
      };
    if (softmax.getMaskable())
      largest = unlessAllMasked(largest);
    Real total =
        reduce(Combiner::Sum, [&](Real x) { return (x - largest).exp(); });
    if (softmax.getMaskable())
      total = atLeastOne(total);
    return [largest, scale = total.reciprocal()](Real x) {
      return (x - largest).exp() * scale;
    };
  }
  // Two passes: the mean of squares less the squared mean would cancel.
  auto norm = cast<NormOp>(e.anchor);
  Real count(e, elementTypeOf(norm),
             numElements(select(shapeOf(norm), norm.getAxes())));
  ElementFunction deviation = same;
  if (norm.getCentered())
    deviation = [mean = reduce(Combiner::Sum, same) / count](Real x) {
      return x - mean;
    };
  Real squares = reduce(Combiner::Sum, [&](Real x) {
    Real d = deviation(x);
    return d * d;
  });
  Real scale = (squares / count + norm.getEpsilon().convertToDouble())
                   .sqrt()
                   .reciprocal();
  return [deviation, scale](Real x) { return deviation(x) * scale; };
}

} // namespace kerf
