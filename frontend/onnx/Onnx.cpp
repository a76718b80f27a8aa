// Opens ONNX files, and finds their tensors' elements.

#include "frontend/onnx/Onnx.h"

#include "frontend/formulas/Coded.h"
#include "frontend/onnx/Limits.h"
#include "ir/Constants.h"
#include "runtime/kerf.h"
#include "support/Files.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

namespace kerf::onnx {

/// The members of TensorProto.DataType that `kerf_dtype` lacks.
static constexpr std::pair<int64_t, StringLiteral> otherDataTypes[] = {
    {0, "undefined"},   {8, "string"},       {14, "complex64"},
    {15, "complex128"}, {27, "float6_e2m3"}, {28, "float6_e3m2"}};

std::string dataTypeName(int64_t dataType) {
  if (llvm::isInt<32>(dataType) && kerf_dtype_name(int32_t(dataType)))
    return kerf_dtype_name(int32_t(dataType));
  for (auto [number, name] : otherDataTypes)
    if (number == dataType)
      return name.str();
  return formatText("number {}", dataType);
}

Expected<Type> elementType(int64_t dataType, MLIRContext *context) {
  if (Type type = elementTypeOfCode(dataType, context))
    return type;
  return makeError("element type {} is not supported", dataTypeName(dataType));
}

Expected<Model> Model::parse(std::unique_ptr<llvm::MemoryBuffer> file,
                             StringRef path) {
  Model model;
  model.path = path;
  model.file = std::move(file);
  StringRef bytes = model.file->getBuffer();
  KERF_CHECK(within(path, decode(bytes, model)));
  if (model.graph.outputs.empty() || model.opset == 0)
    return makeError("{}: found no {}; the file is cut off, or is not an ONNX "
                     "model",
                     path, model.opset == 0 ? "opset" : "graph outputs");
  KERF_CHECK(within(path, limits::countNodes(model, model.graph).takeError()));
  return model;
}

const Function *Model::functionFor(const Node &node) const {
  auto found = functions.find({node.domain, node.opType, node.overload});
  return found == functions.end() ? nullptr : &found->second;
}

Expected<StringRef> Model::externalBytes(const Tensor &tensor, int64_t size) {
  namespace paths = llvm::sys::path;
  auto entry = [&](StringRef key, StringRef otherwise) {
    auto found = tensor.external.find(key);
    return found == tensor.external.end() ? otherwise : found->second;
  };
  // The test is on the name alone: in a download cache, the data is a symbolic
  // link that leads elsewhere.
  StringRef location = entry("location", "");
  if (location.empty())
    return makeError("its data is said to be external, but has no location");
  if (location.contains('\0') || paths::is_absolute(location) ||
      std::find(paths::begin(location), paths::end(location), "..") !=
          paths::end(location))
    return makeError("its data is at '{}', outside the model's folder",
                     location);

  SmallString<128> full(paths::parent_path(path));
  paths::append(full, location);
  std::unique_ptr<llvm::MemoryBuffer> &mapped = externalFiles[location];
  if (!mapped) {
    // Reading a pipe or a device might never end.
    if (llvm::sys::fs::exists(full) && !llvm::sys::fs::is_regular_file(full))
      return makeError("{} is not a regular file", full);
    KERF_TRY(mapped, mapFile(full));
  }
  uint64_t offset = 0, length = size;
  if (entry("offset", "0").getAsInteger(10, offset) ||
      entry("length", std::to_string(size)).getAsInteger(10, length))
    return makeError("its offset and length must be numbers");
  StringRef bytes = mapped->getBuffer().substr(offset, length);
  if (bytes.size() != length)
    return makeError("{} is cut off: it has {} bytes, but {} are wanted at "
                     "offset {}",
                     full, mapped->getBufferSize(), length, offset);
  return bytes;
}

/// The positions are either flat, or a row of coordinates for each value.
Expected<Literal> Model::loadSparse(const Tensor &tensor,
                                    MLIRContext *context) {
  KERF_TRY(Literal values, load(*tensor.values, context));
  KERF_TRY(Literal given, load(*tensor.positions, context));
  int64_t count = llvm::product_of(tensor.dims);
  if (count > maxComputedConstant)
    return makeError("is sparse, and has {} elements; the limit is {}", count,
                     maxComputedConstant);
  Axes extents =
      given.shape().size() == 1 ? Axes{count} : Axes(ArrayRef(tensor.dims));
  if (!given.elementType().isInteger() ||
      given.size() != values.size() * std::ssize(extents))
    return makeError("is sparse, but its indices {} do not fit its values {}",
                     toString(given.tensorType()),
                     toString(values.tensorType()));

  Literal dense(values.elementType(), tensor.dims);
  std::vector<int64_t> coordinates = given.values<int64_t>();
  int64_t width = byteWidthOf(values.elementType());
  for (int64_t i = 0, next = 0; i < values.size(); ++i) {
    int64_t position = 0;
    for (int64_t extent : extents) {
      int64_t coordinate = coordinates[next++];
      if (coordinate < 0 || coordinate >= extent)
        return makeError("is sparse, and has index {} for an extent of {}",
                         coordinate, extent);
      position = position * extent + coordinate;
    }
    std::memcpy(dense.data() + position * width, values.data() + i * width,
                width);
  }
  return dense;
}

/// The file has several codes in each byte.
Expected<Literal> Model::loadCodes(const Tensor &tensor, MLIRContext *context) {
  KERF_CHECK(checkExtents(join(tensor.dims)));
  int64_t bits = bitsOfCoded(int32_t(tensor.dataType)),
          count = llvm::product_of(tensor.dims);
  Tensor plain = tensor;
  plain.dataType = KERF_UINT8;
  if (bits == 8 || tensor.values)
    return load(plain, context);
  plain.dims = {llvm::divideCeilSigned(count * bits, 8)};
  KERF_TRY(Literal bytes, load(plain, context));
  Literal codes(bytes.elementType(), tensor.dims);
  for (int64_t i = 0; i < count; ++i)
    codes.data()[i] =
        char(bytes.data()[i * bits / 8] >> (i * bits % 8) & ((1 << bits) - 1));
  // Only those of a mapped file are many, and the graph then refers to them.
  if (!tensor.raw && !tensor.isExternal)
    return codes;
  const Literal &kept =
      spreadCodes.try_emplace({tensor.dataType, count, bytes.data()}, codes)
          .first->second;
  return Literal::borrow(kept.elementType(), tensor.dims, kept.data());
}

Expected<Literal> Model::load(const Tensor &tensor, MLIRContext *context) {
  if (isCodedType(tensor.dataType))
    return loadCodes(tensor, context);
  KERF_TRY(Type type, elementType(tensor.dataType, context));
  KERF_CHECK(checkExtents(join(tensor.dims)));
  if (tensor.values)
    return loadSparse(tensor, context);
  int64_t count = llvm::product_of(tensor.dims),
          size = count * byteWidthOf(type);
  std::optional<StringRef> bytes = tensor.raw;
  if (tensor.isExternal) {
    KERF_TRY(bytes, externalBytes(tensor, size));
  }
  if (bytes && std::ssize(*bytes) == size)
    return Literal::borrow(type, tensor.dims, bytes->data());
  if (bytes)
    return makeError("has {} bytes, but its shape needs {}", bytes->size(),
                     size);
  // Narrow floats are listed as their bits.
  bool listsReals = type.isFloat() && !isNarrowFloat(type);
  size_t found = listsReals ? tensor.reals.size() : tensor.integers.size();
  if (int64_t(found) != count)
    return makeError("has {} elements, but its shape needs {}", found, count);
  if (listsReals)
    return Literal::from(type, tensor.dims, tensor.reals);
  Literal bits =
      Literal::from(type.isFloat() ? IntegerType::get(context, 16) : type,
                    tensor.dims, tensor.integers);
  return Literal::borrow(type, tensor.dims, bits.data()).copy();
}

Expected<Literal> readTensorFile(StringRef path, MLIRContext *context) {
  KERF_TRY(auto file, mapFile(path));
  Tensor tensor;
  KERF_CHECK(within(path, decode(file->getBuffer(), tensor)));
  Model folder;
  folder.path = path;
  Expected<Literal> literal = folder.load(tensor, context);
  if (!literal)
    return within(path, literal.takeError());
  return literal->copy();
}

} // namespace kerf::onnx
