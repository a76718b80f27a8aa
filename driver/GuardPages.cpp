#include "driver/GuardPages.h"

#include "codegen/emit/KernelEmitter.h"
#include "codegen/library/Description.h"
#include "runtime/Model.h"

#include "llvm/Support/CrashRecoveryContext.h"
#include "llvm/Support/Process.h"

#include <deque>
#include <sys/mman.h>

namespace kerf {
namespace {

/// The end of a buffer that touches its guard. Both cannot, as pages are whole.
enum class End : uint8_t { First, Last };

class GuardedBuffer {
public:
  GuardedBuffer(size_t bytes, End end) : bytes(bytes) {
    // Wide enough to catch a stray row of a tile, too.
    constexpr size_t guard = 1 << 20;
    size_t room =
        llvm::alignTo(bytes, llvm::sys::Process::getPageSizeEstimate());
    mappedBytes = room + 2 * guard;
    mapped = static_cast<char *>(mmap(nullptr, mappedBytes, PROT_NONE,
                                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    if (mapped == MAP_FAILED ||
        mprotect(mapped + guard, room, PROT_READ | PROT_WRITE) != 0)
      throw std::bad_alloc();
    std::memset(mapped + guard, 0xff, room);
    data = mapped + guard + (end == End::Last ? room - bytes : 0);
  }
  GuardedBuffer(const GuardedBuffer &) = delete;
  ~GuardedBuffer() { munmap(mapped, mappedBytes); }

  void fill(const void *from) {
    std::copy_n(static_cast<const char *>(from), bytes, data);
  }
  void drain(void *to) const {
    std::copy_n(data, bytes, static_cast<char *>(to));
  }
  bool holds(const void *other) const {
    return std::equal(data, data + bytes, static_cast<const char *>(other));
  }

  char *data;

private:
  char *mapped;
  size_t bytes, mappedBytes;
};

/// UBSan would look for a signature before the kernel, where no page need be.
[[clang::no_sanitize("function")]] void
runTasks(const KernelCall &call, void *const *buffers, void *scratch) {
  for (int64_t task = 0; task < call.taskCount; ++task)
    call.kernel(buffers, call.dimensions, scratch, task);
}

class GuardedRun {
public:
  GuardedRun(func::FuncOp model, End end)
      : kernels(kernelsOf(model)), dimensions(allDimensionsOf(model)),
        end(end) {}

  Error run(Call &call) {
    Interceptor interceptor{[](void *self, const KernelCall *kernel) {
                              static_cast<GuardedRun *>(self)->intercept(
                                  *kernel);
                            },
                            this};
    llvm::CrashRecoveryContext::Enable();
    Error outcome = call.run({.interceptor = &interceptor});
    llvm::CrashRecoveryContext::Disable();
    if (fault.empty())
      return outcome;
    llvm::consumeError(std::move(outcome));
    return makeError("{}", fault);
  }

private:
  void intercept(const KernelCall &call) {
    KernelOp kernel = kernels[call.position];
    DimensionSizes sizes;
    for (auto [position, dimension] : llvm::enumerate(dimensions))
      sizes[dimension.asAtom()->name] = call.dimensions[position];
    Evaluator evaluator(sizes);
    std::deque<GuardedBuffer> buffers;
    SmallVector<void *> addresses;
    for (auto [position, tensor] : llvm::enumerate(tensorsOf(kernel))) {
      buffers.emplace_back(evaluator.resolve(typeOf(tensor).getByteSize())[0],
                           end);
      if (tensor != kernel)
        buffers.back().fill(call.buffers[position]);
      addresses.push_back(buffers.back().data);
    }
    GuardedBuffer scratch(call.scratchBytes, end);
    std::memcpy(scratch.data, call.scratch, ScratchHeaderBytes);

    bool keepsWithin = llvm::CrashRecoveryContext().RunSafely(
        [&] { runTasks(call, addresses.data(), scratch.data); });
    for (size_t input = 0; input + 1 < buffers.size(); ++input)
      keepsWithin &= buffers[input].holds(call.buffers[input]);
    if (!keepsWithin && fault.empty())
      fault = formatText("kernel {} touches memory that is not its own: {}, "
                         "with schedule '{}'",
                         call.position, labelOf(kernel),
                         kernel.getSchedule().value_or(""));
    std::memcpy(call.scratch, scratch.data, ScratchHeaderBytes);
    buffers.back().drain(call.buffers[buffers.size() - 1]);
  }

  SmallVector<KernelOp> kernels;
  SmallVector<SymInt> dimensions;
  End end;
  std::string fault; // The first.
};

} // namespace

Error checkWithGuardPages(func::FuncOp planned, Call &call) {
  std::vector<Literal> before;
  before.reserve(call.outputs.size());
  for (const Literal &output : call.outputs)
    before.push_back(output.copy());
  for (End end : {End::First, End::Last}) {
    KERF_CHECK(GuardedRun(planned, end).run(call));
    for (auto [info, now, was] :
         llvm::zip(call.library->outputs(), call.outputs, before))
      if (relativeError(now, was) != 0)
        return makeError("output '{}' depends on memory that nothing wrote",
                         info.name);
  }
  return Error::success();
}

} // namespace kerf
