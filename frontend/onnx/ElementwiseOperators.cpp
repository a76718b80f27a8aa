// Arithmetic, logic, casts and activations.

#include "frontend/onnx/Operators.h"

#include "ir/Folding.h"

#include <cfloat>
#include <numbers>

namespace kerf {
namespace {

Tensor foldInputs(Node &n, Tensor (*combine)(Operand, Operand)) {
  SmallVector<Tensor> inputs = n.inputs();
  return llvm::accumulate(llvm::drop_begin(inputs), inputs.front(), combine);
}

/// Whether the float `type` has each value that `x` may have.
bool holdsExactly(Type type, Tensor x) {
  Type own = x.elementType();
  if (own.getIntOrFloatBitWidth() + !own.isFloat() <=
      type.getIntOrFloatBitWidth())
    return true;
  // Beyond 2^24, a number may have been rounded on its way here.
  std::optional<std::vector<double>> values = knownReals(x.value());
  return values && llvm::all_of(*values, [](double value) {
           return float(value) == value && std::abs(value) <= 0x1p24;
         });
}

/// The exponent may have any type, and is never rounded to the base's.
Tensor importPow(Node &n) {
  Tensor base = n[0], exponent = n[1];
  Type type = base.elementType(), f64 = n.graph.ops.getF64Type(),
       i64 = n.graph.ops.getI64Type();
  auto powerAs = [&](Type wide, Tensor to) {
    return pow(convert(base, wide), convert(to, wide));
  };
  if (exponent.elementType() == type && !isUnsigned(type))
    return pow(base, exponent);
  if (type.isInteger() && exponent.elementType().isInteger())
    return convert(powerAs(i64, exponent), type);
  if (type.isFloat() && holdsExactly(scalarTypeOf(type), exponent))
    return relabel(powerAs(scalarTypeOf(type), exponent), type);
  if (holdsExactly(f64, exponent))
    return convert(powerAs(f64, exponent), type);
  // Even f64 may round a 64-bit integer, but an even one stays even.
  Tensor odd = exponent % 2;
  return convert(powerAs(f64, exponent - odd) * powerAs(f64, odd), type);
}

/// Null unless the inputs are single sizes, of which the second is positive.
Tensor moduloOfSizes(Node &n) {
  std::optional<Shape> a = knownIntegers(n[0].value()),
                       b = knownIntegers(n[1].value());
  if (!a || !b || a->size() != 1 || b->size() != 1 ||
      !n[0].elementType().isSignlessInteger(64) ||
      n[1].elementType() != n[0].elementType() || !provablyLess(0, b->front()))
    return {};
  return n.graph.sizes(mod(a->front(), b->front()),
                       Shape(std::max(n[0].rank(), n[1].rank()), 1));
}

Tensor importMod(Node &n) {
  Tensor rest = n[0] % n[1];
  if (n.integer("fmod", 0))
    return rest;
  if (Tensor size = moduloOfSizes(n))
    return size;
  // The result takes the divisor's sign, even if it is zero.
  Tensor isNegative = n[1] < 0;
  rest =
      where(notEqual(rest, 0) & ((rest < 0) ^ isNegative), rest + n[1], rest);
  if (!rest.elementType().isFloat())
    return rest;
  return where(isNegative, -abs(rest), abs(rest));
}

Tensor importClip(Node &n) {
  if (n.opset < 11)
    return clamp(n[0], n.real("min", -FLT_MAX), n.real("max", FLT_MAX));
  Tensor x = n.optional(1) ? maximum(n[0], n[1]) : n[0];
  return n.optional(2) ? minimum(x, n[2]) : x;
}

Tensor importGelu(Node &n) {
  Tensor x = n[0];
  if (n.choice("approximate", {"none", "tanh"}) == "none")
    return gelu(x);
  // (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel where u < 0.
  double scale = 2 * std::sqrt(2 / std::numbers::pi);
  return x * sigmoid(scale * (x + 0.044715 * x * x * x));
}

Tensor importIsInf(Node &n) {
  bool negative = n.integer("detect_negative", 1);
  bool positive = n.integer("detect_positive", 1);
  // Nothing is equal to NaN.
  return equal(n[0], negative ? -INFINITY : NAN) |
         equal(n[0], positive ? INFINITY : NAN);
}

Outputs importDropout(Node &n) {
  n.ignore({"ratio", "seed"});
  if (n.optional(2) && llvm::is_contained(n.constants(2), 1) &&
      !(n.optional(1) && isZero(n[1])))
    return n.graph.fail("training mode is not supported");
  Type mask = n.opset < 10 ? n[0].elementType() : n.graph.ops.getI1Type();
  return {n[0], n.graph.fill(mask, n[0].shape(), 1.0)};
}

} // namespace

Tensor softplus(Tensor x) {
  return maximum(x, 0) + applyReal<math::Log1pOp>(exp(-abs(x)));
}

Tensor elu(Tensor x, double alpha) {
  return where(x < 0, alpha * applyReal<math::ExpM1Op>(x), x);
}

void addElementwiseOperators(OperatorTable &table) {
  table["Add"] = [](Node &n) { return n[0] + n[1]; };
  table["Sub"] = [](Node &n) { return n[0] - n[1]; };
  table["Mul"] = [](Node &n) { return n[0] * n[1]; };
  table["Div"] = [](Node &n) { return n[0] / n[1]; };
  table["Mod"] = importMod;
  table["Pow"] = importPow;
  table["Min"] = [](Node &n) { return foldInputs(n, minimum); };
  table["Max"] = [](Node &n) { return foldInputs(n, maximum); };
  table["Sum"] = [](Node &n) { return foldInputs(n, operator+); };
  table["Mean"] = [](Node &n) {
    return foldInputs(n, operator+) / double(n.inputs().size());
  };

  table["Neg"] = [](Node &n) { return -n[0]; };
  table["Abs"] = [](Node &n) { return abs(n[0]); };
  table["Reciprocal"] = [](Node &n) { return 1 / n[0]; };
  table["Sign"] = [](Node &n) {
    return where(n[0] < 0, -1, where(n[0] > 0, 1, n[0]));
  };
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
  table["Dropout"] = importDropout;
  // The ignored attributes apply to 8-bit floats alone.
  table["Cast"] = [](Node &n) {
    n.ignore({"saturate", "round_mode"});
    return convert(n[0], n.elementType("to"));
  };
  table["CastLike"] = [](Node &n) {
    n.ignore({"saturate", "round_mode"});
    return convert(n[0], n[1].elementType());
  };

  table["Relu"] = [](Node &n) { return maximum(n[0], 0); };
  table["LeakyRelu"] = [](Node &n) {
    return where(n[0] < 0, n[0] * n.real("alpha", 0.01), n[0]);
  };
  table["PRelu"] = [](Node &n) { return where(n[0] < 0, n[0] * n[1], n[0]); };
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
    return n[0] * sigmoid(n.real("alpha", 1) * n[0]) * n[1];
  };
  table["Gelu"] = importGelu;
  table["Sigmoid"] = [](Node &n) { return sigmoid(n[0]); };
  table["Swish"] = [](Node &n) {
    return n[0] * sigmoid(n.real("alpha", 1) * n[0]);
  };
  table["HardSigmoid"] = [](Node &n) {
    return clamp(n.real("alpha", 0.2) * n[0] + n.real("beta", 0.5), 0, 1);
  };
  table["HardSwish"] = [](Node &n) {
    return n[0] * clamp(n[0] * (1.0 / 6) + 0.5, 0, 1);
  };
  table["Softplus"] = [](Node &n) { return softplus(n[0]); };
  table["Softsign"] = [](Node &n) { return n[0] / (1 + abs(n[0])); };
  table["Mish"] = [](Node &n) { return n[0] * tanh(softplus(n[0])); };
  computeInFloat32(table, {"Celu", "Elu", "GeGLU", "Gelu", "HardSigmoid",
                           "HardSwish", "LeakyRelu", "Mean", "Mish", "Selu",
                           "Shrink", "Sigmoid", "Softplus", "Softsign", "Sum",
                           "SwiGLU", "Swish", "ThresholdedRelu"});
}

} // namespace kerf
