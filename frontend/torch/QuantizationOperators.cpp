// The operators that PyTorch's quantisation of exported programs leaves in
// them.

#include "frontend/formulas/Quantization.h"
#include "frontend/torch/Operators.h"

namespace kerf::torch {
namespace {

/// The scale and the zero point are the second and the third argument.
Quantized withParameters(Node &n, Tensor x, Type storedType) {
  int64_t axis = n.integer("axis", 0);
  Tensor zero =
      n.has(2) ? n.as(2, storedType) : n.graph.fill(storedType, {}, 0.0);
  return {x, spreadOver(x, n.as(1, n.graph.ops.getF32Type()), axis),
          spreadOver(x, zero, axis)};
}

/// PyTorch multiplies by the scale's inverse, which may round otherwise than a
/// division.
Tensor quantized(Node &n, const Quantized &to) {
  Tensor steps = round(asFloat(to.values) * (1 / to.scale)) + asFloat(to.zero);
  return clamp(steps, n.as("quant_min", steps.elementType()),
               n.as("quant_max", steps.elementType()));
}

} // namespace

void addQuantizationOperators(OperatorTables &tables) {
  OperatorTable &table = tables.fresh;
  table.add("quantized_decomposed::quantize_per_tensor "
            "quantized_decomposed::quantize_per_channel",
            [](Node &n) {
              return quantized(n, withParameters(n, n.tensor(0), n.type()));
            });
  table.add("quantized_decomposed::dequantize_per_tensor "
            "quantized_decomposed::dequantize_per_channel",
            [](Node &n) {
              n.ignore({"quant_min", "quant_max"});
              return dequantize(
                  withParameters(n, n.tensor(0), n.tensor(0).elementType()),
                  n.type());
            });
  table.add("fake_quantize_per_tensor_affine fake_quantize_per_channel_affine",
            [](Node &n) {
              Quantized to =
                  withParameters(n, n.tensor(0), n.graph.ops.getF32Type());
              return (quantized(n, to) - to.zero) * to.scale;
            });
}

} // namespace kerf::torch
