#include "codegen/library/Lowering.h"

#include "codegen/cpu/HalfFloats.h"
#include "codegen/cpu/Polynomials.h"
#include "ir/Model.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Passes/StandardInstrumentations.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

#include <mutex>

namespace kerf {
namespace {

/// The generators have tiled, unrolled and vectorised already. What is left is
/// to share and hoist index arithmetic, at a fraction of the cost of -O2.
constexpr StringLiteral cleanup =
    "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(licm<allowspeculation>,loop-rotate,licm<allowspeculation>),"
    "early-cse<memssa>,instcombine<no-verify-fixpoint>,simplifycfg)";

Expected<std::unique_ptr<llvm::TargetMachine>>
machineFor(const Target &target) {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeX86AsmParser(); // For inline assembly.
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
  });
  std::string problem, features;
  llvm::Triple triple(target.triple);
  const llvm::Target *backend =
      llvm::TargetRegistry::lookupTarget(triple, problem);
  if (!backend)
    return makeError("{}", problem);
  for (StringRef feature : target.features)
    features += formatText("{}+{}", features.empty() ? "" : ",", feature);
  // At LLVM's 16 bytes, a tile's speed varies by 5% with the code before it.
  llvm::TargetOptions options;
  options.LoopAlignment = 32;
  // The baseline plus the listed features; the CPU's name only guides
  // scheduling.
  return std::unique_ptr<llvm::TargetMachine>(backend->createTargetMachine(
      triple, target.isX86() ? "x86-64" : "generic", features, options,
      llvm::Reloc::PIC_));
}

LogicalResult lower(ModuleOp code, const Target &target) {
  if (target.isX86() && !target.has("f16c"))
    cpu::expandHalfFloats(code);
  MLIRContext *context = code.getContext();
  // Otherwise a vector's exp would be a call for each lane.
  cpu::expandPolynomials(code);
  RewritePatternSet polynomials(context);
  populateMathPolynomialApproximationPatterns(
      polynomials, [](StringRef name) { return name == "math.tanh"; });
  arith::populateExpandBFloat16Patterns(polynomials); // LLVM would call libgcc.
  walkAndApplyPatterns(code, std::move(polynomials));

  LLVMTypeConverter types(context);
  RewritePatternSet patterns(context);
  populateSCFToControlFlowConversionPatterns(patterns);
  cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  arith::populateArithToLLVMConversionPatterns(types, patterns);
  populateMathToLLVMConversionPatterns(types, patterns);
  populateVectorToLLVMConversionPatterns(types, patterns);
  LLVMConversionTarget legal(*context);
  legal.addLegalOp<ModuleOp>();
  ConversionConfig config;
  config.foldingMode = DialectConversionFoldingMode::Never;
  return applyFullConversion(code, legal, std::move(patterns), config);
}

} // namespace

void loadCodegenDialects(MLIRContext *context) {
  context->loadDialect<cf::ControlFlowDialect, LLVM::LLVMDialect,
                       scf::SCFDialect, vector::VectorDialect>();
  registerBuiltinDialectTranslation(*context);
  registerLLVMDialectTranslation(*context);
}

Expected<std::unique_ptr<llvm::Module>>
translateToLLVM(ModuleOp code, const Target &target,
                llvm::LLVMContext &context) {
  std::unique_ptr<llvm::Module> module;
  KERF_CHECK(expectSuccess(code.getContext(), [&] {
    if (succeeded(verify(code)) && succeeded(lower(code, target)))
      module = translateModuleToLLVMIR(code, context, "model");
    return success(module != nullptr);
  }));
  return module;
}

Error optimizeFor(llvm::Module &module, const Target &target) {
  KERF_TRY(auto machine, machineFor(target));
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(machine->createDataLayout());
  std::string vectorBits = std::to_string(target.vectorBytes * 8);
  for (llvm::Function &function : module) {
    if (function.isDeclaration())
      continue;
    function.setDoesNotThrow();
    function.setUWTableKind(llvm::UWTableKind::Async); // For profilers.
    function.addFnAttr("target-features", machine->getTargetFeatureString());
    function.addFnAttr("tune-cpu", target.cpu);
    function.addFnAttr("prefer-vector-width", vectorBits);
    function.addFnAttr("min-legal-vector-width", vectorBits);
  }

  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassInstrumentationCallbacks callbacks;
  llvm::OptNoneInstrumentation skipsUnoptimized(/*DebugLogging=*/false);
  skipsUnoptimized.registerCallbacks(callbacks);
  llvm::PassBuilder builder(machine.get(), {}, {}, &callbacks);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  llvm::ModulePassManager passes;
  KERF_CHECK(builder.parsePassPipeline(passes, cleanup));
  passes.run(module, modules);
  return Error::success();
}

Expected<std::string> emitMachineCode(llvm::Module &module,
                                      const Target &target,
                                      llvm::CodeGenFileType type) {
  KERF_TRY(auto machine, machineFor(target));
  SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  llvm::legacy::PassManager passes;
  if (machine->addPassesToEmitFile(passes, stream, nullptr, type))
    return makeError("LLVM cannot emit code for {}", target.triple);
  passes.run(module);
  return std::string(bytes);
}

} // namespace kerf
