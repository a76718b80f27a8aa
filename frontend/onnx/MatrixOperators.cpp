// Matrix products.

#include "frontend/formulas/Einsum.h"
#include "frontend/onnx/Operators.h"

#include "ir/Constants.h"

namespace kerf {
namespace {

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
  auto factor = [&](size_t input, StringRef flag) {
    return n.integer(flag, 0) && n[input].rank() > 1
               ? moveAxis(n[input], -1, -2)
               : n[input];
  };
  Tensor y = scaled(matmul(factor(0, "transA"), factor(1, "transB")), alpha);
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
  table["MatMul"] = [](Node &n) { return matmul(n[0], n[1]); };
  table["Gemm"] = importGemm;
  table["Einsum"] = [](Node &n) {
    return einsum(n.text("equation", "").str(), n.inputs());
  };
  table["GroupedMatMul"] = importGroupedMatMul;
}

} // namespace kerf
