#include "passes/precision/Formats.h"

#include "ir/Constants.h"
#include "ir/Shorts.h"
#include "ir/Winograd.h"
#include "ir/build/Packed.h"
#include "ir/build/Quantized.h"
#include "passes/precision/Bytes.h"

namespace kerf {
namespace {

using enum Format;

constexpr StringLiteral names[] = {"f32",          "bf16",        "f16",
                                   "int16",        "int16-f2",    "int16-f4",
                                   "int16-f6",     "int8",        "f16-weights",
                                   "int8-weights", "int4-weights"};

/// The m of Winograd's F(m, r); 0 if the format has none.
int64_t winogradOutputsOf(Format format) {
  return format >= Int16By2 && format <= Int16By6
             ? 2 * (int64_t(format) - int64_t(Int16))
             : 0;
}

SymInt depthOf(ProductOp product) {
  return numElements(shapeOf(product.getWeight()).drop_back());
}

/// Bytes are multiplied in fours, which a few odd channels would not fill.
bool hasOddLines(ConvOp conv) {
  constexpr int64_t fewChannels = 8;
  int64_t channels = shapeOf(conv.getSource()).back().typical();
  return channels < fewChannels &&
         channels * conv.getWindow().taps.back() % 4 != 0;
}

/// `product`, with other factors.
Tensor multiply(ProductOp product, Tensor lhs, Tensor weight) {
  auto op = dyn_cast<ConvOp>(*product);
  return op ? conv(lhs, weight, op.getWindow()) : matmul(lhs, weight);
}

/// The product that a builder has just made `result` with, if it has not folded
/// that away.
Operation *productBehind(Value result) {
  SmallVector<Operation *> pending{result.getDefiningOp()};
  WeightAnalysis weights;
  for (size_t next = 0; next < pending.size(); ++next) {
    Operation *op = pending[next];
    if (isa_and_present<ProductOp>(op) && !weights.isConstant(op->getResult(0)))
      return op;
    if (isa_and_present<MapOp, ReshapeOp>(op))
      for (Value operand : op->getOperands())
        pending.push_back(operand.getDefiningOp());
  }
  return nullptr;
}

Tensor build(Format format, ProductOp product, GraphBuilder &graph,
             const ByteOptions &bytes) {
  Tensor lhs = graph(product->getOperand(0)),
         weight = graph(product.getWeight());
  switch (format) {
  case BF16:
  case F16: {
    Type narrow =
        format == F16 ? graph.ops.getF16Type() : graph.ops.getBF16Type();
    return widen(
        multiply(product, convert(lhs, narrow), relabel(weight, narrow)));
  }
  case Int8:
    return multiplyBytes(product, graph, bytes);
  case F16Weights:
    return multiply(product, lhs,
                    widen(convert(weight, graph.ops.getF16Type())));
  case Int8Weights:
  case Int4Weights:
    return multiply(product, lhs,
                    quantizeInBlocks(transpose(weight, {1, 0}),
                                     format == Int4Weights ? 4 : 8,
                                     /*roundsLhs=*/format == Int4Weights));
  default:
    return multiply(product, lhs, weight);
  }
}

} // namespace

StringRef nameOf(Format format) { return names[size_t(format)]; }

std::optional<Format> formatNamed(StringRef name) {
  const StringLiteral *found = llvm::find(names, name);
  return found == std::end(names) ? std::nullopt
                                  : std::optional(Format(found - names));
}

SmallVector<ProductOp> lowerableProductsOf(func::FuncOp model) {
  SmallVector<ProductOp> products;
  WeightAnalysis weights;
  for (func::FuncOp function : functionsOf(model))
    for (ProductOp product : function.getOps<ProductOp>())
      if (Value weight = product.getWeight();
          elementTypeOf(weight).isF32() && weights.isWeight(weight) &&
          !weights.isConstant(product->getOperand(0)) &&
          (isa<ConvOp>(*product) ? shapeOf(weight).end()[-2] == 1
                                 : typeOf(weight).getRank() == 2) &&
          provablyLessEqual(minQuantizedElements,
                            typeOf(weight).getNumElements()))
        products.push_back(product);
  return products;
}

bool suits(Format format, ProductOp product) {
  auto conv = dyn_cast<ConvOp>(*product);
  if (int64_t outputs = winogradOutputsOf(format))
    return conv && conv.getDilations() == ArrayRef<int64_t>{1, 1} &&
           WinogradPlan(conv.getWindow(), outputs).outputs() > 1 &&
           suits(Int16, product);
  switch (format) {
  case Int16:
    return provablyLessEqual(depthOf(product), maxShortsDepth);
  case Int8:
    return fitsInt32(depthOf(product)) && !(conv && hasOddLines(conv));
  case F16Weights:
  case Int8Weights:
  case Int4Weights:
    return !conv;
  default:
    return true;
  }
}

Tensor multiplyAs(Format format, ProductOp product, GraphBuilder &graph,
                  const ByteOptions &bytes) {
  Tensor result = build(format, product, graph, bytes);
  Operation *made = productBehind(result.value());
  if (!made || format == F32 || graph.failed())
    return result;
  OpBuilder &ops = graph.ops;
  made->setAttr(formatAttribute, ops.getStringAttr(nameOf(format)));
  if (format >= Int16 && format <= Int16By6)
    made->setAttr(shortsAttribute, ops.getUnitAttr());
  if (format <= Int16By6 && isa<ConvOp>(made))
    made->setAttr(winogradAttribute,
                  ops.getI64IntegerAttr(winogradOutputsOf(format)));
  if (format == Int8 && getsSmallPairs(product, bytes))
    made->setAttr(smallPairsAttribute, ops.getUnitAttr());
  return result;
}

} // namespace kerf
