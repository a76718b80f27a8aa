#include "driver/Commands.h"
#include "driver/TensorFiles.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

namespace kerf {
namespace {

/// An output's name may hold anything, but its file must stay in the folder.
std::string fileNameFor(StringRef output, std::set<std::string> &taken) {
  constexpr size_t maxLength = 200;
  std::string stem = output.take_front(maxLength).str(), name;
  std::ranges::replace_if(
      stem,
      [](char c) {
        return c == '/' || (llvm::isASCII(c) && !llvm::isPrint(c));
      },
      '_');
  for (int copy = 1; name.empty() || !taken.insert(name).second; ++copy)
    name = copy == 1 ? stem + ".npy" : formatText("{}.{}.npy", stem, copy);
  return name;
}

Error writeOutputs(const Workload &work, StringRef folder) {
  if (std::error_code code = llvm::sys::fs::create_directories(folder))
    return makeError("{}: cannot create the folder: {}", folder,
                     code.message());
  std::set<std::string> taken;
  std::vector<PendingFile> files;
  for (auto [info, tensor] :
       llvm::zip(work.library->outputs(), work.call.outputs)) {
    KERF_TRY(PendingFile file,
             PendingFile::create(
                 formatText("{}/{}", folder, fileNameFor(info.name, taken))));
    KERF_CHECK(file.write([&](llvm::raw_ostream &out) -> Error {
      printNpy(tensor, out);
      return Error::success();
    }));
    files.push_back(std::move(file));
  }
  for (PendingFile &file : files)
    KERF_CHECK(file.commit());
  return Error::success();
}

/// The positions and values of the largest elements, for each row of the last
/// axis.
void printLargest(const Literal &tensor, int64_t count) {
  std::vector<double> values = tensor.values<double>();
  int64_t length = tensor.shape().empty() ? 1 : tensor.shape().back();
  for (int64_t first = 0; first < tensor.size(); first += length) {
    Axes order = axisRange(0, length);
    auto key = [&](int64_t i) {
      return std::isnan(values[first + i]) ? INFINITY : values[first + i];
    };
    llvm::stable_sort(order,
                      [&](int64_t a, int64_t b) { return key(a) > key(b); });
    llvm::outs() << formatText("  row {}:", first / length);
    for (int64_t position : ArrayRef(order).take_front(count))
      llvm::outs() << formatText("  {0} ({1:f3})", position,
                                 values[first + position]);
    llvm::outs() << '\n';
  }
}

} // namespace

Error runCommand(const Invocation &invocation) {
  KERF_TRY(Workload work,
           Workload::open(invocation, Workload::MissingInputs::Refuse));
  KERF_CHECK(within(invocation.file, work.call.run()));
  if (!invocation.output.empty())
    KERF_CHECK(writeOutputs(work, invocation.output));
  for (auto [info, tensor] :
       llvm::zip(work.library->outputs(), work.call.outputs)) {
    llvm::outs() << info.name << ": " << toString(tensor.tensorType()) << '\n';
    if (invocation.top > 0)
      printLargest(tensor, invocation.top);
  }
  return Error::success();
}

} // namespace kerf
