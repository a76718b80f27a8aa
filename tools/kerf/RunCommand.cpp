#include "tools/kerf/Commands.h"

namespace kerf {
namespace {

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
      llvm::outs() << formatText("  {0} ({1:.3f})", position,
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
    KERF_CHECK(work.writeOutputs(invocation.output));
  for (auto [info, tensor] :
       llvm::zip(work.library->outputs(), work.call.outputs)) {
    llvm::outs() << info.name << ": " << toString(tensor.tensorType()) << '\n';
    if (invocation.top > 0)
      printLargest(tensor, invocation.top);
  }
  return Error::success();
}

} // namespace kerf
