#include "codegen/cuda/Kernel.h"

#include "codegen/cuda/BlockEmitter.h"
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
  if (e.sharedBytes > target.gpu->sharedBytes)
    return makeError(
        "schedule '{}' needs {} bytes of shared memory, but there are {}",
        *op.getSchedule(), e.sharedBytes, target.gpu->sharedBytes);
  KERF_CHECK(expectSuccess(op.getContext(), [&] { return verify(*module); }));
  KERF_TRY(std::string text, printKernel(function, parameters, e.threads));
  return Kernel{.name = name.str(),
                .source = formatText("// {}\n{}", *op.getSchedule(), text),
                .launch = e.launch,
                .threads = e.threads,
                .sharedBytes = e.sharedBytes,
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

static Expected<Nvrtc::Result>
compileFor(const Nvrtc &nvrtc, const Kernel &kernel, int64_t architecture) {
  std::string text = cudaPrelude() + "#line 1\n" + kernel.source;
  KERF_TRY(Nvrtc::Result result, nvrtc.compile(text, architecture));
  // Left to itself, the assembler spills a little to fit one more block.
  if (result.spillBytes > 0)
    return nvrtc.compile("#define KERF_ALL_REGISTERS\n" + text, architecture);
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
      Expected<Nvrtc::Result> result =
          compileFor(*nvrtc, kernel, gpu.architecture);
      if (!result) {
        std::scoped_lock lock(mutex);
        failure = llvm::toString(within(kernel.name, result.takeError()));
        return;
      }
      kernel.cubin = std::move(result->cubin);
      kernel.ptx = std::move(result->ptx);
      kernel.registers = result->registers;
      kernel.spillBytes = result->spillBytes;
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
