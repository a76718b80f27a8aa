// A short transform is a product with its matrix. A long one is a few products
// with small matrices, one for each factor of its length (Cooley and Tukey). A
// length that has no small factors, or is symbolic, becomes a convolution,
// which transforms of a longer and more convenient one compute (Bluestein).

#include "frontend/formulas/Signal.h"

#include <numbers>

namespace kerf {
namespace {

/// The angle of `steps` out of `count` around the circle, in f64.
Tensor angleOf(Tensor steps, const SymInt &count) {
  Type f64 = steps.graph().ops.getF64Type();
  return convert(steps, f64) * (2 * std::numbers::pi) /
         convert(steps.graph().sizes(count, {}), f64);
}

/// [inputs, their parts, outputs, their parts]: the factors of `length` points.
Tensor matrixOf(GraphBuilder &graph, const Shape &shape, const SymInt &length,
                bool isInverse) {
  // Each factor is a cosine; an imaginary part on either side is a quarter
  // turn.
  Tensor quarters = graph.iota(shape, [&](const Index &i) {
    return 4 * mod(i[0] * i[2], length) * (isInverse ? 1 : -1) +
           (i[1] - i[3]) * length;
  });
  return applyReal<math::CosOp>(angleOf(quarters, 4 * length));
}

/// `x` has its real and imaginary parts along `axis`, or only the first. So has
/// each of `byPart`, which is what to make of a 1 in that part.
Tensor multiplyComplex(Tensor x, int64_t axis, ArrayRef<Tensor> byPart) {
  Tensor sum;
  for (int64_t part = 0; part < x.extent(axis).constantTerm(); ++part) {
    Tensor term =
        slice(x, axis, part, 1) * convert(byPart[part], x.elementType());
    sum = sum ? sum + term : term;
  }
  return sum;
}

/// Of `x`, which is [rows, parts, points], with a product for each of
/// `radices`.
Tensor transformInStages(Tensor x, ArrayRef<SymInt> radices, bool isInverse) {
  GraphBuilder &graph = x.graph();
  SymInt rows = x.extent(0);
  for (auto [stage, radix] : llvm::enumerate(radices)) {
    // A point's position is its digit of this stage, the later digits, and the
    // frequencies that earlier stages have made of theirs. Each stage's goes
    // above those, so the last leaves them in order (Stockham).
    SymInt parts = x.extent(1),
           later = numElements(radices.drop_front(stage + 1)),
           done = numElements(radices.take_front(stage));
    Tensor matrix =
        transpose(matrixOf(graph, {radix, parts, radix, 2}, radix, isInverse),
                  {1, 0, 3, 2});
    matrix =
        reshape(convert(matrix, x.elementType()), {parts * radix, 2 * radix});
    // Either way, the product's rows are runs of its result.
    if (stage == 0) {
      x = matmul(moveAxis(reshape(x, {rows, parts * radix, later}), 1, 2),
                 matrix);
    } else {
      SymInt lowest = radices[0],
             middle = numElements(radices.slice(1, stage - 1));
      x = reshape(x, {rows, parts * radix, later, middle, lowest});
      x = moveAxis(matmul(moveAxis(matrix, 0, 1), moveAxis(x, 1, 3)), 3, 2);
    }
    x = moveAxis(reshape(x, {rows, later, 2, radix, done}), 2, 1);
    if (stage + 1 < radices.size()) {
      Tensor turns = transpose(
          matrixOf(graph, {later, 2, radix, 2}, later * radix, isInverse),
          {1, 3, 0, 2});
      turns = unsqueeze(turns, 4);
      x = multiplyComplex(x, 1, {pick(turns, 0, 0), pick(turns, 0, 1)});
    }
  }
  return reshape(x, {rows, 2, numElements(radices)});
}

/// As few factors of `length` as will do, and about equal. None if it has a
/// prime factor that is too large.
Shape radicesOf(int64_t length) {
  // Up to about here, a larger product costs less than another stage.
  constexpr int64_t usualRadix = 64, maxRadix = 127;
  Axes primes;
  for (int64_t prime = 2, rest = length; rest > 1; ++prime) {
    if (prime > maxRadix)
      return {};
    for (; rest % prime == 0; rest /= prime)
      primes.push_back(prime);
  }
  for (size_t stages = 1;; ++stages) {
    Axes radices(stages, 1);
    for (int64_t prime : llvm::reverse(primes))
      *llvm::min_element(radices) *= prime;
    if (*llvm::max_element(radices) <= std::max(usualRadix, primes.back()))
      return join(radices);
  }
}

/// Three factors whose product is at least `least`, and not much more.
Shape radicesCovering(const SymInt &least) {
  // The first two double whenever the third would be four times as large.
  SymInt radix = 16;
  for (int64_t step = 16; step <= 128; step *= 2)
    radix =
        max(radix, 2 * step * oneIfPositive(least - 4 * step * step * step));
  return {radix, radix, ceilDiv(least, radix * radix)};
}

Tensor padPoints(Tensor x, const SymInt &length) {
  return pad(x, Shape(3), {0, 0, length - x.extent(2)},
             scalarAttribute(x.elementType(), 0));
}

/// As nk = (n^2 + k^2 - (k - n)^2) / 2, it is a convolution between two
/// multiplications, all with one chirp.
Tensor transformByChirp(Tensor x, const SymInt &length, bool isInverse) {
  GraphBuilder &graph = x.graph();
  Shape radices = radicesCovering(2 * length - 1);
  SymInt padded = numElements(radices);
  // [2, count]: exp(sign * pi * i * n^2 / length), less so many quarter turns.
  auto chirp = [&](const SymInt &count, int sign, int quarters, auto pointOf) {
    Tensor steps = graph.iota({2, count}, [&](const Index &i) {
      const SymInt &n = pointOf(i[1]);
      return 2 * mod(n * n, 2 * length) * (isInverse ? sign : -sign) +
             (quarters - i[0]) * length;
    });
    return applyReal<math::CosOp>(angleOf(steps, 4 * length));
  };
  auto timesChirp = [&](Tensor y) {
    return multiplyComplex(y, 1,
                           {chirp(y.extent(2), 1, 0, std::identity()),
                            chirp(y.extent(2), 1, 1, std::identity())});
  };
  // Its two rows are for a real 1 and an imaginary one.
  auto around = [&](const SymInt &n) { return min(n, padded - n); };
  Tensor filter =
      stack({chirp(padded, -1, 0, around), chirp(padded, -1, 1, around)}, 0) /
      convert(graph.sizes(padded, {}), graph.ops.getF64Type());
  filter = transformInStages(convert(filter, x.elementType()), radices, false);

  Tensor y =
      transformInStages(padPoints(timesChirp(x), padded), radices, false);
  y = multiplyComplex(y, 1, {pick(filter, 0, 0), pick(filter, 0, 1)});
  return timesChirp(slice(transformInStages(y, radices, true), 2, 0, length));
}

/// `x` is [rows, points, parts], and so is the result, with `outputs` for the
/// last two.
Tensor transformRows(Tensor x, const SymInt &length, const Shape &outputs,
                     bool isInverse) {
  // A matrix of this size stays in L2, and costs about as much as two stages.
  constexpr int64_t maxMatrix = 3 << 16;
  GraphBuilder &graph = x.graph();
  if (graph.failed())
    return x;
  Shape shape = join(x.shape().drop_front(), outputs);
  if (provablyLessEqual(numElements(shape), maxMatrix)) {
    Tensor matrix =
        convert(matrixOf(graph, shape, length, isInverse), x.elementType());
    SymInt depth = shape[0] * shape[1];
    return reshape(matmul(reshape(x, {x.extent(0), depth}),
                          reshape(matrix, {depth, numElements(outputs)})),
                   join(x.extent(0), outputs));
  }
  Shape radices =
      length.isConstant() ? radicesOf(length.constantTerm()) : Shape();
  Tensor y = moveAxis(widen(x), 2, 1);
  y = radices.empty()
          ? transformByChirp(y, length, isInverse)
          : transformInStages(padPoints(y, length), radices, isInverse);
  y = slice(slice(y, 2, 0, outputs[0]), 1, 0, outputs[1]);
  // The first and the middle of a real signal's spectrum are exactly real.
  if (x.extent(2) == 1) {
    Tensor k = coordinates(graph, outputs[0], 0);
    Tensor isReal = equal(k, 0) | equal(2 * k, graph.sizes(length, {}));
    y = where(isReal & (coordinates(graph, {outputs[1], 1}, 0) > 0), 0, y);
  }
  return moveAxis(y, 1, 2);
}

} // namespace

Tensor fourierTransform(Tensor x, const SymInt &length, bool isInverse,
                        bool isOneSided) {
  GraphBuilder &graph = x.graph();
  SymInt parts = x.extent(-1), half = floorDiv(length, 2) + 1;
  graph.require(Relation::Ordered, 1, length, "the transform's length");
  if (x.rank() < 2 || (parts != 1 && parts != 2))
    return graph.fail(
        "the last axis must have a real part, and at most an imaginary one");
  if (graph.failed())
    return x;
  Type type = x.elementType();
  bool givesReal = isInverse && isOneSided;
  SymInt inputs = min(x.extent(-2), givesReal ? half : length);
  Shape batch(x.shape().drop_back(2)),
      outputs{isOneSided && !isInverse ? half : length, givesReal ? 1 : 2};
  x = reshape(slice(x, -2, 0, inputs), {numElements(batch), inputs, parts});
  // All but the first and the middle stand for their mirror images too.
  if (givesReal) {
    Tensor k = coordinates(graph, {inputs, 1}, 0);
    x = where((k > 0) & (2 * k < graph.sizes(length, {})), 2 * x, x);
  }
  Tensor y = reshape(transformRows(x, length, outputs, isInverse),
                     join(batch, outputs));
  if (isInverse)
    y = widen(y) / convert(graph.sizes(length, {}), scalarTypeOf(type));
  return relabel(y, type);
}

Tensor framesOf(Tensor x, const SymInt &length, const SymInt &step) {
  x.graph().require(Relation::Ordered, 1, step, "the frame step");
  x.graph().require(Relation::Ordered, length, x.extent(1), "a frame");
  return view(
      x,
      {x.extent(0), floorDiv(x.extent(1) - length, step) + 1, length,
       x.extent(2)},
      [&](const Index &i) { return Index{i[0], i[1] * step + i[2], i[3]}; });
}

Tensor cosineWindow(GraphBuilder &graph, const SymInt &size, bool isPeriodic,
                    double a, double b, double c) {
  graph.require(Relation::Ordered, 0, size, "the size");
  Tensor x = angleOf(coordinates(graph, size, 0), isPeriodic ? size : size - 1);
  return a - b * applyReal<math::CosOp>(x) + c * applyReal<math::CosOp>(2 * x);
}

} // namespace kerf
