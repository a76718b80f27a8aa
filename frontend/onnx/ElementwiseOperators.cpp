// Arithmetic, logic, casts and activations.

#include "frontend/formulas/Coded.h"
#include "frontend/formulas/Elementwise.h"
#include "frontend/onnx/Operators.h"

#include "ir/build/Quantized.h"

#include <cfloat>

namespace kerf {
namespace {

Tensor foldInputs(Node &n, Tensor (*combine)(Operand, Operand)) {
  SmallVector<Tensor> inputs = n.inputs();
  return llvm::accumulate(llvm::drop_begin(inputs), inputs.front(), combine);
}

Tensor importClip(Node &n) {
  if (n.opset < 11)
    return clamp(n[0], n.real("min", -FLT_MAX), n.real("max", FLT_MAX));
  Tensor x = n.optional(1) ? maximum(n[0], n[1]) : n[0];
  return n.optional(2) ? minimum(x, n[2]) : x;
}

Tensor importGelu(Node &n) {
  return n.choice("approximate", {"none", "tanh"}) == "none" ? gelu(n[0])
                                                             : tanhGelu(n[0]);
}

Tensor importIsInf(Node &n) {
  bool negative = n.integer("detect_negative", 1);
  bool positive = n.integer("detect_positive", 1);
  // Nothing is equal to NaN.
  return equal(n[0], negative ? -INFINITY : NAN) |
         equal(n[0], positive ? INFINITY : NAN);
}

Item importCast(Node &n, int64_t to) {
  Encoding how{n.integer("saturate", 1) != 0,
               n.choice<Encoding::Rounding>("round_mode",
                                            {{"up", Encoding::Up},
                                             {"down", Encoding::Down},
                                             {"nearest", Encoding::Nearest}})};
  Tensor x = n.codingOf(0) ? decode(n[0], n.codingOf(0)) : n[0];
  if (isCodedType(to))
    return Item::ofCodes(encode(x, int32_t(to), how), int32_t(to));
  Expected<Type> type = onnx::elementType(to, n.graph.ops.getContext());
  return type ? convert(x, *type)
              : n.graph.fail("{}", llvm::toString(type.takeError()));
}

} // namespace

void addElementwiseOperators(OperatorTable &table) {
  table["Add"] = [](Node &n) { return n[0] + n[1]; };
  table["Sub"] = [](Node &n) { return n[0] - n[1]; };
  table["Mul"] = [](Node &n) { return n[0] * n[1]; };
  table["Div"] = [](Node &n) { return n[0] / n[1]; };
  table["Mod"] = [](Node &n) {
    return n.integer("fmod", 0) ? n[0] % n[1] : flooredMod(n[0], n[1]);
  };
  table["Pow"] = [](Node &n) { return mixedPow(n[0], n[1]); };
  table["Min"] = [](Node &n) { return foldInputs(n, minimum); };
  table["Max"] = [](Node &n) { return foldInputs(n, maximum); };
  table["Sum"] = [](Node &n) { return foldInputs(n, operator+); };
  table["Mean"] = [](Node &n) {
    return foldInputs(n, operator+) / double(n.inputs().size());
  };

  table["Neg"] = [](Node &n) { return -n[0]; };
  table["Abs"] = [](Node &n) { return abs(n[0]); };
  table["Reciprocal"] = [](Node &n) { return 1 / n[0]; };
  table["Sign"] = [](Node &n) { return signOf(n[0]); };
  for (auto [onnxName, name] : {std::pair{"Ceil", "math.ceil"},
                                {"Acos", "math.acos"},
                                {"Acosh", "math.acosh"},
                                {"Asin", "math.asin"},
                                {"Asinh", "math.asinh"},
                                {"Atan", "math.atan"},
                                {"Atanh", "math.atanh"},
                                {"Cosh", "math.cosh"},
                                {"Expm1", "math.expm1"},
                                {"Log1p", "math.log1p"},
                                {"Sinh", "math.sinh"},
                                {"Cos", "math.cos"},
                                {"Erf", "math.erf"},
                                {"Exp", "math.exp"},
                                {"Floor", "math.floor"},
                                {"Log", "math.log"},
                                {"Round", "math.roundeven"},
                                {"Sin", "math.sin"},
                                {"Sqrt", "math.sqrt"},
                                {"Tan", "math.tan"},
                                {"Tanh", "math.tanh"}})
    table[onnxName] = [name](Node &n) { return applyReal(name, n[0]); };

  table["Equal"] = [](Node &n) { return equal(n[0], n[1]); };
  table["Less"] = [](Node &n) { return n[0] < n[1]; };
  table["LessOrEqual"] = [](Node &n) { return n[0] <= n[1]; };
  table["Greater"] = [](Node &n) { return n[0] > n[1]; };
  table["GreaterOrEqual"] = [](Node &n) { return n[0] >= n[1]; };
  table["IsNaN"] = [](Node &n) { return notEqual(n[0], n[0]); };
  table["IsInf"] = importIsInf;
  table["And"] = table["BitwiseAnd"] = [](Node &n) { return n[0] & n[1]; };
  table["Or"] = table["BitwiseOr"] = [](Node &n) { return n[0] | n[1]; };
  table["Xor"] = table["BitwiseXor"] = [](Node &n) { return n[0] ^ n[1]; };
  table["Not"] = table["BitwiseNot"] = [](Node &n) { return n[0] ^ -1; };
  table["BitShift"] = [](Node &n) {
    StringRef direction = n.text("direction", "");
    return direction == "LEFT" || direction == "RIGHT"
               ? shift(n[0], n[1], direction == "LEFT")
               : n.graph.fail("direction must be LEFT or RIGHT");
  };
  table["Where"] = [](Node &n) { return where(n[0], n[1], n[2]); };

  table["Identity"] = [](Node &n) {
    return n.items().empty() ? Item(n[0]) : n.items()[0];
  };
  table["BitCast"] = [](Node &n) { return bitCast(n[0], n.elementType("to")); };
  table["Cast"] = [](Node &n) { return importCast(n, n.integer("to")); };
  table["CastLike"] = [](Node &n) {
    return importCast(n, n.codingOf(1) ? n.codingOf(1)
                                       : dtypeCode(n[1].elementType()));
  };

  table["Relu"] = [](Node &n) { return relu(n[0]); };
  table["LeakyRelu"] = [](Node &n) {
    return leakyRelu(n[0], n.real("alpha", 0.01));
  };
  table["PRelu"] = [](Node &n) { return leakyRelu(n[0], n[1]); };
  table["Clip"] = importClip;
  table["Elu"] = [](Node &n) { return elu(n[0], n.real("alpha", 1)); };
  table["Selu"] = [](Node &n) {
    return n.real("gamma", 1.05070102214813232421875) *
           elu(n[0], n.real("alpha", 1.67326319217681884765625));
  };
  table["Celu"] = [](Node &n) {
    return n.real("alpha", 1) * elu(n[0] / n.real("alpha", 1), 1);
  };
  table["ThresholdedRelu"] = [](Node &n) {
    return where(n[0] > n.real("alpha", 1), n[0], 0);
  };
  table["Shrink"] = [](Node &n) {
    Tensor x =
        convert(n[0], n[0].elementType().isFloat() ? n[0].elementType()
                                                   : n.graph.ops.getF64Type());
    double limit = n.real("lambd", 0.5), bias = n.real("bias", 0);
    return convert(where(x < -limit, x + bias, where(x > limit, x - bias, 0)),
                   n[0].elementType());
  };
  table["GeGLU"] = [](Node &n) { return importGelu(n) * n[1]; };
  table["SwiGLU"] = [](Node &n) {
    return swish(n[0], n.real("alpha", 1)) * n[1];
  };
  table["Gelu"] = importGelu;
  table["Sigmoid"] = [](Node &n) { return sigmoid(n[0]); };
  table["Swish"] = [](Node &n) { return swish(n[0], n.real("alpha", 1)); };
  table["HardSigmoid"] = [](Node &n) {
    return hardSigmoid(n[0], n.real("alpha", 0.2), n.real("beta", 0.5));
  };
  table["HardSwish"] = [](Node &n) { return hardSwish(n[0]); };
  table["Softplus"] = [](Node &n) { return softplus(n[0]); };
  table["Softsign"] = [](Node &n) { return softsign(n[0]); };
  table["Mish"] = [](Node &n) { return mish(n[0]); };
  computeInFloat32(table, {"Celu", "Elu", "GeGLU", "Gelu", "HardSigmoid",
                           "HardSwish", "LeakyRelu", "Mean", "Mish", "Selu",
                           "Shrink", "Sigmoid", "Softplus", "Softsign", "Sum",
                           "SwiGLU", "Swish", "ThresholdedRelu"});
}

} // namespace kerf
