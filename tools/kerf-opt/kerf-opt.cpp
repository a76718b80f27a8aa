// Runs passes on the dialect's text.

#include "codegen/cuda/Prelude.h"
#include "passes/Passes.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  registry.insert<kerf::KerfDialect, kerf::cuda::PreludeDialect,
                  mlir::func::FuncDialect, mlir::LLVM::LLVMDialect>();
  kerf::registerKerfPasses();
  mlir::registerCanonicalizerPass();
  mlir::registerCSEPass();
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "Kerf's passes\n", registry));
}
