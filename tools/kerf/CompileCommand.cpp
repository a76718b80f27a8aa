#include "codegen/library/Description.h"
#include "driver/Precision.h"
#include "tools/kerf/Commands.h"

namespace kerf {

Error compileCommand(const Invocation &invocation) {
  if (invocation.output == "-" && invocation.emit.empty())
    return makeError("a library cannot go to standard output; give -o a "
                     "file, or --emit a stage");
  Foreground foreground;
  KERF_TRY(auto compilation,
           Compilation::open(invocation.file,
                             foreground.watching(invocation.compile)));
  if (!invocation.emit.empty()) {
    KERF_CHECK(compilation->checkOutput(invocation.output));
    KERF_TRY(std::string text, compilation->text(invocation.emit));
    foreground.bar.clear();
    if (invocation.output != "-")
      return writeFile(invocation.output, text);
    llvm::outs() << text;
    return Error::success();
  }
  KERF_CHECK(compilation->writeLibraryAndHeader(invocation.output));
  foreground.bar.clear();
  KERF_TRY(func::FuncOp model, compilation->planned());
  auto kernels = kernelsOf(model);
  size_t tuned = llvm::count_if(kernels, isTuned);
  size_t kept = llvm::count_if(
      kernels, [](KernelOp op) { return op->hasAttr(keptDefaultAttribute); });
  llvm::errs() << formatText(
      "wrote {}: {} kernels, {} tuned and {} with default schedules{}\n",
      invocation.output, kernels.size(), tuned, kernels.size() - tuned,
      kept > 0 ? formatText(", of which tuning kept {}", kept) : "");
  if (isUntunedBudget(model))
    llvm::errs() << "kerf: warning: " << untunedBudgetWarning << '\n';
  return Error::success();
}

} // namespace kerf
