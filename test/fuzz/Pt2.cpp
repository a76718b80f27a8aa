// Any bytes are either refused, or become a valid graph.
//
// An archive's checksums would stop nearly all changes at its door. So an input
// that is no zip archive is a JSON object of the files that one would hold.

#include "frontend/torch/Json.h"
#include "frontend/torch/Source.h"
#include "test/fuzz/Fuzzer.h"

#include "mlir/IR/Verifier.h"
#include "llvm/Support/xxhash.h"

#include <random>

using namespace kerf;
namespace json = llvm::json;

extern "C" size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t maxSize);

namespace {

/// Each value within `value`, with the key that it or its list has.
void collect(json::Value &value, StringRef key,
             std::vector<std::pair<StringRef, json::Value *>> &all) {
  all.emplace_back(key, &value);
  if (json::Object *object = value.getAsObject())
    for (auto &[name, field] : *object)
      collect(field, name, all);
  if (json::Array *list = value.getAsArray())
    for (json::Value &item : *list)
      collect(item, key, all);
}

void change(json::Value &root, std::mt19937 &random) {
  static const std::vector<std::string> operators = torch::supportedOperators();
  static const int64_t numbers[] = {
      0, 0, 1,  1,   -1,      2,         -2,        3,
      4, 7, 12, 100, 1 << 20, INT32_MAX, INT64_MAX, INT64_MIN};
  auto anyOf = [&](const auto &range) {
    return range[random() % std::size(range)];
  };
  std::vector<std::pair<StringRef, json::Value *>> all;
  collect(root, "", all);
  auto [key, chosen] = anyOf(all);
  if (key == "target") {
    *chosen = anyOf(operators) + ".default";
  } else if (chosen->getAsInteger()) {
    *chosen = anyOf(numbers);
  } else if (std::optional<StringRef> text = chosen->getAsString();
             text && random() % 3 == 0) {
    std::vector<uint8_t> bytes(text->begin(), text->end());
    bytes.resize(2 * bytes.size() + 8);
    bytes.resize(LLVMFuzzerMutate(bytes.data(), text->size(), bytes.size()));
    std::erase_if(bytes, [](uint8_t byte) { return byte > 127; });
    *chosen = std::string(bytes.begin(), bytes.end());
  } else if (json::Array *list = chosen->getAsArray();
             list && !list->empty() && random() % 4 != 0) {
    auto item = list->begin() + random() % list->size();
    random() % 2 ? void(list->erase(item))
                 : list->push_back(json::Value(*item));
  } else {
    std::erase_if(all, [&](const auto &other) { return other.first != key; });
    *chosen = json::Value(*anyOf(all).second);
  }
}

} // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size,
                                          size_t maxSize, unsigned seed) {
  std::optional<json::Value> root =
      llvm::expectedToOptional(torch::parseJson(test::asText(data, size)));
  std::mt19937 random(seed);
  if (!root)
    return LLVMFuzzerMutate(data, size, maxSize);
  do
    change(*root, random);
  while (random() % 2);
  std::string text = formatText("{}", *root);
  return text.size() > maxSize ? size : llvm::copy(text, data) - data;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  StringRef bytes = test::asText(data, size);
  std::optional<json::Value> listed =
      llvm::expectedToOptional(torch::parseJson(bytes));
  Archive archive = llvm::expectedToOptional(unzip(bytes, TopFolder::Drop))
                        .value_or(Archive());
  if (listed && listed->getAsObject())
    for (const auto &[name, contents] : *listed->getAsObject())
      archive.files[name] =
          archive.inflated.emplace_back(formatText("{}", contents));
  std::optional<torch::Program> program =
      llvm::expectedToOptional(torch::readProgram(archive.files));
  if (!program)
    return 0;
  if (auto module = llvm::expectedToOptional(
          torch::importProgram(*program, {}, test::fuzzingContext())))
    test::expect(succeeded(verify(**module)), "an imported graph is valid");
  // An entry goes on after a failure, wherever that comes.
  auto steps = int64_t(llvm::xxh3_64bits(bytes) % (size % 2 ? 16 : 128));
  llvm::consumeError(torch::importProgram(*program, {.maxOperations = steps},
                                          test::fuzzingContext())
                         .takeError());
  return 0;
}
