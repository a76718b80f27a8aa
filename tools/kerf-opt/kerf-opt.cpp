// Runs passes on the dialect's text.

#include "passes/Passes.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  registry.insert<kerf::KerfDialect, mlir::func::FuncDialect>();
  kerf::registerKerfPasses();
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "Kerf's passes\n", registry));
}
