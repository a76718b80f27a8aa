#include "codegen/cuda/Kernel.h"

#include "codegen/cuda/Nvrtc.h"
#include "codegen/cuda/Printer.h"

#include "codegen/library/Description.h"
#include "codegen/library/Embedded.h"
#include "codegen/library/Lowering.h"

#include "mlir/IR/Verifier.h"
#include "llvm/Support/ThreadPool.h"

namespace kerf::cuda {

Expected<Kernel> generateKernel(KernelOp op, StringRef name,
                                ArrayRef<SymInt> dimensions,
                                const Target &target) {
  op.getContext()->loadDialect<PreludeDialect>();
  OwningOpRef<ModuleOp> module =
      ModuleOp::create(UnknownLoc::get(op.getContext()));
  ModuleContext context{*module, SmallVector<SymInt>(dimensions)};
  SmallVector<std::string> parameters;
  LLVM::LLVMFuncOp function =
      BlockEmitter::declare(context, op, name, parameters);
  BlockEmitter e(context, function, op);
  generateBody(e, target);
  if (e.block.sharedBytes > target.gpu->sharedBytes)
    return makeError(
        "schedule '{}' needs {} bytes of shared memory, but there are {}",
        *op.getSchedule(), e.block.sharedBytes, target.gpu->sharedBytes);
  KERF_CHECK(expectSuccess(op.getContext(), [&] { return verify(*module); }));
  for (size_t number = 0; number < e.views.size(); ++number)
    parameters.push_back(formatText("map{}", number));
  KERF_TRY(std::string text,
           printKernel(function, parameters, e.block.threads));
  return Kernel{.name = name.str(),
                .source = formatText("// {}\n{}", *op.getSchedule(), text),
                .launch = e.launch,
                .block = e.block,
                .views = e.views,
                .faultNodes = e.faultNodes};
}

Expected<std::vector<Kernel>> generateKernels(func::FuncOp model,
                                              const Target &target) {
  loadCodegenDialects(model.getContext());
  DistinctKernels distinct(model, target);
  SmallVector<SymInt> dimensions = allDimensionsOf(model);
  std::vector<Kernel> kernels(distinct.kernels.size());
  for (auto [number, op, kernel] : llvm::enumerate(distinct.kernels, kernels)) {
    KERF_TRY(kernel,
             generateKernel(op, symbolOf(op, number), dimensions, target));
  }
  return kernels;
}

/// Tuning builds a model many times, and most of its kernels stay the same.
static Expected<Nvrtc::Result>
compileOnce(const Nvrtc &nvrtc, const std::string &source, const Gpu &gpu) {
  constexpr size_t maxResults = 512; // Enough for several large models.
  static std::mutex mutex;
  static std::map<std::pair<std::string, std::string>, Nvrtc::Result> results;
  std::pair key(gpu.name(), source);
  if (std::scoped_lock lock(mutex); results.contains(key))
    return results.at(key);
  KERF_TRY(Nvrtc::Result result, nvrtc.compile(source, gpu));
  std::scoped_lock lock(mutex);
  if (results.size() >= maxResults)
    results.clear();
  return results[key] = result;
}

static Expected<Nvrtc::Result>
compileFor(const Nvrtc &nvrtc, const Kernel &kernel, const Gpu &gpu) {
  auto compile = [&](int64_t residentBlocks) {
    std::string bound =
        formatText("#define KERF_RESIDENT_BLOCKS {}\n", residentBlocks);
    return compileOnce(nvrtc,
                       (residentBlocks > 0 ? bound : "") + cudaPrelude(gpu) +
                           "#line 1\n" + kernel.source,
                       gpu);
  };
  KERF_TRY(Nvrtc::Result result, compile(kernel.block.residentBlocks));
  // Left to itself, the assembler spills a little to fit one more block.
  if (result.spillBytes > 0 && kernel.block.residentBlocks != 1)
    return compile(1);
  return result;
}

Error compileKernels(MutableArrayRef<Kernel> kernels, const Gpu &gpu,
                     const Progress &progress) {
  KERF_TRY(const Nvrtc *nvrtc, Nvrtc::get());
  std::mutex mutex;
  std::string failure;
  std::atomic<bool> isAbandoned = false;
  std::vector<std::shared_future<void>> jobs;
  llvm::DefaultThreadPool pool;
  for (Kernel &kernel : kernels) {
    jobs.push_back(pool.async([&] {
      if (isAbandoned)
        return;
      Expected<Nvrtc::Result> result = compileFor(*nvrtc, kernel, gpu);
      if (!result) {
        std::scoped_lock lock(mutex);
        failure = llvm::toString(within(kernel.name, result.takeError()));
        return;
      }
      kernel.cubin = std::move(result->cubin);
      kernel.ptx = std::move(result->ptx);
      kernel.registers = result->registers;
      kernel.spillBytes = result->spillBytes;
      kernel.isSerialized = result->isSerialized;
    }));
  }
  for (auto [number, job] : llvm::enumerate(jobs)) {
    job.wait();
    if (Error stop = progress(double(number + 1) / double(jobs.size()))) {
      isAbandoned = true;
      return stop;
    }
  }
  return failure.empty() ? Error::success() : makeError("{}", failure);
}

} // namespace kerf::cuda
