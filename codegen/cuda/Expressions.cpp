// The C++ spelling of types, constants and scalar operations.

#include "codegen/cuda/Printer.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/ADT/TypeSwitch.h"

namespace kerf::cuda {
namespace {

std::string unsignedName(Type type) {
  return type.isInteger(1) ? "bool"
                           : formatText("u{}", type.getIntOrFloatBitWidth());
}

/// Writes the operations on one lane.
class Expression {
public:
  Expression(Operation *op, ArrayRef<std::string> x)
      : op(op), x(x), from(getElementTypeOrSelf(op->getOperands().back())),
        to(getElementTypeOrSelf(op->getResult(0))) {}

  std::string text() const {
    using namespace arith;
    return TypeSwitch<Operation *, std::string>(op)
        .Case([&](AddIOp) { return wrapping("+"); })
        .Case([&](SubIOp) { return wrapping("-"); })
        .Case([&](MulIOp) { return wrapping("*"); })
        .Case([&](ShLIOp) { return wrapping("<<"); })
        .Case<DivSIOp, DivFOp>([&](auto) { return truncated(infix("/")); })
        .Case([&](RemSIOp) { return truncated(infix("%")); })
        .Case([&](ShRSIOp) { return truncated(infix(">>")); })
        .Case([&](AndIOp) { return truncated(infix("&")); })
        .Case([&](OrIOp) { return truncated(infix("|")); })
        .Case([&](XOrIOp) { return truncated(infix("^")); })
        .Case([&](DivUIOp) { return converted(unsignedInfix("/")); })
        .Case([&](RemUIOp) { return converted(unsignedInfix("%")); })
        .Case([&](ShRUIOp) { return converted(unsignedInfix(">>")); })
        .Case([&](MinSIOp) { return call("lesser", from); })
        .Case([&](MaxSIOp) { return call("greater", from); })
        .Case([&](MinUIOp) { return unsignedCall("lesser"); })
        .Case([&](MaxUIOp) { return unsignedCall("greater"); })
        .Case([&](math::AbsIOp) { return call("magnitude", from); })
        .Case([&](AddFOp) { return infix("+"); })
        .Case([&](SubFOp) { return infix("-"); })
        .Case([&](MulFOp) { return infix("*"); })
        .Case([&](MaximumFOp) { return call("maximum"); })
        .Case([&](MinimumFOp) { return call("minimum"); })
        .Case([&](NegFOp) { return formatText("(-{})", x[0]); })
        .Case([&](SelectOp) {
          return formatText("({} ? {} : {})", x[0], x[1], x[2]);
        })
        .Case<CmpIOp, CmpFOp>(
            [&](auto op) { return compare(op.getPredicate()); })
        .Case<ExtSIOp, TruncIOp, SIToFPOp>(
            [&](auto) { return converted(x[0]); })
        .Case<ExtUIOp, UIToFPOp>([&](auto) { return converted(asUnsigned(0)); })
        .Case([&](BitcastOp) { return call("bitCast", to); })
        .Case([&](ExtFOp) {
          return isNarrowFloat(from) ? call("toFloat") : converted(x[0]);
        })
        .Case([&](TruncFOp) {
          return isNarrowFloat(to) ? call("roundTo", to) : converted(x[0]);
        })
        .Case([&](LLVM::CallIntrinsicOp saturating) {
          bool isSigned = saturating.getIntrin() == "llvm.fptosi.sat";
          return converted(call(formatText(
              "saturate<{}>", isSigned ? typeName(to) : unsignedName(to))));
        })
        .Case([&](LLVM::GEPOp step) {
          std::string element = typeName(step.getElemType());
          return call(formatText("at<{}>", element));
        })
        .Default([&](Operation *) { return libraryCall(); });
  }

private:
  std::string infix(StringRef symbol) const {
    return formatText("({} {} {})", x[0], symbol, x[1]);
  }
  std::string asUnsigned(size_t operand) const {
    return formatText("{}({})", unsignedName(from), x[operand]);
  }
  std::string unsignedInfix(StringRef symbol) const {
    return formatText("({} {} {})", asUnsigned(0), symbol, asUnsigned(1));
  }
  std::string converted(StringRef value) const {
    // A cast's own parentheses will do.
    return value.starts_with("(") ? typeName(to) + value.str()
                                  : formatText("{}({})", typeName(to), value);
  }
  /// C++ computes small integers as `int`.
  std::string truncated(const std::string &value) const {
    return to.getIntOrFloatBitWidth() < 32 ? converted(value) : value;
  }
  /// In C++, only unsigned arithmetic may overflow.
  std::string wrapping(StringRef symbol) const {
    if (cast<arith::ArithIntegerOverflowFlagsInterface>(op).hasNoSignedWrap())
      return infix(symbol);
    return converted(formatText("({0}({1}) {2} {0}({3}){4})",
                                to.isInteger(64) ? "u64" : "u32", x[0], symbol,
                                x[1], to.isInteger(1) ? " & 1" : ""));
  }
  std::string call(StringRef function, Type argument = {}) const {
    return formatText("{}{}({})", function,
                      argument ? formatText("<{}>", typeName(argument)) : "",
                      llvm::join(x, ", "));
  }
  std::string unsignedCall(StringRef function) const {
    return converted(call(formatText("{}<{}>", function, unsignedName(from))));
  }

  static StringRef relationSymbol(StringRef name) {
    return llvm::StringSwitch<StringRef>(name.take_back(2))
        .Case("eq", "==")
        .Case("ne", "!=")
        .Case("lt", "<")
        .Case("le", "<=")
        .Case("gt", ">")
        .Case("ge", ">=");
  }
  std::string compare(arith::CmpIPredicate predicate) const {
    StringRef name = stringifyEnum(predicate);
    return name.starts_with("u") ? unsignedInfix(relationSymbol(name))
                                 : infix(relationSymbol(name));
  }
  std::string compare(arith::CmpFPredicate predicate) const {
    using enum arith::CmpFPredicate;
    if (predicate == UNO)
      return x[0] == x[1]
                 ? infix("!=")
                 : formatText("({0} != {0} || {1} != {1})", x[0], x[1]);
    bool isPlain =
        llvm::is_contained({OEQ, UNE, OLT, OLE, OGT, OGE}, predicate);
    return isPlain ? infix(relationSymbol(stringifyEnum(predicate))) : "";
  }

  std::string libraryCall() const {
    StringRef name = op->getName().stripDialect();
    StringRef function =
        llvm::StringSwitch<StringRef>(name)
            .Case("intr.fmuladd", "fma")
            .Case("remf", "fmod")
            .Case("absf", "fabs")
            .Case("powf", "pow")
            .Case("roundeven", "rint")
            .Default(isa<math::MathDialect>(op->getDialect()) ? name : "");
    return function.empty() ? ""
                            : call(function.str() + (to.isF32() ? "f" : ""));
  }

  Operation *op;
  ArrayRef<std::string> x;
  Type from, to; // Of the last operand, and of the result.
};

} // namespace

std::string literalText(TypedAttr scalar) {
  Type type = scalar.getType();
  std::string text;
  if (auto real = dyn_cast<FloatAttr>(scalar)) {
    APFloat value = real.getValue();
    uint64_t bits = value.bitcastToAPInt().getZExtValue();
    if (isNarrowFloat(type))
      return formatText("{}{{{:#x}}}", typeName(type), bits);
    if (!value.isFinite())
      return formatText("bitCast<{}>(u{}({:#x}))", typeName(type),
                        type.getIntOrFloatBitWidth(), bits);
    SmallString<32> digits; // As many as tell it from its neighbours.
    value.toString(digits);
    text = formatText("{}{}{}", digits, digits.str().contains('.') ? "" : ".0",
                      type.isF32() ? "f" : "");
  } else {
    APInt value = cast<IntegerAttr>(scalar).getValue();
    if (type.isInteger(1))
      return value.isZero() ? "false" : "true";
    if (value.isMinSignedValue() || value.getBitWidth() < 32)
      return formatText("{}({:#x})", typeName(type), value.getZExtValue());
    text = formatText("{}{}", value.getSExtValue(),
                      type.isInteger(64) ? "LL" : "");
  }
  return text.front() == '-' ? "(" + text + ")" : text;
}

std::string expressionFor(Operation *op, ArrayRef<std::string> operands) {
  return operands.empty() || op->getNumResults() != 1
             ? ""
             : Expression(op, operands).text();
}

} // namespace kerf::cuda
