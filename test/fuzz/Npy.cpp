// Any bytes are either refused, or become a tensor that survives being written.

#include "driver/TensorFiles.h"
#include "test/fuzz/Fuzzer.h"

using namespace kerf;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  MLIRContext *context = test::fuzzingContext();
  std::optional<Literal> tensor =
      llvm::expectedToOptional(parseNpy(test::asText(data, size), context));
  if (!tensor)
    return 0;
  std::string written;
  llvm::raw_string_ostream stream(written);
  printNpy(*tensor, stream);
  std::optional<Literal> again =
      llvm::expectedToOptional(parseNpy(written, context));
  if (tensor->elementType().isBF16()) // It is written as float32.
    tensor = tensor->converted(Float32Type::get(context));
  test::expect(again && relativeError(*again, *tensor) == 0,
               "a tensor is read as it was written");
  return 0;
}
