#include "codegen/host/Program.h"

#include "codegen/host/Host.h"
#include "codegen/library/Lowering.h"

#include "llvm/Linker/Linker.h"

namespace kerf {

WeightBlock weightsOf(ArrayRef<Program> programs) {
  return WeightBlock(
      llvm::map_to_vector(programs, std::mem_fn(&Program::model)));
}

/// Also gives the `code` of its kernels.
static Expected<std::unique_ptr<llvm::Module>>
generateProgram(const Program &program, size_t number,
                const WeightBlock &weights, llvm::LLVMContext &context,
                const Progress &progress, std::vector<KernelCode> &code) {
  func::FuncOp model = program.model();
  const Target &target = program.target;
  loadCodegenDialects(model.getContext());
  OwningOpRef<ModuleOp> host =
      ModuleOp::create(UnknownLoc::get(model.getContext()));
  ModuleContext functions{*host, allDimensionsOf(model), &target};
  KERF_TRY(KernelCode generated,
           generateKernels(program.versions, target, functions));
  KernelCode &kernels = code.emplace_back(std::move(generated));
  KERF_CHECK(target.gpu
                 ? cuda::compileKernels(kernels.onDevice, *target.gpu, progress)
                 : progress(0.3));
  emitMeasure(functions, model, kernels);
  emitExecute(functions, model, kernels, weights);
  KERF_TRY(std::unique_ptr<llvm::Module> module,
           translateToLLVM(*host, target, context));
  // Sharing addresses among thousands of calls would keep as many values alive,
  // which takes the register allocator quadratic time.
  constexpr size_t manyKernels = 500;
  if (kernels.distinct.numbers.size() > manyKernels)
    for (auto kind : {llvm::Attribute::NoInline, llvm::Attribute::OptimizeNone})
      module->getFunction("execute")->addFnAttr(kind);
  addProgramTable(*module, number, target, kernels);
  KERF_CHECK(optimizeFor(*module, target));
  return module;
}

Expected<std::unique_ptr<llvm::Module>>
generateLibrary(ArrayRef<Program> programs, const WeightBlock &weights,
                llvm::LLVMContext &context, const Progress &progress) {
  std::unique_ptr<llvm::Module> library;
  std::vector<KernelCode> code;
  auto count = double(programs.size());
  for (auto [number, program] : llvm::enumerate(programs)) {
    Progress part =
        progress.part(double(number) / count, double(number + 1) / count);
    KERF_TRY(auto module,
             generateProgram(program, number, weights, context, part, code));
    if (!library)
      library = std::move(module);
    else if (llvm::Linker::linkModules(*library, std::move(module)))
      return makeError(
          "internal error; please report it: the programs do not link");
  }
  addManifest(*library, programs, code, weights);
  return library;
}

} // namespace kerf
