// The printed form of symbolic integers, tensor types and scalar bodies.

#include "ir/Syntax.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/StringExtras.h"

namespace kerf {
namespace {

struct Function {
  Atom::Kind kind;
  StringLiteral name;
  SymInt (*apply)(const SymInt &, const SymInt &);
};
constexpr Function functions[] = {
    {Atom::Kind::FloorDiv, "floordiv", floorDiv},
    {Atom::Kind::Mod, "mod", mod},
    {Atom::Kind::Min, "min", min},
    {Atom::Kind::Max, "max", max},
    {Atom::Kind::Broadcast, "broadcast", broadcast}};

const Function *findFunction(StringRef name) {
  const Function *found = llvm::find_if(
      functions, [&](const Function &f) { return f.name == name; });
  return found == std::end(functions) ? nullptr : found;
}

/// The number in a coordinate's name, such as `i2`.
std::optional<unsigned> coordinateNamed(StringRef name) {
  unsigned id = 0;
  if (name.consume_front("i") && !name.getAsInteger(10, id))
    return id;
  return std::nullopt;
}

void printDimension(llvm::raw_ostream &stream, const Atom &atom, bool ranges) {
  StringRef name = atom.name;
  bool isWord =
      !name.empty() && llvm::isAlpha(name.front()) &&
      llvm::all_of(name, [](char c) { return llvm::isAlnum(c) || c == '_'; });
  if (!ranges || (isWord && !findFunction(name) && !coordinateNamed(name))) {
    stream << name;
  } else {
    stream << '"';
    llvm::printEscapedString(name, stream);
    stream << '"';
  }
  const DimensionRange &sizes = atom.sizes;
  if (!ranges || sizes == DimensionRange{})
    return;
  if (sizes == DimensionRange{.typical = sizes.typical})
    stream << '{' << sizes.typical << '}';
  else
    stream << '{' << sizes.min << ':' << sizes.typical << ':' << sizes.max
           << '}';
}

void printSum(llvm::raw_ostream &stream, const SymInt &value, bool ranges);

void printAtom(llvm::raw_ostream &stream, const Atom &atom, bool ranges) {
  if (atom.kind == Atom::Kind::Dimension)
    return printDimension(stream, atom, ranges);
  if (atom.kind == Atom::Kind::Index) {
    stream << 'i' << atom.id;
    return;
  }
  stream << llvm::find_if(functions, [&](const Function &function) {
              return function.kind == atom.kind;
            })->name;
  printSum(stream << '(', atom.lhs, ranges);
  printSum(stream << ", ", atom.rhs, ranges);
  stream << ')';
}

void printSum(llvm::raw_ostream &stream, const SymInt &value, bool ranges) {
  bool first = true;
  auto printTerm = [&](int64_t coefficient, ArrayRef<AtomRef> factors) {
    if (coefficient < 0)
      stream << (first ? "-" : " - ");
    else if (!first)
      stream << " + ";
    first = false;
    llvm::ListSeparator times("*");
    uint64_t magnitude = llvm::AbsoluteValue(coefficient);
    if (magnitude != 1 || factors.empty())
      stream << times << magnitude;
    for (const AtomRef &atom : factors)
      printAtom(stream << times, *atom, ranges);
  };
  for (const SymInt::Term &term : value.terms())
    printTerm(term.coefficient, term.factors);
  if (first || value.constantTerm() != 0)
    printTerm(value.constantTerm(), {});
}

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
  const Function *function = findFunction(word);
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

llvm::raw_ostream &operator<<(llvm::raw_ostream &stream, const SymInt &value) {
  printSum(stream, value, /*ranges=*/false);
  return stream;
}

void printWithRanges(llvm::raw_ostream &stream, const SymInt &value) {
  printSum(stream, value, /*ranges=*/true);
}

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
                       Type &result) {
  auto parseOperand = [&] {
    return parseTensor(parser, operands.emplace_back());
  };
  if (failed(parser.parseOptionalArrow()) &&
      (parser.parseCommaSeparatedList(parseOperand) || parser.parseArrow()))
    return failure();
  return parseTensor(parser, result);
}

void printTypes(AsmPrinter &printer, TypeRange operands, Type result) {
  llvm::interleaveComma(operands, printer, [&](Type type) {
    printTensor(printer, nullptr, type);
  });
  printer << (operands.empty() ? "-> " : " -> ");
  printTensor(printer, nullptr, result);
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
