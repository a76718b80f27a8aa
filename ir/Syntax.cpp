// The printed form of symbolic integers, tensor types and scalar bodies.

#include "ir/Syntax.h"

#include "symbolic/Spelling.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/StringExtras.h"

namespace kerf {
namespace {

void printList(AsmPrinter &printer, ArrayRef<SymInt> values) {
  printer << '[';
  llvm::interleaveComma(values, printer, [&](const SymInt &value) {
    printWithRanges(printer.getStream(), value);
  });
  printer << ']';
}

ParseResult parseSum(AsmParser &parser, SymInt &sum);

ParseResult parseDimension(AsmParser &parser, StringRef name, SymInt &value) {
  DimensionRange sizes;
  if (succeeded(parser.parseOptionalLBrace())) {
    if (parser.parseInteger(sizes.typical))
      return failure();
    if (succeeded(parser.parseOptionalColon())) {
      sizes.min = sizes.typical;
      if (parser.parseInteger(sizes.typical) || parser.parseColon() ||
          parser.parseInteger(sizes.max))
        return failure();
    }
    if (parser.parseRBrace())
      return failure();
  }
  value = SymInt::dimension(name, sizes);
  return success();
}

ParseResult parseFactor(AsmParser &parser, SymInt &value) {
  std::string quoted;
  if (succeeded(parser.parseOptionalString(&quoted)))
    return parseDimension(parser, quoted, value);
  StringRef word;
  if (failed(parser.parseOptionalKeyword(&word))) {
    uint64_t magnitude = 0;
    ParseResult result = parser.parseInteger(magnitude);
    value = int64_t(magnitude);
    return result;
  }
  if (std::optional<unsigned> id = coordinateNamed(word)) {
    value = mapVariable(*id);
    return success();
  }
  const SymFunction *function = findFunction(word);
  if (!function)
    return parseDimension(parser, word, value);
  SymInt lhs, rhs;
  if (parser.parseLParen() || parseSum(parser, lhs) || parser.parseComma() ||
      parseSum(parser, rhs) || parser.parseRParen())
    return failure();
  value = function->apply(lhs, rhs);
  return success();
}

ParseResult parseSum(AsmParser &parser, SymInt &sum) {
  sum = 0;
  bool negative = succeeded(parser.parseOptionalMinus());
  do {
    SymInt term = negative ? -1 : 1;
    do {
      SymInt factor;
      if (parseFactor(parser, factor))
        return failure();
      term *= factor;
    } while (succeeded(parser.parseOptionalStar()));
    sum += term;
    negative = succeeded(parser.parseOptionalMinus());
  } while (negative || succeeded(parser.parseOptionalPlus()));
  return success();
}

ParseResult parseList(AsmParser &parser, Shape &values) {
  return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
    return parseSum(parser, values.emplace_back());
  });
}

/// Whether `op` is wholly described by its name and its types.
bool isPlain(Operation *op) {
  return llvm::all_of(op->getAttrDictionary(), [](NamedAttribute attribute) {
    return isa<arith::FastMathFlagsAttr, arith::IntegerOverflowFlagsAttr>(
        attribute.getValue());
  });
}

} // namespace

Attribute SymIntsAttr::parse(AsmParser &parser, Type) {
  Shape values;
  return parseList(parser, values) ? SymIntsAttr()
                                   : get(parser.getContext(), values);
}

void SymIntsAttr::print(AsmPrinter &printer) const {
  printList(printer, getValues());
}

Type TensorType::parse(AsmParser &parser) {
  Type type;
  if (parser.parseLess() || parseTensor(parser, type) || parser.parseGreater())
    return {};
  return type;
}

void TensorType::print(AsmPrinter &printer) const {
  printer << '<';
  printTensor(printer, nullptr, *this);
  printer << '>';
}

ParseResult parseTensor(AsmParser &parser, Type &type) {
  Type element;
  Shape shape;
  SMLoc location = parser.getCurrentLocation();
  if (parser.parseType(element) || parseList(parser, shape))
    return failure();
  if (!element.isIntOrFloat())
    return parser.emitError(location, "expected an integer or float type");
  type = TensorType::get(element, shape);
  return success();
}

void printTensor(AsmPrinter &printer, Operation *, Type type) {
  printer << cast<TensorType>(type).getElementType();
  printList(printer, cast<TensorType>(type).getShape());
}

ParseResult parseTypes(AsmParser &parser, SmallVectorImpl<Type> &operands,
                       SmallVectorImpl<Type> &results) {
  auto parseInto = [&](SmallVectorImpl<Type> &types) {
    return parser.parseCommaSeparatedList(
        [&] { return parseTensor(parser, types.emplace_back()); });
  };
  if (failed(parser.parseOptionalArrow()) &&
      (parseInto(operands) || parser.parseArrow()))
    return failure();
  return parseInto(results);
}

void printTypes(AsmPrinter &printer, Operation *op, TypeRange operands,
                TypeRange results) {
  auto print = [&](Type type) { printTensor(printer, op, type); };
  llvm::interleaveComma(operands, printer, print);
  printer << (operands.empty() ? "-> " : " -> ");
  llvm::interleaveComma(results, printer, print);
}

ParseResult parseScalarBody(OpAsmParser &parser, Region &body,
                            ArrayRef<Type> operands, Type result) {
  std::string name;
  SMLoc position = parser.getCurrentLocation();
  if (failed(parser.parseOptionalString(&name)))
    return parser.parseRegion(body);
  if (!RegisteredOperationName::lookup(name, parser.getContext()))
    return parser.emitError(position, "unknown scalar operation ") << name;
  auto scalarOf = [](Type tensor) {
    return scalarTypeOf(cast<TensorType>(tensor).getElementType());
  };
  Location location = parser.getEncodedSourceLoc(position);
  Block &block = body.emplaceBlock();
  for (Type operand : operands)
    block.addArgument(scalarOf(operand), location);
  OpBuilder builder(parser.getContext());
  builder.setInsertionPointToEnd(&block);
  Operation *scalar = builder.create(location, builder.getStringAttr(name),
                                     block.getArguments(), scalarOf(result));
  YieldOp::create(builder, location, scalar->getResult(0));
  return success();
}

void printScalarBody(OpAsmPrinter &printer, MapOp op, Region &body, TypeRange,
                     Type) {
  Operation *sole = op.getSoleOperation();
  if (sole && isPlain(sole))
    printer.printString(sole->getName().getStringRef());
  else
    printer.printRegion(body);
}

} // namespace kerf
