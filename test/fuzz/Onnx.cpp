// Any bytes are either refused, or become a valid graph.

#include "frontend/ModelSource.h"
#include "test/fuzz/Fuzzer.h"

#include "mlir/IR/Verifier.h"
#include "llvm/Support/xxhash.h"

using namespace kerf;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  auto model = llvm::expectedToOptional(ModelSource::parse(
      llvm::MemoryBuffer::getMemBuffer(test::asText(data, size), "",
                                       /*RequiresNullTerminator=*/false),
      "/nonexistent/model.onnx"));
  if (!model)
    return 0;
  if (auto module = llvm::expectedToOptional(
          (*model)->import({}, test::fuzzingContext())))
    test::expect(succeeded(verify(**module)), "an imported graph is valid");
  // An importer entry goes on after a failure, wherever that comes.
  auto steps = int64_t(llvm::xxh3_64bits(test::asText(data, size)) %
                       (size % 2 ? 16 : 128));
  llvm::consumeError(
      (*model)
          ->import({.maxOperations = steps}, test::fuzzingContext())
          .takeError());
  return 0;
}
