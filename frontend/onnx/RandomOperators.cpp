// The operators that draw random numbers.

#include "frontend/formulas/Random.h"
#include "frontend/onnx/Operators.h"

#include "ir/Constants.h"

namespace kerf {
namespace {

/// ONNX has a seed as a float.
Tensor keyOf(Node &n) {
  return drawKey(n.graph,
                 n.has("seed")
                     ? std::optional(std::bit_cast<int64_t>(n.real("seed", 0)))
                     : std::nullopt);
}

Type typeOr(Node &n, Type otherwise) {
  return n.has("dtype") ? n.elementType("dtype") : otherwise;
}

using Distribution = Tensor (*)(Node &, ArrayRef<SymInt>, Type);

Tensor uniform(Node &n, ArrayRef<SymInt> shape, Type type) {
  double low = n.real("low", 0), high = n.real("high", 1);
  return randomUniform(keyOf(n), shape, type) * (high - low) + low;
}

Tensor normal(Node &n, ArrayRef<SymInt> shape, Type type) {
  return randomNormal(keyOf(n), shape, type) * n.real("scale", 1) +
         n.real("mean", 0);
}

Tensor draw(Node &n, Distribution distribution, ArrayRef<SymInt> shape,
            Type type) {
  if (!type.isFloat())
    return n.graph.fail("the result is {}, but must be floating-point",
                        dtypeName(type));
  return convert(distribution(n, shape, type), type);
}

Tensor importBernoulli(Node &n) {
  Tensor chances = widen(n[0]);
  return convert(
      randomUniform(keyOf(n), chances.shape(), chances.elementType()) < chances,
      typeOr(n, n[0].elementType()));
}

Tensor importMultinomial(Node &n) {
  if (n[0].rank() != 2)
    return n.graph.fail("the input is {}, but must be a matrix",
                        toString(n[0].type()));
  return convert(randomChoices(keyOf(n), n[0], n.integer("sample_size", 1)),
                 typeOr(n, n.graph.ops.getI32Type()));
}

Outputs importDropout(Node &n) {
  n.ignore({"ratio", "seed"});
  Tensor x = n[0], isTraining = n.optional(2);
  Type truth = n.graph.ops.getI1Type();
  if (!isTraining || knownIntegers(isTraining.value()) == Shape{0})
    return {x, n.graph.fill(n.opset < 10 ? x.elementType() : truth, x.shape(),
                            1.0)};
  Tensor key = drawKey(n.graph, n.has("seed") ? std::optional(n.integer("seed"))
                                              : std::nullopt);
  Tensor wide = widen(x),
         ratio = n.optional(1) ? convert(n[1], wide.elementType())
                               : n.graph.fill(wide.elementType(), {}, 0.5);
  ratio = where(reshape(isTraining, {}), reshape(ratio, {}), 0);
  Tensor isKept = randomUniform(key, x.shape(), wide.elementType()) >= ratio;
  return {convert(where(isKept, wide / (1 - ratio), 0), x.elementType()),
          isKept};
}

} // namespace

void addRandomOperators(OperatorTable &table) {
  for (const auto &[name, distribution] :
       {std::pair<std::string, Distribution>{"RandomUniform", uniform},
        {"RandomNormal", normal}}) {
    table[name] = [=](Node &n) {
      return draw(n, distribution, join(n.integers("shape", {})),
                  typeOr(n, n.graph.ops.getF32Type()));
    };
    table[name + "Like"] = [=](Node &n) {
      return draw(n, distribution, n[0].shape(), typeOr(n, n[0].elementType()));
    };
  }
  table["Bernoulli"] = importBernoulli;
  table["Multinomial"] = importMultinomial;
  table["Dropout"] = importDropout;
}

} // namespace kerf
