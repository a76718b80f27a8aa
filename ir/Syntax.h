// The custom directives of the dialect's assembly formats.

#pragma once

#include "ir/Dialect.h"

namespace kerf {

/// `f32[N, 3]`
ParseResult parseTensor(AsmParser &parser, Type &type);
void printTensor(AsmPrinter &printer, Operation *op, Type type);

/// `f32[N], f32[N] -> f32[N]`
ParseResult parseTypes(AsmParser &parser, SmallVectorImpl<Type> &operands,
                       SmallVectorImpl<Type> &results);
void printTypes(AsmPrinter &printer, Operation *op, TypeRange operands,
                TypeRange results);

/// The same, dealt out to an operation's operands. A variadic one is last.
template <typename... Operands>
ParseResult parseSignature(AsmParser &parser, Type &result,
                           Operands &...operands) {
  SmallVector<Type> types, results;
  if (parseTypes(parser, types, results))
    return failure();
  result = results.front();
  ArrayRef<Type> rest = types;
  auto deal = [&]<typename Operand>(Operand &operand) {
    if constexpr (std::is_same_v<Operand, Type>) {
      if (rest.empty())
        return false;
      operand = rest.consume_front();
    } else {
      llvm::append_range(operand, std::exchange(rest, {}));
    }
    return true;
  };
  if ((deal(operands) && ...) && rest.empty() && results.size() == 1)
    return success();
  return parser.emitError(parser.getNameLoc(), "needs a type for each operand");
}

template <typename... Operands>
void printSignature(AsmPrinter &printer, Operation *op, Type result,
                    Operands...) {
  printTypes(printer, op, tensorOperands(op).getTypes(), result);
}

/// `"arith.addf"`, or a region.
ParseResult parseScalarBody(OpAsmParser &parser, Region &body,
                            ArrayRef<Type> operands, Type result);
void printScalarBody(OpAsmPrinter &printer, MapOp op, Region &body,
                     TypeRange operands, Type result);

} // namespace kerf
