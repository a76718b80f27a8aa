#include "codegen/host/Program.h"

#include "codegen/cpu/TaskEmitter.h"
#include "codegen/host/Host.h"
#include "codegen/library/Description.h"
#include "codegen/library/Lowering.h"
#include "ir/Folding.h"
#include "ir/TypicalSizes.h"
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

/// Adds the code for one kernel, whose sizes are in terms of `functions`.
Error addKernel(KernelOp kernel, const Target &target, ModuleContext &functions,
                KernelCode &code) {
  std::string name = symbolOf(kernel, code.launches.size());
  if (target.gpu) {
    KERF_TRY(cuda::Kernel generated,
             cuda::generateKernel(kernel, name, functions.dimensions, target));
    code.launches.push_back(generated.launch);
    code.onDevice.push_back(std::move(generated));
  } else {
    code.launches.push_back(
        cpu::generateKernel(functions, kernel, name, target));
    code.symbols.push_back(name);
  }
  return Error::success();
}

/// Adds the code for the kernels of `version`, and returns the number of each.
Expected<SmallVector<size_t>> addKernels(func::FuncOp version,
                                         const Target &target,
                                         ModuleContext &host,
                                         KernelCode &code) {
  DistinctKernels distinct(version);
  ModuleContext functions{host.module, allDimensionsOf(version), &target};
  size_t first = code.launches.size();
  for (KernelOp kernel : distinct.kernels)
    KERF_CHECK(addKernel(kernel, target, functions, code));
  for (auto [number, kernel] : llvm::enumerate(distinct.kernels)) {
    if (code.launches[first + number].assumptions.empty())
      continue;
    OwningOpRef<KernelOp> general = kernel.clone();
    (*general)->setAttr(generalAttribute, UnitAttr::get(kernel.getContext()));
    code.generalForms[first + number] = code.launches.size();
    KERF_CHECK(addKernel(*general, target, functions, code));
  }
  for (Launch &launch : llvm::drop_begin(code.launches, first)) {
    launch.tasks = withDimensions(launch.tasks, host.dimensions);
    launch.scratchBytes = withDimensions(launch.scratchBytes, host.dimensions);
    for (SymInt &size : launch.int32Sizes)
      size = withDimensions(size, host.dimensions);
    for (Bound &bound : launch.assumptions)
      bound = {withDimensions(bound.index, host.dimensions),
               withDimensions(bound.extent, host.dimensions)};
  }
  for (size_t &number : distinct.numbers)
    number += first;
  return distinct.numbers;
}

/// Where `version` is the nearest of `all`, by the product of the dimensions.
Bound rangeOf(func::FuncOp version, ArrayRef<func::FuncOp> all) {
  auto typicalOf = [](func::FuncOp any) {
    return double(numElements(dimensionsOf(any)).typical());
  };
  Shape varying;
  double own = typicalOf(version), others = 1, low = 0, high = INT32_MAX;
  for (auto [axis, dimension] : llvm::enumerate(dimensionsOf(all.front()))) {
    if (llvm::all_of(all, [&](func::FuncOp any) {
          return dimensionsOf(any)[axis] == dimension;
        }))
      others *= double(dimension.typical());
    else
      varying.push_back(dimension);
  }
  for (func::FuncOp other : all) {
    double border = std::sqrt(own * typicalOf(other)) / std::max(others, 1.0);
    if (typicalOf(other) < own)
      low = std::max(low, border);
    else if (typicalOf(other) > own)
      high = std::min(high, border);
  }
  return {numElements(varying) - int64_t(low), int64_t(high) - int64_t(low)};
}

} // namespace

WeightBlock::WeightBlock(func::FuncOp model) {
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
                llvm::LLVMContext &context, ArrayRef<func::FuncOp> versions,
                const Progress &progress) {
  loadCodegenDialects(model.getContext());
  OwningOpRef<ModuleOp> host =
      ModuleOp::create(UnknownLoc::get(model.getContext()));
  ModuleContext functions{*host, allDimensionsOf(model), &target};
  KernelCode code{DistinctKernels(model)};
  if (!target.gpu)
    KERF_CHECK(checkConversions(model, target));
  KERF_CHECK(addKernels(model, target, functions, code).takeError());
  SmallVector<func::FuncOp> all{model};
  llvm::append_range(all, versions);
  for (func::FuncOp version : versions) {
    KERF_TRY(SmallVector<size_t> numbers,
             addKernels(version, target, functions, code));
    code.versions.push_back({rangeOf(version, all), numbers});
  }
  if (target.gpu)
    KERF_CHECK(cuda::compileKernels(code.onDevice, *target.gpu, progress));
  else
    KERF_CHECK(progress(0.3));
  emitMeasure(functions, model, code);
  emitExecute(functions, model, code);
  KERF_TRY(std::unique_ptr<llvm::Module> module,
           translateToLLVM(*host, context));
  addProgramTables(*module, model, target, code);
  KERF_CHECK(optimizeFor(*module, target));
  return module;
}

} // namespace kerf
