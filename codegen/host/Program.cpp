#include "codegen/host/Program.h"

#include "codegen/host/Host.h"
#include "codegen/library/Lowering.h"

#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/Linker/Linker.h"

namespace kerf {

/// Over thousands of calls, LLVM takes quadratic time for the registers of what
/// they share. So nothing is shared, and each use of an argument loads it anew.
static void keepValuesShortLived(llvm::Function &function) {
  function.addFnAttr(llvm::Attribute::NoInline);
  function.addFnAttr(llvm::Attribute::OptimizeNone);
  for (llvm::Argument &argument : function.args()) {
    llvm::IRBuilder<> builder(&function.getEntryBlock().front());
    llvm::Value *slot = builder.CreateAlloca(argument.getType());
    llvm::Value *saved = builder.CreateStore(&argument, slot);
    for (llvm::Use &use : llvm::make_early_inc_range(argument.uses())) {
      auto *user = llvm::cast<llvm::Instruction>(use.getUser());
      if (user == saved || llvm::isa<llvm::PHINode>(user))
        continue;
      builder.SetInsertPoint(user);
      use.set(builder.CreateLoad(argument.getType(), slot));
    }
  }
  // Some of its passes also take time for each pair of a block's instructions.
  constexpr int callsOfBlock = 16;
  SmallVector<llvm::Instruction *> cuts;
  int calls = 0;
  for (llvm::Instruction &instruction : llvm::instructions(function))
    if (llvm::isa<llvm::CallInst>(instruction) && ++calls % callsOfBlock == 0)
      cuts.push_back(instruction.getNextNode());
  for (llvm::Instruction *cut : llvm::reverse(cuts))
    cut->getParent()->splitBasicBlock(cut);
}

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
  constexpr size_t manyKernels = 500;
  if (kernels.distinct.numbers.size() > manyKernels)
    keepValuesShortLived(*module->getFunction("execute"));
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
