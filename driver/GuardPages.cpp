#include "driver/GuardPages.h"

#include "codegen/library/Description.h"
#include "ir/Kernels.h"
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
    std::memset(mapped + guard, poison, room);
    data = mapped + guard + (end == End::Last ? room - bytes : 0);
  }
  GuardedBuffer(const GuardedBuffer &) = delete;
  ~GuardedBuffer() { munmap(mapped, mappedBytes); }

  void fill(const void *from) {
    std::copy_n(static_cast<const char *>(from), bytes, data);
  }
  /// Moves out some of the bytes, and leaves them as they were at first.
  void drain(char *to, int64_t first, int64_t count) {
    std::copy_n(data + first, count, to + first);
    std::fill_n(data + first, count, poison);
  }
  bool isUntouched() const {
    return std::count(data, data + bytes, poison) == int64_t(bytes);
  }
  bool holds(const void *other) const {
    return std::equal(data, data + bytes, static_cast<const char *>(other));
  }

  char *data;

private:
  static constexpr char poison = '\xff';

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
    // A tied result has its input's buffer. One that is a window has room for
    // all of its tensor, and must leave the rest of that alone.
    std::deque<GuardedBuffer> owned;
    SmallVector<GuardedBuffer *> buffers;
    size_t inputCount = kernel.getInputs().size();
    for (auto [position, tensor] : llvm::enumerate(tensorsOf(kernel))) {
      OpOperand *tied = position < inputCount ? nullptr : tiedInputOf(tensor);
      buffers.push_back(
          tied ? buffers[tied->getOperandNumber()]
               : &owned.emplace_back(
                     evaluator.resolve(typeOf(tensor).getByteSize())[0], end));
      if (position < inputCount)
        buffers.back()->fill(call.buffers[position]);
    }
    auto addresses = llvm::map_to_vector(
        buffers, [](GuardedBuffer *buffer) -> void * { return buffer->data; });
    // A kernel is given the address of each window, not of its tensor.
    auto startOf = [&](Value result) {
      return evaluator.resolve(runsOf(result).first)[0];
    };
    for (auto [position, result] : llvm::enumerate(kernel.getResults()))
      addresses[inputCount + position] =
          buffers[inputCount + position]->data + startOf(result);
    GuardedBuffer scratch(call.scratchBytes, end);
    std::memcpy(scratch.data, call.scratch, ScratchHeaderBytes);

    bool keepsWithin = llvm::CrashRecoveryContext().RunSafely(
        [&] { runTasks(call, addresses.data(), scratch.data); });
    for (size_t input = 0; input < inputCount; ++input)
      keepsWithin &= llvm::count(buffers, buffers[input]) > 1 ||
                     buffers[input]->holds(call.buffers[input]);
    for (auto [position, result] : llvm::enumerate(kernel.getResults())) {
      GuardedBuffer &buffer = *buffers[inputCount + position];
      evaluator.forEachRun(result, [&](int64_t first, int64_t, int64_t bytes) {
        buffer.drain(static_cast<char *>(call.buffers[inputCount + position]) -
                         startOf(result),
                     first, bytes);
      });
      keepsWithin &= buffer.isUntouched();
    }
    if (!keepsWithin && fault.empty())
      fault = formatText("kernel {} touches memory that is not its own: {}, "
                         "with schedule '{}'",
                         call.position, labelOf(kernel),
                         kernel.getSchedule().value_or(""));
    std::memcpy(call.scratch, scratch.data, ScratchHeaderBytes);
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
    kerf_seed(call.library->model(), 0);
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
