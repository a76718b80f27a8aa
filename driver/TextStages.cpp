// What `kerf compile --emit` writes in place of a library.

#include "codegen/host/Program.h"
#include "codegen/library/Embedded.h"
#include "codegen/library/Lowering.h"
#include "driver/Compilation.h"

#include "llvm/ADT/StringExtras.h"

namespace kerf {

SmallVector<StringRef> textStages() {
  llvm::SmallSetVector<StringRef, 32> names;
  for (const Stage &stage : pipeline())
    names.insert(stage.name);
  names.insert_range(ArrayRef<StringRef>{"llvm", "asm", "cuda", "ptx"});
  return SmallVector<StringRef>(names.getArrayRef());
}

/// The CUDA C++ is one file that nvcc compiles. The PTX is a module a kernel.
static Expected<std::string> deviceText(func::FuncOp model,
                                        const Target &target, bool isPtx) {
  KERF_TRY(std::vector<cuda::Kernel> kernels,
           cuda::generateKernels(model, target));
  if (isPtx)
    KERF_CHECK(cuda::compileKernels(kernels, *target.gpu));
  std::string text = isPtx ? "" : cudaPrelude(*target.gpu);
  for (const cuda::Kernel &kernel : kernels)
    text += "\n" + (isPtx ? kernel.ptx : kernel.source);
  return text;
}

Expected<std::string> Compilation::text(StringRef wanted) {
  if (!llvm::is_contained(textStages(), wanted))
    return makeError("stage '{}' is not one of {}", wanted,
                     llvm::join(textStages(), ", "));
  std::string text;
  llvm::raw_string_ostream stream(text);
  if (stagesThrough(wanted) > 0) {
    if (stagesThrough(wanted) < finishedStages) {
      draft.modules.clear();
      draft.modules.emplace_back(translated->clone());
      finishedStages = 0;
    }
    KERF_CHECK(advanceThrough(wanted));
    // Weights would be megabytes of hexadecimal.
    constexpr int64_t maxPrintedElements = 1 << 16;
    draft.modules.front()->print(
        stream,
        OpPrintingFlags().elideLargeResourceString(0).elideLargeElementsAttrs(
            maxPrintedElements));
    return text;
  }
  const Target &machine = draft.targets.back();
  bool isForDevice = wanted == "cuda" || wanted == "ptx";
  if (isForDevice && !machine.gpu)
    return makeError(
        "stage '{}' is not one of the cpu target's; wanted --target cuda",
        wanted);
  KERF_TRY(auto all, programs());
  if (isForDevice)
    return deviceText(all.front().model(), all.front().target, wanted == "ptx");
  llvm::LLVMContext context;
  KERF_TRY(auto code, generateLibrary(all, weightsOf(all), context));
  if (wanted == "asm")
    return emitMachineCode(*code, machine, llvm::CodeGenFileType::AssemblyFile);
  stream << *code;
  return text;
}

} // namespace kerf
