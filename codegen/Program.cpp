#include "codegen/Program.h"

#include "codegen/Description.h"
#include "codegen/Lowering.h"
#include "codegen/cpu/TaskEmitter.h"
#include "ir/Folding.h"
#include "runtime/Program.h"

namespace kerf {
namespace {

/// Without F16C, LLVM would convert by calling libgcc.
Error checkConversions(func::FuncOp model, const Target &target) {
  bool needsF16C = false;
  model->getParentOp()->walk([&](Operation *op) {
    for (Type type : op->getOperandTypes())
      needsF16C |=
          type.isF16() || (isa<TensorType>(type) &&
                           cast<TensorType>(type).getElementType().isF16());
  });
  if (needsF16C && target.isX86() && !target.has("f16c"))
    return makeError(
        "float16 needs F16C, which '{}' lacks; wanted x86-64-v3 or later",
        target.cpu);
  return Error::success();
}

} // namespace

WeightLayout::WeightLayout(func::FuncOp model) {
  constexpr int64_t cacheLine = 64;
  WeightAnalysis analysis;
  for (func::FuncOp function : functionsOf(model))
    for (Operation &op : function.front())
      if (isa<KernelOp>(op) || !isa<GraphOp>(op))
        for (Value input : op.getOperands())
          if (analysis.isConstant(input) &&
              offsets.insert({input, bytes}).second)
            bytes +=
                roundUp(typeOf(input).getByteSize(), cacheLine).constantTerm();
}

MemoryLayout::MemoryLayout(func::FuncOp model) {
  for (func::FuncOp function : functionsOf(model)) {
    starts[function] = {arenaBytes, slotCount};
    // A branch that is not taken may have sizes that make no sense.
    arenaBytes += function == model ? arenaBytesOf(function)
                                    : max(arenaBytesOf(function), 0);
    for (Operation &op : function.front()) {
      waitsForData |= isa<SizeOp>(op);
      for (Value result : op.getResults())
        if (std::optional<Place> place = placeOf(result); place && place->slot)
          slotCount = std::max(slotCount, *place->slot + 1);
    }
  }
  waitsForData |= slotCount > 0;
}

std::optional<Place> MemoryLayout::placeOf(Value value) const {
  std::optional<Place> place = Place::of(value);
  const Place &start = starts.at(value.getDefiningOp()->getParentOp());
  if (place && place->slot)
    *place->slot += *start.slot;
  else if (place)
    place->offset += start.offset;
  return place;
}

Expected<std::unique_ptr<llvm::Module>>
generateProgram(func::FuncOp model, const Target &target,
                llvm::LLVMContext &context) {
  loadCodegenDialects(model.getContext());
  OwningOpRef<ModuleOp> host =
      ModuleOp::create(UnknownLoc::get(model.getContext()));
  ModuleContext functions{*host, allDimensionsOf(model), &target};
  KernelCode code{DistinctKernels(model)};
  if (target.gpu) {
    KERF_TRY(code.onDevice, cuda::generateKernels(model, target));
    KERF_CHECK(cuda::compileKernels(code.onDevice, *target.gpu));
    for (const cuda::Kernel &kernel : code.onDevice)
      code.launches.push_back(kernel.launch);
  } else {
    KERF_CHECK(checkConversions(model, target));
    for (auto [number, kernel] : llvm::enumerate(code.distinct.kernels))
      code.launches.push_back(cpu::generateKernel(
          functions, kernel, symbolOf(kernel, number), target));
  }
  emitHostFunctions(functions, model, code);
  KERF_TRY(std::unique_ptr<llvm::Module> module,
           translateToLLVM(*host, context));
  addProgramTables(*module, model, target, code);
  KERF_CHECK(optimizeFor(*module, target));
  return module;
}

} // namespace kerf
