// What `kerf compile --emit` writes in place of a library.

#include "codegen/host/Program.h"
#include "codegen/library/Embedded.h"
#include "codegen/library/Lowering.h"
#include "driver/Pipeline.h"

#include "llvm/ADT/StringExtras.h"

namespace kerf {

ArrayRef<StringLiteral> textStages() {
  static constexpr StringLiteral names[] = {
      "imported", "graph", "kernels", "llvm", "asm", "cuda", "ptx"};
  return names;
}

/// The CUDA C++ is one file that nvcc compiles. The PTX is a module a kernel.
static Expected<std::string> deviceText(func::FuncOp model,
                                        const Target &target, bool isPtx) {
  KERF_TRY(std::vector<cuda::Kernel> kernels,
           cuda::generateKernels(model, target));
  if (isPtx)
    KERF_CHECK(cuda::compileKernels(
        kernels, {.architectures = {target.gpu->architectures.front()}}));
  std::string text = isPtx ? "" : cudaPrelude();
  for (const cuda::Kernel &kernel : kernels)
    text += "\n" + (isPtx ? kernel.ptx : kernel.source);
  return text;
}

Expected<std::string> Compilation::text(StringRef wanted) {
  if (!llvm::is_contained(textStages(), wanted))
    return makeError("stage '{}' is not one of {}", wanted,
                     llvm::join(textStages(), ", "));
  if (wanted == "cuda" || wanted == "ptx") {
    if (!machine.gpu)
      return makeError(
          "stage '{}' is not one of the cpu target's; wanted --target cuda",
          wanted);
    KERF_TRY(func::FuncOp model, planned());
    return deviceText(model, machine, wanted == "ptx");
  }
  KERF_CHECK(advanceTo(wanted == "imported" ? Stage::Imported
                       : wanted == "graph"  ? Stage::Optimized
                                            : Stage::Planned));
  std::string text;
  llvm::raw_string_ostream stream(text);
  if (wanted != "llvm" && wanted != "asm") {
    // Weights would be megabytes of hexadecimal.
    (wanted == "imported" ? *imported : *module)
        .print(stream, OpPrintingFlags().elideLargeResourceString(0));
    return text;
  }
  llvm::LLVMContext context;
  KERF_TRY(auto code, generateProgram(modelIn(*module), machine, context));
  if (wanted == "asm")
    return emitMachineCode(*code, machine, llvm::CodeGenFileType::AssemblyFile);
  stream << *code;
  return text;
}

} // namespace kerf
