// Weights of 2, 4 or 8 bits, in blocks.

#include "frontend/formulas/Quantization.h"
#include "frontend/onnx/microsoft/Microsoft.h"
#include "ir/build/Packed.h"

#include <numeric>

namespace kerf::microsoft {
namespace {

// What the codes of bitsandbytes' two formats stand for.
constexpr float floatLevels[] = {
    0,     0.0052083333F,  2.0F / 3,  1,  1.0F / 3,  0.5,  1.0F / 6,  0.25,
    -0.0F, -0.0052083333F, -2.0F / 3, -1, -1.0F / 3, -0.5, -1.0F / 6, -0.25};
constexpr float normalLevels[] = {
    -1,           -0.6961928F,  -0.52507305F,  -0.39491749F,
    -0.28444138F, -0.18477343F, -0.091050036F, 0,
    0.0795803F,   0.1609302F,   0.2461123F,    0.33791524F,
    0.44070983F,  0.562617F,    0.72295684F,   1};

int64_t readSizeAttribute(Node &n, StringRef name,
                          std::optional<int64_t> otherwise = {}) {
  int64_t size = n.integer(name, otherwise);
  if (size < 1 || size > INT32_MAX)
    n.graph.fail("{} is {}, but must be a positive size", name, size);
  return n.graph.failed() ? 1 : size;
}

int64_t readBits(Node &n) {
  int64_t bits = n.integer("bits", 4);
  if (!llvm::is_contained({2, 4, 8}, bits))
    n.graph.fail("bits is {}, but must be 2, 4 or 8", bits);
  return n.graph.failed() ? 8 : bits;
}

/// `x` as that matrix, whose `name` is for the message.
Tensor asMatrix(Tensor x, const SymInt &rows, const SymInt &columns,
                StringRef name) {
  if (numElements(x.shape()) != rows * columns)
    return x.graph().fail("{} is {}, but must have {} by {} elements", name,
                          toString(x.type()), rows, columns);
  return reshape(x, {rows, columns});
}

Tensor readUnsignedBytes(Node &n, size_t input, StringRef name) {
  if (!n[input].elementType().isUnsignedInteger(8))
    return n.graph.fail("{} is {}, but must be uint8", name,
                        dtypeName(n[input].elementType()));
  return n[input];
}

/// The matrix [depth, columns], from input `first` and the scales and zero
/// points from input `parameters` on. Zero points that are bytes are packed
/// too.
Tensor readMatrix(Node &n, size_t first, size_t parameters, const SymInt &depth,
                  const SymInt &columns, Packed form) {
  SymInt blocks = ceilDiv(depth, form.block);
  Tensor bytes =
      asMatrix(readUnsignedBytes(n, first, "the weight"), columns,
               ceilDiv(blocks * form.block * form.bits, 8), "the weight");
  form.scales = asMatrix(n[parameters], columns, blocks, "scales");
  Tensor zeros = n.optional(parameters + 1);
  if (!zeros)
    form.zeros =
        n.graph.fill(bytes.elementType(), {}, double(1 << (form.bits - 1)));
  else if (zeros.elementType().isFloat())
    form.zeros = asMatrix(zeros, columns, blocks, "zero_points");
  else
    form.zeros = slice(
        splitBytes(asMatrix(readUnsignedBytes(n, parameters + 1, "zero_points"),
                            columns, ceilDiv(blocks * form.bits, 8),
                            "zero_points"),
                   form.bits),
        1, 0, blocks);
  return n.graph.failed()
             ? bytes
             : unpackBytes(bytes, depth, form, form.scales.elementType());
}

Tensor importMatMulNBits(Node &n) {
  constexpr int64_t levelOfBytes = 4;
  refuseFlag(n, "weight_prepacked");
  refuseInput(n, 4, "g_idx");
  Tensor weight =
      readMatrix(n, 1, 2, readSizeAttribute(n, "K"), readSizeAttribute(n, "N"),
                 {.bits = readBits(n),
                  .block = readSizeAttribute(n, "block_size"),
                  .roundsLhs = n.integer("accuracy_level", 0) == levelOfBytes});
  return plusOptional(n, matmul(n[0], weight), 5);
}

/// Its blocks run on from one column to the next, and a byte has its first code
/// in its upper bits.
Tensor importMatMulBnb4(Node &n) {
  n.ignore({"training_mode"});
  int64_t depth = readSizeAttribute(n, "K"),
          columns = readSizeAttribute(n, "N"),
          given = readSizeAttribute(n, "block_size"),
          block = std::gcd(depth, given), kind = n.integer("quant_type");
  if (kind != 0 && kind != 1)
    n.graph.fail("quant_type is {}, but must be 0 or 1", kind);
  SymInt count = depth * columns;
  Tensor bytes = flatten(
             asMatrix(readUnsignedBytes(n, 1, "B"), 1, ceilDiv(count, 2), "B")),
         largest = flatten(asMatrix(n[2], 1, ceilDiv(count, given), "absmax"));
  if (n.graph.failed())
    return n[0];
  bytes = bytes * 16 | bytes / 16;
  Tensor scales = view(largest, {columns, depth / block}, [&](const Index &i) {
    return Index{floorDiv(i[0] * depth + i[1] * block, given)};
  });
  Packed form{.bits = 4,
              .block = block,
              .scales = scales,
              .zeros = n.graph.fill(bytes.elementType(), {}, 0.0),
              .levels = kind == 0 ? floatLevels : normalLevels};
  Tensor weight =
      depth % 2 == 0
          ? unpackBytes(reshape(bytes, {columns, depth / 2}), depth, form,
                        scales.elementType())
          : unpackCodes(reshape(slice(splitBytes(bytes, 4), 0, 0, count),
                                {columns, depth}),
                        form, scales.elementType());
  return matmul(n[0],
                n.integer("transB", 1) ? weight : transpose(weight, {1, 0}));
}

Tensor importGatherBlockQuantized(Node &n) {
  Tensor data = n[0], table;
  int64_t axis = data.axis(n.integer("quantize_axis", 1)), bits = readBits(n);
  if (n.codingOf(0)) {
    int64_t block = n.integer("block_size", 128);
    table = importDequantized(
        n, 2, axis, block == 0 ? data.extent(axis).constantTerm() : block,
        n[2].elementType());
  } else if (axis == data.rank() - 1 && isStatic(data.shape())) {
    ArrayRef<SymInt> rows = data.shape().drop_back();
    SymInt depth = data.extent(-1) * (8 / bits);
    int64_t block = readSizeAttribute(n, "block_size", 128);
    SymInt padding = (roundUp(depth, block) - depth).constantTerm() * bits / 8;
    n.replaceInput(0, pad(data, Shape(data.rank()),
                          join(Shape(rows.size()), padding),
                          scalarAttribute(data.elementType(), 0)));
    table = readMatrix(n, 0, 2, depth, numElements(rows),
                       {.bits = bits, .block = block});
    table = reshape(moveAxis(table, 0, -1), join(rows, depth));
  } else {
    return n.graph.fail(
        "bytes must be of fixed size, and quantised along their last axis");
  }
  // An index that is out of range gives zeros.
  int64_t along = table.axis(n.integer("gather_axis", 0));
  Tensor indices = convert(n[1], n.graph.ops.getI64Type()),
         extent = n.graph.sizes(table.extent(along), {});
  Tensor isThere = (indices >= -extent) & (indices < extent);
  Tensor rows = take(table, where(isThere, indices, 0), along);
  if (n.graph.failed())
    return rows;
  return where(reshape(isThere, join(isThere.shape(),
                                     Shape(table.rank() - 1 - along, 1))),
               rows, 0);
}

} // namespace

void addPackedOperators(OperatorTable &table) {
  table["MatMulNBits"] = importMatMulNBits;
  table["MatMulBnb4"] = importMatMulBnb4;
  table["GatherBlockQuantized"] = importGatherBlockQuantized;
}

} // namespace kerf::microsoft
