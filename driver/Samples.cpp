#include "driver/Samples.h"

#include "driver/TensorFiles.h"
#include "frontend/Archive.h"
#include "ir/Model.h"
#include "ir/evaluate/Evaluator.h"
#include "support/Files.h"
#include "support/Suggestions.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/xxhash.h"

namespace kerf {
namespace {

/// Two to choose by and two to confirm with are the fewest that have a spread.
constexpr size_t minForBudget = 4;
/// More would tell little more, and take the tuner's time.
constexpr size_t maxUsed = 128;

Expected<std::vector<std::string>> filesIn(StringRef folder) {
  std::vector<std::string> paths;
  std::error_code code;
  for (llvm::sys::fs::directory_iterator entry(folder, code), end;
       !code && entry != end; entry.increment(code))
    if (StringRef(entry->path()).ends_with(".npz"))
      paths.push_back(entry->path());
  if (code)
    return makeError("{}: cannot read the folder of samples: {}", folder,
                     code.message());
  llvm::sort(paths);
  return paths;
}

Error checkFinite(const Literal &input) {
  if (!input.elementType().isFloat())
    return Error::success();
  for (auto [position, value] : llvm::enumerate(input.values<double>()))
    if (!std::isfinite(value))
      return makeError("is not finite: element {} is {}", position, value);
  return Error::success();
}

Expected<std::vector<Literal>> parseInputs(StringRef bytes,
                                           func::FuncOp model) {
  if (!bytes.starts_with("PK"))
    return makeError("this is not an .npz file, as numpy.savez writes");
  KERF_TRY(Archive archive, unzip(bytes, TopFolder::Keep));
  std::vector<std::string> names;
  for (const Port &port : inputsOf(model))
    names.push_back(port.name);
  for (StringRef file : archive.files.keys()) {
    file.consume_back(".npy");
    KERF_CHECK(checkName("input", file, names));
  }
  std::vector<Literal> inputs;
  Evaluator sizes; // Binding an input checks its type, and its dimensions.
  for (auto [argument, name] : llvm::zip(model.getArguments(), names)) {
    auto file = archive.files.find(name + ".npy");
    if (file == archive.files.end())
      return makeError("input '{}' is missing; the model has: {}", name,
                       joinText(names));
    auto read = [&]() -> Error {
      KERF_TRY(inputs.emplace_back(),
               parseNpy(file->second, model.getContext()));
      KERF_CHECK(sizes.bind(argument, inputs.back()));
      return checkFinite(inputs.back());
    };
    KERF_CHECK(within(formatText("input '{}'", name), read()));
  }
  return inputs;
}

uint64_t hashOf(ArrayRef<Literal> inputs) {
  std::string text;
  for (const Literal &input : inputs)
    text += formatText(
        "{} {}\n", toString(input.tensorType()),
        llvm::xxh3_64bits(StringRef(input.data(), input.byteSize())));
  return llvm::xxh3_64bits(text);
}

} // namespace

Expected<std::shared_ptr<Samples>>
Samples::read(StringRef folder, func::FuncOp model, bool hasBudget) {
  KERF_TRY(std::vector<std::string> paths, filesIn(folder));
  if (paths.empty())
    return makeError("{}: there are no samples; wanted an .npz file for each "
                     "run, with an array for each input",
                     folder);
  // In the order of their hashes, which shuffles them and shows up any copies.
  std::map<uint64_t, Sample> distinct;
  for (const std::string &path : paths) {
    KERF_TRY(auto file, mapFile(path));
    Sample sample{path};
    KERF_CHECK(within(
        path, parseInputs(file->getBuffer(), model).moveInto(sample.inputs)));
    distinct.try_emplace(hashOf(sample.inputs), sample);
    if (distinct.size() > maxUsed)
      distinct.erase(std::prev(distinct.end()));
  }
  if (hasBudget && distinct.size() < minForBudget)
    return makeError("{}: too few samples: an error budget needs at least {} "
                     "that differ, as half are held out, but found {}",
                     folder, minForBudget, distinct.size());
  auto samples = std::make_shared<Samples>();
  samples->hash = llvm::xxh3_64bits(joinText(llvm::make_first_range(distinct)));
  for (auto [number, sample] :
       llvm::enumerate(llvm::make_second_range(distinct)))
    (hasBudget && number % 2 ? samples->heldOut : samples->choosing)
        .push_back(sample);
  return samples;
}

} // namespace kerf
