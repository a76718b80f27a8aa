#include "driver/TensorFiles.h"

#include "frontend/onnx/Onnx.h"
#include "ir/evaluate/Evaluator.h"
#include "support/Files.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/Regex.h"

namespace kerf {
namespace {

constexpr StringLiteral magic = "\x93NUMPY";

/// The header is a Python dictionary. Returns the first group of `pattern`, as
/// it matches the value of `key`.
std::optional<StringRef> headerField(StringRef header, StringRef key,
                                     StringRef pattern) {
  SmallVector<StringRef> groups;
  if (!llvm::Regex(formatText("['\"]{}['\"] *: *{}", key, pattern))
           .match(header, &groups))
    return std::nullopt;
  return groups[1];
}

/// `descriptor` is a byte order, a kind and a size, such as "<f4".
Expected<Type> parseDescriptor(StringRef descriptor, MLIRContext *context) {
  StringRef rest = descriptor.ltrim("<>|=");
  StringRef family = llvm::StringSwitch<StringRef>(rest.take_front())
                         .Case("f", "float")
                         .Case("i", "int")
                         .Case("u", "uint")
                         .Default("");
  unsigned bytes = 0;
  // NumPy saves the bfloat16 of ml_dtypes as two bytes of no type.
  std::string name = rest == "b1"   ? "bool"
                     : rest == "V2" ? "bfloat16"
                                    : descriptor.str();
  if (!family.empty() && !rest.drop_front().getAsInteger(10, bytes))
    name = formatText("{}{}", family, uint64_t(bytes) * 8);
  if (Type type = elementTypeNamed(name, context))
    return type;
  return makeError("element type {} is not supported", name);
}

Literal fromColumnMajor(const Literal &stored) {
  Literal result(stored.elementType(), stored.shape());
  int64_t width = byteWidthOf(stored.elementType());
  char *write = result.data();
  forEachIndex(stored.shape(), [&](ArrayRef<int64_t> index) {
    int64_t position = 0;
    for (size_t axis = index.size(); axis-- > 0;)
      position = position * stored.shape()[axis] + index[axis];
    write = std::copy_n(stored.data() + position * width, width, write);
  });
  return result;
}

} // namespace

Expected<Literal> parseNpy(StringRef bytes, MLIRContext *context) {
  if (!bytes.consume_front(magic) || bytes.size() < 6)
    return makeError("the file is {}; wanted NumPy's .npy format",
                     bytes.empty() ? "empty or cut off" : "of another format");
  bool isVersion1 = bytes[0] == 1;
  size_t length = isVersion1
                      ? llvm::support::endian::read16le(bytes.data() + 2)
                      : llvm::support::endian::read32le(bytes.data() + 2);
  bytes = bytes.drop_front(isVersion1 ? 4 : 6);
  StringRef header = bytes.take_front(length), data = bytes.substr(length);
  std::optional<StringRef> descriptor =
      headerField(header, "descr", "['\"]([^'\"]*)");
  std::optional<StringRef> order =
      headerField(header, "fortran_order", "(True|False)");
  std::optional<StringRef> extents =
      headerField(header, "shape", "\\(([0-9, L]*)\\)");
  if (header.size() < length || !descriptor || !order || !extents)
    return makeError(
        "the .npy header is cut off, or is not that of a plain array");

  KERF_TRY(Type type, parseDescriptor(*descriptor, context));
  SmallVector<int64_t> shape;
  for (StringRef extent : llvm::split(*extents, ','))
    if (!extent.trim().empty() &&
        extent.trim(" L").getAsInteger(10, shape.emplace_back()))
      return makeError("shape ({}) is not possible", *extents);
  KERF_CHECK(checkExtents(join(shape)));
  Literal stored = Literal::borrow(type, shape, data.data());
  if (std::ssize(data) < stored.byteSize())
    return makeError("the file is cut off: {} needs {} bytes, but there are {}",
                     toString(stored.tensorType()), stored.byteSize(),
                     data.size());

  Literal tensor = *order == "True" ? fromColumnMajor(stored) : stored.copy();
  if (descriptor->starts_with(">"))
    for (int64_t i = 0, width = byteWidthOf(type); i < tensor.byteSize();
         i += width)
      std::reverse(tensor.data() + i, tensor.data() + i + width);
  return tensor;
}

void printNpy(const Literal &tensor, llvm::raw_ostream &out) {
  Type type = tensor.elementType();
  if (type.isBF16()) // NumPy has no such type, and float32 holds its values.
    return printNpy(tensor.converted(scalarTypeOf(type)), out);
  std::string header =
      formatText("{{'descr': '<{}{}', 'fortran_order': False, 'shape': (",
                 dtypeName(type).front(), byteWidthOf(type));
  for (int64_t extent : tensor.shape())
    header += formatText("{}, ", extent);
  header += ")}";
  // The elements start on a multiple of 64, after a line break.
  size_t before = magic.size() + 4;
  header.resize(llvm::alignTo(before + header.size() + 1, 64) - before - 1,
                ' ');
  header += '\n';
  out << magic << '\1' << '\0' << char(header.size())
      << char(header.size() >> 8) << header;
  out.write(tensor.data(), tensor.byteSize());
}

Expected<Literal> readTensor(StringRef path, MLIRContext *context) {
  if (path.ends_with_insensitive(".pb"))
    return onnx::readTensorFile(path, context);
  KERF_TRY(auto file, mapFile(path));
  Expected<Literal> tensor = parseNpy(file->getBuffer(), context);
  if (!tensor)
    return within(path, tensor.takeError());
  return tensor;
}

} // namespace kerf
