// Matrix products.

#include "frontend/onnx/Operators.h"

#include "ir/Folding.h"

namespace kerf {
namespace {

/// The product of inputs 0 and 1, after swapping the last two axes of each that
/// is to `flip`.
Tensor multiply(Node &n, std::array<bool, 2> flip) {
  auto arranged = [&](size_t input, Tensor x) {
    return flip[input] && x.rank() > 1 ? moveAxis(x, -1, -2) : x;
  };
  std::array<std::optional<Quantized>, 2> factors{n.quantized(0),
                                                  n.quantized(1)};
  for (auto [input, x] : llvm::enumerate(factors))
    for (Tensor Quantized::*part :
         {&Quantized::values, &Quantized::scale, &Quantized::zero})
      if (x && flip[input])
        *x.*part = arranged(
            input, (*x.*part).rank() == 1 ? unsqueeze(*x.*part, 0) : *x.*part);
  auto [a, b] = factors;
  if (n[0].rank() < 2 || n[1].rank() < 2 || !isEvenAlong(a, -1) ||
      !isEvenAlong(b, -2) || !fitsInt32(a->values.extent(-1)))
    return matmul(arranged(0, n[0]), arranged(1, n[1]));
  return rescale(integerMatmul(*a, *b), a->scale, b->scale, n[0].elementType());
}

Tensor importGemm(Node &n) {
  if (n[1].rank() != 2)
    return n.graph.fail("B is {}, but must be a matrix", toString(n[1].type()));
  double alpha = n.real("alpha", 1), beta = n.real("beta", 1);
  Type type = n[0].elementType();
  // The product of constants is stored, and may be too large before `alpha`.
  if (WeightAnalysis weights;
      weights.isConstant(n[0].value()) && weights.isConstant(n[1].value()))
    n.widenInputs();
  auto scaled = [&](Tensor x, double by) {
    x = alpha == 1 && beta == 1 ? x : widen(x);
    return by == 1 ? x : x * by;
  };
  Tensor y = scaled(
      multiply(n, {n.integer("transA", 0) != 0, n.integer("transB", 0) != 0}),
      alpha);
  if (n.optional(2) && beta != 0)
    y = y + broadcastTo(scaled(n[2], beta), y.shape());
  return isNarrowFloat(type) ? relabel(y, type) : y;
}

/// Each row times the matrices that it selects. It is multiplied by all of
/// them, as gathering a matrix for each row would take far more memory.
Tensor importGroupedMatMul(Node &n) {
  if (n[0].rank() != 2 || n[1].rank() != 3 || n[2].rank() != 2)
    return n.graph.fail("the inputs must have 2, 3 and 2 axes");
  Tensor all =
      matmul(n[0], n.integer("transB", 0) ? moveAxis(n[1], 1, 2) : n[1]);
  all = moveAxis(n.optional(3) ? all + unsqueeze(n[3], 1) : all, 0, 1);
  Tensor groups = unsqueeze(withExtent(n[2], 0, all.extent(0)), 2);
  return takeAlongAxis(
      all, broadcastTo(groups, join(groups.shape().drop_back(), all.extent(2))),
      1);
}

} // namespace

void addMatrixOperators(OperatorTable &table) {
  table["MatMul"] = [](Node &n) { return multiply(n, {false, false}); };
  table["Gemm"] = importGemm;
  table["GroupedMatMul"] = importGroupedMatMul;
}

} // namespace kerf
