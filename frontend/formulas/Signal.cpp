// A transform is a product with its matrix, which suits the few hundred points
// of a spectrogram's frames.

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

} // namespace

Tensor fourierTransform(Tensor x, const SymInt &length, bool isInverse,
                        bool isOneSided) {
  GraphBuilder &graph = x.graph();
  SymInt parts = x.extent(-1), half = floorDiv(length, 2) + 1;
  graph.require(Relation::Ordered, 1, length, "the transform's length");
  if (x.rank() < 2 || (parts != 1 && parts != 2))
    return graph.fail(
        "the last axis must have a real part, and at most an imaginary one");
  bool givesReal = isInverse && isOneSided;
  SymInt inputs = min(x.extent(-2), givesReal ? half : length);
  Shape shape{inputs, parts, isOneSided && !isInverse ? half : length,
              givesReal ? 1 : 2};

  // Each factor is a cosine; an imaginary part on either side is a quarter
  // turn.
  Tensor quarters = graph.iota(shape, [&](const Index &i) {
    return 4 * mod(i[0] * i[2], length) * (isInverse ? 1 : -1) +
           (i[1] - i[3]) * length;
  });
  Tensor matrix = applyReal<math::CosOp>(angleOf(quarters, 4 * length));
  Tensor count = convert(graph.sizes(length, {}), matrix.elementType());
  if (givesReal) { // All but the first and the middle stand for their mirror
                   // images too.
    Tensor k = coordinates(graph, {inputs, 1, 1, 1}, 0, matrix.elementType());
    matrix = where((k > 0) & (2 * k < count), 2 * matrix, matrix);
  }
  matrix = reshape(convert(matrix, x.elementType()),
                   {inputs * parts, shape[2] * shape[3]});
  ArrayRef<SymInt> batch = x.shape().drop_back(2);
  Tensor rows =
      reshape(slice(x, -2, 0, inputs), {numElements(batch), inputs * parts});
  Tensor y = reshape(matmul(rows, matrix), join(batch, shape[2], shape[3]));
  return isInverse ? y / convert(count, y.elementType()) : y;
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
