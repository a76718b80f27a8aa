#include "ir/build/Packed.h"

#include "ir/build/Quantized.h"

namespace kerf {
namespace {

constexpr int64_t width = UnpackOp::width;

/// A matrix with zeros after it, up to `shape`.
Tensor padTo(Tensor x, ArrayRef<SymInt> shape) {
  return pad(x, {0, 0}, {shape[0] - x.extent(0), shape[1] - x.extent(1)},
             scalarAttribute(x.elementType(), 0));
}

/// From [columns, steps] to [strips, steps, width].
Tensor inStrips(Tensor x) {
  SymInt strips = ceilDiv(x.extent(0), width);
  Shape shape{strips, x.extent(1), width};
  if (auto fill = x.value().getDefiningOp<FillOp>())
    return x.graph().fill(x.elementType(), shape, fill.getValue());
  return view(padTo(x, {strips * width, x.extent(1)}), shape,
              [](const Index &i) { return Index{i[0] * width + i[2], i[1]}; });
}

/// Joins each few `fields` of a row, of so many `bits`, into a word.
Tensor joinIntoWords(Tensor fields, int64_t bits) {
  GraphBuilder &graph = fields.graph();
  int64_t count = 32 / bits;
  SymInt words = ceilDiv(fields.extent(1), count);
  fields = padTo(fields, {fields.extent(0), words * count});
  Tensors members;
  for (int64_t member = 0; member < count; ++member)
    members.push_back(slice(fields, 1, member, words, count));
  Type i32 = graph.ops.getI32Type();
  return map(members, i32, [&](OpBuilder &ops, Location at, ValueRange all) {
    Value word = arith::ExtUIOp::create(ops, at, i32, all[0]);
    for (int64_t member = 1; member < count; ++member) {
      Value wide = arith::ExtUIOp::create(ops, at, i32, all[member]),
            weight = arith::ConstantOp::create(
                ops, at, ops.getI32IntegerAttr(1 << (member * bits)));
      word = arith::OrIOp::create(ops, at, word,
                                  arith::MulIOp::create(ops, at, wide, weight));
    }
    return word;
  });
}

/// Null unless `x` is a constant, or one in another shape.
ElementsAttr elementsOf(Tensor x) {
  Value source = x.value();
  if (auto reshape = source.getDefiningOp<ReshapeOp>())
    source = reshape.getSource();
  auto constant = source.getDefiningOp<ConstantOp>();
  return constant ? constant.getValue() : nullptr;
}

/// The bytes of a mapped file are words as they are.
Tensor wordsOf(Tensor bytes) {
  auto mapped =
      dyn_cast_if_present<DenseResourceElementsAttr>(elementsOf(bytes));
  if (!mapped || mod(bytes.extent(1), 4) != 0)
    return joinIntoWords(bytes, 8);
  GraphBuilder &graph = bytes.graph();
  return graph.constant(Literal::borrow(
      graph.ops.getI32Type(),
      {bytes.extent(0).constantTerm(), bytes.extent(1).constantTerm() / 4},
      mapped.getData().data()));
}

/// The scales of weights that had 16 bits often need no more themselves. In
/// f32, they are a fifth of a matrix.
Tensor narrowIfExact(Tensor scales) {
  ElementsAttr elements = elementsOf(scales);
  std::optional<Literal> given =
      elements ? llvm::expectedToOptional(Literal::fromAttribute(elements))
               : std::nullopt;
  Builder &types = scales.graph().ops;
  if (!given || !given->elementType().isF32())
    return scales;
  for (Type type :
       std::array<Type, 2>{types.getBF16Type(), types.getF16Type()}) {
    Literal back = given->converted(type).converted(given->elementType());
    if (std::equal(back.data(), back.data() + back.byteSize(), given->data()))
      return convert(scales, type);
  }
  return scales;
}

Tensor unpackWords(Tensor words, const SymInt &depth, const Packed &form,
                   Type elementType) {
  GraphBuilder &graph = words.graph();
  Shape blocks{words.extent(0), ceilDiv(depth, form.block)};
  return graph.create<UnpackOp>(
      TensorType::get(elementType, {depth, words.extent(0)}),
      inStrips(words).value(),
      inStrips(broadcastTo(narrowIfExact(form.scales), blocks)).value(),
      inStrips(broadcastTo(form.zeros, blocks)).value(), form.bits, form.block,
      form.levels.empty() ? nullptr
                          : graph.ops.getDenseF32ArrayAttr(form.levels),
      form.roundsLhs);
}

} // namespace

Tensor unpackCodes(Tensor codes, const Packed &form, Type elementType) {
  SymInt depth = codes.extent(1);
  codes = padTo(codes, {codes.extent(0), roundUp(depth, form.block)});
  return unpackWords(joinIntoWords(codes, form.bits), depth, form, elementType);
}

Tensor unpackBytes(Tensor bytes, const SymInt &depth, const Packed &form,
                   Type elementType) {
  return unpackWords(wordsOf(bytes), depth, form, elementType);
}

Tensor splitBytes(Tensor bytes, int64_t bits) {
  if (bits == 8)
    return bytes;
  Tensors codes;
  for (int64_t first = 0; first < 8; first += bits)
    codes.push_back((bytes / double(1 << first)) & double((1 << bits) - 1));
  return reshape(stack(codes, -1), join(bytes.shape().drop_back(),
                                        bytes.extent(-1) * (8 / bits)));
}

Tensor offsetToUnsigned(Tensor x, int64_t bits) {
  if (isUnsigned(x.elementType()))
    return x;
  return convert(asInt32(x) + double(1 << (bits - 1)),
                 x.graph().ops.getIntegerType(8, false));
}

Tensor quantizeInBlocks(Tensor rows, int64_t bits, bool roundsLhs) {
  constexpr int64_t block = 32;
  GraphBuilder &graph = rows.graph();
  SymInt columns = rows.extent(0), depth = rows.extent(1),
         padded = roundUp(depth, block);
  Type byte = graph.ops.getIntegerType(8, false), type = rows.elementType();
  Tensor x =
      reshape(pad(rows, {0, 0}, {0, padded - depth}, scalarAttribute(type, 0)),
              {columns, floorDiv(padded, block), block});
  Tensor low = minimum(widen(reduce(Combiner::Min, x, 2)), 0),
         high = maximum(widen(reduce(Combiner::Max, x, 2)), 0);
  auto largestCode = double((1 << bits) - 1);
  // A bf16 has the range of an f32. The codes make up for its rounding.
  Tensor scales = convert(bits == 8 ? maximum(high, -low) / 127
                                    : (high - low) / largestCode,
                          graph.ops.getBF16Type());
  Tensor steps = where(equal(widen(scales), 0), 0, 1 / widen(scales));
  Tensor zeros = bits == 8 ? graph.fill(graph.ops.getF32Type(), {}, 128.0)
                           : minimum(round(-low * steps), largestCode);
  Tensor codes =
      convert(minimum(round(widen(x) * steps) + zeros, largestCode), byte);
  zeros = convert(zeros, byte);
  return unpackCodes(slice(reshape(codes, {columns, padded}), 1, 0, depth),
                     {.bits = bits,
                      .block = block,
                      .scales = squeeze(scales, 2),
                      .zeros = bits == 8 ? zeros : squeeze(zeros, 2),
                      .roundsLhs = roundsLhs},
                     type);
}

Tensor unpackSideBySide(GraphBuilder &graph, ArrayRef<Value> matrices) {
  auto first = matrices.front().getDefiningOp<UnpackOp>();
  SymInt columns;
  for (Value matrix : matrices) {
    auto op = matrix.getDefiningOp<UnpackOp>();
    if (!first || !op || mod(columns, width) != 0 ||
        op->getAttrDictionary() != first->getAttrDictionary() ||
        elementTypeOf(op.getScales()) != elementTypeOf(first.getScales()) ||
        elementTypeOf(op.getZeros()) != elementTypeOf(first.getZeros()))
      return {};
    columns += shapeOf(matrix)[1];
  }
  SmallVector<Value> operands;
  for (unsigned number : llvm::seq(first->getNumOperands())) {
    auto parts = llvm::map_to_vector(matrices, [&](Value matrix) {
      return graph(matrix.getDefiningOp()->getOperand(number));
    });
    auto fill = parts.front().value().getDefiningOp<FillOp>();
    bool isOneValue = llvm::all_of(parts, [&](Tensor part) {
      auto other = part.value().getDefiningOp<FillOp>();
      return fill && other && other.getValue() == fill.getValue();
    });
    operands.push_back((isOneValue
                            ? graph.fill(elementTypeOf(fill),
                                         join(ceilDiv(columns, width),
                                              shapeOf(fill).drop_front()),
                                         fill.getValue())
                            : concat(parts, 0))
                           .value());
  }
  return graph.create<UnpackOp>(
      first.getType().withShape({shapeOf(first)[0], columns}), operands[0],
      operands[1], operands[2], first.getBits(), first.getBlock(),
      first.getLevelsAttr(), first.getRoundsLhs());
}

} // namespace kerf
