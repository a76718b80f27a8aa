// Fourier transforms and their windows. A transform is a product with its
// matrix, which suits the few hundred points of a spectrogram's frames.

#include "frontend/onnx/Operators.h"

#include <numbers>

namespace kerf {
namespace {

/// The angle of `steps` out of `count` around the circle, in f64.
Tensor angleOf(Tensor steps, const SymInt &count) {
  Type f64 = steps.graph().ops.getF64Type();
  return convert(steps, f64) * (2 * std::numbers::pi) /
         convert(steps.graph().sizes(count, {}), f64);
}

/// `x` is [..., points, 1 or 2]. A one-sided spectrum has just its first half.
Tensor transform(Tensor x, const SymInt &length, bool isInverse,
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

Tensor importDft(Node &n) {
  Axes given = n.opset < 20    ? Axes{n.integer("axis", 1)}
               : n.optional(2) ? n.constants(2)
                               : Axes{-2};
  int64_t axis = n[0].axis(given.empty() ? 0 : given[0]);
  bool isInverse = n.integer("inverse", 0),
       isOneSided = n.integer("onesided", 0);
  SymInt points = n[0].extent(axis);
  SymInt length = n.optional(1)             ? readSize(n[1], 1)
                  : isInverse && isOneSided ? 2 * (points - 1)
                                            : points;
  return moveAxis(
      transform(moveAxis(n[0], axis, -2), length, isInverse, isOneSided), -2,
      axis);
}

Tensor importStft(Node &n) {
  Tensor x = n[0].rank() == 2 ? unsqueeze(n[0], 2) : n[0];
  SymInt step = readSize(n[1], 1),
         length = n.optional(2) ? n[2].extent(0) : readSize(n[3], 1);
  n.graph.require(Relation::Ordered, 1, step, "the frame step");
  n.graph.require(Relation::Ordered, length, x.extent(1), "a frame");
  Tensor frames = view(
      x,
      {x.extent(0), floorDiv(x.extent(1) - length, step) + 1, length,
       x.extent(2)},
      [&](const Index &i) { return Index{i[0], i[1] * step + i[2], i[3]}; });
  return transform(n.optional(2) ? frames * unsqueeze(n[2], 1) : frames, length,
                   false, n.integer("onesided", 1));
}

/// a - b cos(x) + c cos(2x)
Tensor cosineWindow(Node &n, double a, double b, double c = 0) {
  SymInt size = readSize(n[0], 0);
  n.graph.require(Relation::Ordered, 0, size, "the size");
  Tensor x = angleOf(coordinates(n.graph, size, 0),
                     n.integer("periodic", 1) ? size : size - 1);
  return convert(a - b * applyReal<math::CosOp>(x) +
                     c * applyReal<math::CosOp>(2 * x),
                 n.has("output_datatype") ? n.elementType("output_datatype")
                                          : n.graph.ops.getF32Type());
}

} // namespace

void addSignalOperators(OperatorTable &table) {
  table["DFT"] = importDft;
  table["STFT"] = importStft;
  table["HannWindow"] = [](Node &n) { return cosineWindow(n, 0.5, 0.5); };
  table["HammingWindow"] = [](Node &n) {
    if (n.opset < 29)
      return cosineWindow(n, 25.0 / 46, 21.0 / 46);
    return cosineWindow(n, n.real("alpha", 0.54), n.real("beta", 0.46));
  };
  table["BlackmanWindow"] = [](Node &n) {
    return cosineWindow(n, 0.42, 0.5, 0.08);
  };
  computeInFloat32(table, {"DFT", "STFT"});
}

} // namespace kerf
