#include "frontend/formulas/Random.h"

#include <numbers>

namespace kerf {
namespace {

/// Output number `counter` of the SplitMix64 generator that starts at `key`, as
/// a number of so many `bits`.
Tensor splitMix(Tensor key, Tensor counter, int64_t bits) {
  return map({key, counter}, key.elementType(),
             [&](OpBuilder &ops, Location at, ValueRange given) {
               auto number = [&](uint64_t value) -> Value {
                 return arith::ConstantOp::create(
                     ops, at, ops.getI64IntegerAttr(int64_t(value)));
               };
               auto times = [&](Value x, uint64_t factor) -> Value {
                 return arith::MulIOp::create(ops, at, x, number(factor));
               };
               auto down = [&](Value x, uint64_t count) -> Value {
                 return arith::ShRUIOp::create(ops, at, x, number(count));
               };
               auto stir = [&](Value x, uint64_t count) -> Value {
                 return arith::XOrIOp::create(ops, at, x, down(x, count));
               };
               Value x = arith::AddIOp::create(
                   ops, at, given[0], times(given[1], 0x9e3779b97f4a7c15));
               x = times(stir(x, 30), 0xbf58476d1ce4e5b9);
               x = times(stir(x, 27), 0x94d049bb133111eb);
               return down(stir(x, 31), 64 - bits);
             });
}

/// Number `which` of the `count` that each element has.
Tensor uniform(Tensor key, ArrayRef<SymInt> shape, Type like, int64_t which,
               int64_t count) {
  GraphBuilder &graph = key.graph();
  int bits = like.isF64() ? 53 : 24;
  Tensor whole =
      splitMix(key,
               graph.iota(shape,
                          [&](const Index &i) {
                            return linearize(i, shape) * count + which;
                          }),
               bits);
  if (!like.isF64()) // Few CPUs convert vectors of int64.
    whole = convert(whole, graph.ops.getI32Type());
  return convert(whole, like.isF64() ? like : graph.ops.getF32Type()) *
         std::ldexp(1, -bits);
}

} // namespace

Tensor randomUniform(Tensor key, ArrayRef<SymInt> shape, Type like) {
  return uniform(key, shape, like, 0, 1);
}

/// Box and Muller's transform.
Tensor randomNormal(Tensor key, ArrayRef<SymInt> shape, Type like) {
  Tensor radius = sqrt(-2 * log(1 - uniform(key, shape, like, 0, 2))),
         angle = 2 * std::numbers::pi * uniform(key, shape, like, 1, 2);
  return radius * applyReal<math::CosOp>(angle);
}

/// python/kerf/_torch/operators.py has the same steps.
Tensor randomMask(Tensor key, ArrayRef<SymInt> shape, double probability) {
  constexpr int64_t bits = 24;
  GraphBuilder &graph = key.graph();
  // Narrowed by itself, it would be a constant, and be stored.
  Tensor counter =
      graph.iota(shape, [&](const Index &i) { return linearize(i, shape); });
  Tensor draw = map(
      {counter, pick(key, 0, 0), pick(key, 0, 1)}, key.elementType(),
      [&](OpBuilder &ops, Location at, ValueRange given) {
        auto number = [&](int32_t value) -> Value {
          return arith::ConstantOp::create(ops, at,
                                           ops.getI32IntegerAttr(value));
        };
        auto stir = [&](Value x, Value salt, int32_t shift,
                        int32_t factor) -> Value {
          x = arith::AddIOp::create(ops, at, x, salt);
          x = arith::XOrIOp::create(
              ops, at, x, arith::ShRUIOp::create(ops, at, x, number(shift)));
          return arith::MulIOp::create(ops, at, x, number(factor));
        };
        Value x = arith::TruncIOp::create(ops, at, ops.getI32Type(), given[0]);
        x = stir(x, given[1], 16, 0x21f0aaad);
        x = stir(x, given[2], 15, 0x735a2d97);
        x = stir(x, given[1], 15, 0x2c1b3c6d);
        return arith::ShRUIOp::create(ops, at, x, number(32 - bits));
      });
  return draw < std::floor(std::ldexp(probability, bits));
}

/// A choice is how many of the running totals a random share of the last
/// reaches.
Tensor randomChoices(Tensor key, Tensor logits, const SymInt &count) {
  GraphBuilder &graph = key.graph();
  Type f64 = graph.ops.getF64Type();
  SymInt classes = logits.extent(1);
  graph.require(Relation::Ordered, 1, classes, "drawing a class");
  Tensor totals = scan(Combiner::Sum, softmax(convert(logits, f64), 1), 1);
  Tensor marks = randomUniform(key, {logits.extent(0), count}, f64) *
                 slice(totals, 1, classes - 1, 1);
  Tensor isReached =
      unsqueeze(slice(totals, 1, 0, classes - 1), 1) <= unsqueeze(marks, 2);
  return squeeze(
      reduce(Combiner::Sum, convert(isReached, graph.ops.getI64Type()), 2), 2);
}

} // namespace kerf
