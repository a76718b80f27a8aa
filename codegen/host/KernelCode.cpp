#include "codegen/host/KernelCode.h"

#include "codegen/cpu/TaskEmitter.h"
#include "codegen/library/Description.h"
#include "ir/TypicalSizes.h"

namespace kerf {
namespace {

/// Adds the code for one kernel, whose sizes are in terms of `functions`.
Error addKernel(KernelOp kernel, const Target &target, ModuleContext &functions,
                KernelCode &code) {
  std::string name = symbolOf(kernel, code.launches.size());
  if (target.gpu) {
    KERF_TRY(cuda::Kernel generated,
             cuda::generateKernel(kernel, name, functions.dimensions, target));
    if (!generated.views.empty())
      cuda::emitViewDescriber(functions, generated.describer(),
                              generated.views);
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
  DistinctKernels distinct(version, target);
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

/// What keeps a dimension of `version` smaller than that of `model`, if one is.
std::optional<Bound> narrowerBound(func::FuncOp version, func::FuncOp model) {
  for (auto [own, whole] :
       llvm::zip(dimensionsOf(version), dimensionsOf(model)))
    if (own.range().max < whole.range().max)
      return Bound{whole, own.range().max + 1};
  return std::nullopt;
}

/// Where `version` is the nearest of `all`, by the product of the dimensions.
/// The last may instead be for all sizes within a bound.
Bound rangeOf(func::FuncOp version, ArrayRef<func::FuncOp> all) {
  if (std::optional<Bound> bound = narrowerBound(version, all.front()))
    return *bound;
  all = all.drop_back(narrowerBound(all.back(), all.front()).has_value());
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

Expected<KernelCode> generateKernels(ArrayRef<func::FuncOp> versions,
                                     const Target &target,
                                     ModuleContext &host) {
  KernelCode code{DistinctKernels(versions.front(), target)};
  KERF_CHECK(addKernels(versions.front(), target, host, code).takeError());
  for (func::FuncOp version : versions.drop_front()) {
    KERF_TRY(SmallVector<size_t> numbers,
             addKernels(version, target, host, code));
    code.versions.push_back({rangeOf(version, versions), numbers});
  }
  return code;
}

} // namespace kerf
