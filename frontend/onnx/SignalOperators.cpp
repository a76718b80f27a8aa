// Fourier transforms and their windows.

#include "frontend/formulas/Signal.h"
#include "frontend/onnx/Operators.h"

namespace kerf {
namespace {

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
      fourierTransform(moveAxis(n[0], axis, -2), length, isInverse, isOneSided),
      -2, axis);
}

Tensor importStft(Node &n) {
  Tensor x = n[0].rank() == 2 ? unsqueeze(n[0], 2) : n[0];
  SymInt step = readSize(n[1], 1),
         length = n.optional(2) ? n[2].extent(0) : readSize(n[3], 1);
  Tensor frames = framesOf(x, length, step);
  return fourierTransform(n.optional(2) ? frames * unsqueeze(n[2], 1) : frames,
                          length, false, n.integer("onesided", 1));
}

Tensor importWindow(Node &n, double a, double b, double c = 0) {
  return convert(cosineWindow(n.graph, readSize(n[0], 0),
                              n.integer("periodic", 1), a, b, c),
                 n.has("output_datatype") ? n.elementType("output_datatype")
                                          : n.graph.ops.getF32Type());
}

} // namespace

void addSignalOperators(OperatorTable &table) {
  table["DFT"] = importDft;
  table["STFT"] = importStft;
  table["HannWindow"] = [](Node &n) { return importWindow(n, 0.5, 0.5); };
  table["HammingWindow"] = [](Node &n) {
    if (n.opset < 29)
      return importWindow(n, 25.0 / 46, 21.0 / 46);
    return importWindow(n, n.real("alpha", 0.54), n.real("beta", 0.46));
  };
  table["BlackmanWindow"] = [](Node &n) {
    return importWindow(n, 0.42, 0.5, 0.08);
  };
  computeInFloat32(table, {"DFT", "STFT"});
}

} // namespace kerf
