#include "python/Addresses.h"

#include "python/Errors.h"
#include "python/Unlocked.h"

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <sys/mman.h>

namespace nb = nanobind;

namespace kerf {
namespace {

/// A smaller output is not worth taking the GIL for in the middle of a run.
constexpr size_t minDeferredBytes = 256 << 10;

/// So large a block is fresh from the system each time, and small pages would
/// take longer to fault in than to fill.
void adviseHugePages(char *data, size_t bytes) {
  constexpr size_t minBytes = 32 << 20, hugePage = 2 << 20;
  if (bytes < minBytes)
    return;
  size_t skipped = -std::bit_cast<uintptr_t>(data) % hugePage;
  madvise(data + skipped, (bytes - skipped) / hugePage * hugePage,
          MADV_HUGEPAGE);
}

kerf_tensor tensorAt(nb::handle input, int32_t dtype) {
  auto [address, bytes, shape] =
      nb::cast<std::tuple<uintptr_t, size_t, nb::tuple>>(input);
  kerf_tensor tensor{.data = std::bit_cast<void *>(address),
                     .bytes = bytes,
                     .dtype = dtype,
                     .rank = int32_t(shape.size())};
  for (int32_t axis = 0; axis < std::min(tensor.rank, KERF_MAX_RANK); ++axis)
    tensor.shape[axis] = nb::cast<int64_t>(shape[axis]);
  return tensor;
}

/// What the runtime's callbacks share.
struct AddressedRun {
  nb::handle allocate;
  SmallVector<kerf_tensor, 8> outputs;
  std::vector<int64_t> finishedInputs = {};
  const Unlocked *unlocked = nullptr;
  std::exception_ptr failure = nullptr; // It must not unwind the library.

  char *memoryFor(size_t position) {
    const kerf_tensor &output = outputs[position];
    std::vector<int64_t> shape(output.shape, output.shape + output.rank);
    auto *data = std::bit_cast<char *>(nb::cast<uintptr_t>(
        allocate(position, shape, std::exchange(finishedInputs, {}))));
    adviseHugePages(data, output.bytes);
    return data;
  }

  static void *provide(void *user, int64_t output) {
    auto &run = *static_cast<AddressedRun *>(user);
    return run.unlocked->relocked([&]() -> void * {
      try {
        return run.memoryFor(output);
      } catch (const std::exception &) {
        run.failure = std::current_exception();
        return nullptr;
      }
    });
  }

  static void takeBack(void *user, int64_t input) {
    static_cast<AddressedRun *>(user)->finishedInputs.push_back(input);
  }
};

} // namespace

SmallVector<kerf_tensor, 8> tensorsAt(const nb::list &inputs,
                                      ArrayRef<kerf_tensor_info> wanted) {
  if (inputs.size() != wanted.size())
    check(makeError("got {} inputs, but the model has {}", inputs.size(),
                    wanted.size()));
  SmallVector<kerf_tensor, 8> given;
  for (auto [position, info] : llvm::enumerate(wanted))
    given.push_back(tensorAt(inputs[position], info.dtype));
  return given;
}

void runAtAddresses(Library &library, const nb::list &inputs,
                    nb::handle allocate, Workspace *workspace) {
  SmallVector<kerf_tensor, 8> given = tensorsAt(inputs, library.inputs());
  AddressedRun run{allocate,
                   SmallVector<kerf_tensor, 8>(library.outputs().size())};
  check(library.describeOutputs(given, run.outputs));
  for (auto [position, output] : llvm::enumerate(run.outputs))
    if (!hasLateShape(output) &&
        (!workspace || output.bytes < minDeferredBytes))
      output.data = run.memoryFor(position);

  Lender lender{AddressedRun::provide, AddressedRun::takeBack, &run,
                workspace ? &workspace->slot : nullptr};
  Unlocked unlocked;
  run.unlocked = &unlocked;
  Error outcome = library.run(
      given, run.outputs,
      [&](size_t position, const kerf_tensor &output) {
        std::copy_n(static_cast<const char *>(output.data), output.bytes,
                    unlocked.relocked([&] { return run.memoryFor(position); }));
      },
      {.lender = workspace ? &lender : nullptr});
  if (run.failure) {
    consumeError(std::move(outcome));
    std::rethrow_exception(run.failure);
  }
  check(std::move(outcome));
}

} // namespace kerf
