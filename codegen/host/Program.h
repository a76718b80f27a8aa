// Generates the code of a whole model: its kernels, the host functions that
// size and launch them, and the tables that describe it to the runtime.

#pragma once

#include "codegen/cuda/Kernel.h"
#include "codegen/schedule/Generator.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/IR/Module.h"

namespace kerf {

/// Where each weight of a planned model is in the library's one block of them.
class WeightBlock {
public:
  explicit WeightBlock(func::FuncOp model);

  static constexpr StringLiteral symbol = "kerfWeights";

  llvm::MapVector<Value, int64_t> offsets;
  int64_t bytes = 0;
};

/// The arenas and the slots of all a planned model's functions, one after
/// another.
class MemoryLayout {
public:
  explicit MemoryLayout(func::FuncOp model);
  std::optional<Place> placeOf(Value value) const;

  SymInt arenaBytes;
  int64_t slotCount = 0;
  /// Whether the host must see results, or allocate, in the middle of a run.
  bool waitsForData = false;

private:
  DenseMap<Operation *, Place> starts;
};

/// `model` has been scheduled and planned.
Expected<std::unique_ptr<llvm::Module>> generateProgram(
    func::FuncOp model, const Target &target, llvm::LLVMContext &context,
    ArrayRef<func::FuncOp> versions = {}, const Progress &progress = {});

/// What was generated for each distinct kernel.
struct KernelCode {
  DistinctKernels distinct;
  SmallVector<Launch> launches;
  /// Empty for a CPU, whose kernels are functions beside the host's.
  std::vector<cuda::Kernel> onDevice;
  SmallVector<std::string> symbols; // Of those functions.

  /// For the number of code that has assumptions, that of its general form.
  std::map<size_t, size_t> generalForms;

  /// Code that stands in at other sizes. It follows the model's own, above.
  struct Version {
    Bound applies;
    SmallVector<size_t> numbers;
  };
  SmallVector<Version> versions;
};

/// Defines `kerfProgram` of runtime/Program.h, and the description section.
void addProgramTables(llvm::Module &module, func::FuncOp model,
                      const Target &target, const KernelCode &code);

/// The value of `kerf_dtype` for an element type.
int32_t dtypeCode(Type elementType);

} // namespace kerf
