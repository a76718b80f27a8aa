#include "python/Devices.h"

#include "driver/Session.h"
#include "python/Addresses.h"
#include "python/Errors.h"
#include "python/Unlocked.h"
#include "runtime/cuda/Driver.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;

namespace kerf {
namespace {

/// Makes the calls of `work` in the GPU's primary context, which this process
/// then keeps.
Error onGpu(function_ref<void(Calls *)> work) {
  static std::mutex mutex;
  static Driver driver;
  static CudaContext context = nullptr;
  kerf_error error;
  Calls calls{&driver, &error, KERF_OK};
  if (std::scoped_lock lock(mutex); !context) {
    calls.status = kerfDriverOpen(&driver, 0, &error);
    if (!CU(&calls, cuDevicePrimaryCtxRetain, &context, driver.device))
      context = nullptr;
  }
  if (CU(&calls, cuCtxPushCurrent, context)) {
    work(&calls);
    CudaContext ours = nullptr;
    CU_ANYWAY(&calls, cuCtxPopCurrent, &ours);
  }
  return toError(calls.status, error);
}

Error finishStream(uintptr_t stream) {
  return onGpu([&](Calls *calls) {
    CU(calls, cuStreamSynchronize, std::bit_cast<CudaStream>(stream));
  });
}

struct DeviceMemory {
  explicit DeviceMemory(size_t bytes) {
    check(onGpu([&](Calls *calls) {
      CU(calls, cuMemAlloc, &address, std::max<size_t>(bytes, 1));
    }));
  }
  DeviceMemory(const DeviceMemory &) = delete;
  /// The driver first waits for all that may use it.
  ~DeviceMemory() {
    consumeError(onGpu([&](Calls *calls) { CU(calls, cuMemFree, address); }));
  }

  CudaAddress address = nullptr;
};

/// The exporter keeps the memory for as long as this lives.
struct DeviceTensor {
  nb::ndarray<nb::ro, nb::device::cuda> array;
};

} // namespace

void defineDevices(nb::module_ &module) {
  nb::class_<DeviceMemory>(module, "DeviceMemory")
      .def(nb::init<size_t>())
      .def_prop_ro("address",
                   [](const DeviceMemory &self) {
                     return std::bit_cast<uintptr_t>(self.address);
                   })
      .def("to_dlpack",
           [](nb::pointer_and_handle<DeviceMemory> self,
              const std::vector<size_t> &shape, uint8_t code, uint8_t bits) {
             return nb::ndarray<>(self.p->address, shape.size(), shape.data(),
                                  self.h, nullptr, {code, bits, 1},
                                  nb::device::cuda::value)
                 .cast();
           });

  nb::class_<DeviceTensor>(module, "DeviceTensor")
      .def(nb::init<decltype(DeviceTensor::array)>(), nb::arg().noconvert())
      .def("describe", [](const DeviceTensor &self) {
        const auto &array = self.array;
        auto each = [&](const int64_t *first) {
          return std::vector(first, first + array.ndim());
        };
        return nb::make_tuple(std::bit_cast<uintptr_t>(array.data()),
                              each(array.shape_ptr()), each(array.stride_ptr()),
                              array.dtype().code, array.dtype().bits);
      });

  module.def("finish_stream", [](uintptr_t stream) {
    Unlocked unlocked;
    check(finishStream(stream));
  });
}

template <typename Runnable>
void runOnStream(Runnable &runnable, const nb::list &inputs,
                 nb::handle allocate, uintptr_t stream, bool waits) {
  SmallVector<kerf_tensor, 8> given = tensorsAt(inputs, runnable.inputs()),
                              outputs(runnable.outputs().size());
  check(runnable.describeOutputs(given, outputs));
  auto memoryFor = [&](size_t position) {
    const kerf_tensor &output = outputs[position];
    return std::bit_cast<void *>(nb::cast<uintptr_t>(allocate(
        position, std::vector(output.shape, output.shape + output.rank))));
  };
  for (auto [position, output] : llvm::enumerate(outputs))
    if (!hasLateShape(output))
      output.data = memoryFor(position);

  Unlocked unlocked;
  // The library leaves an output of late shape in the host's memory.
  auto keep = [&](size_t position, const kerf_tensor &output) {
    void *to = unlocked.relocked([&] { return memoryFor(position); });
    check(onGpu([&](Calls *calls) {
      if (output.bytes > 0)
        CU(calls, cuMemcpyAsync, to, output.data, output.bytes,
           std::bit_cast<CudaStream>(stream));
    }));
  };
  if constexpr (std::is_same_v<Runnable, Session>) {
    check(finishStream(stream));
    check(runnable.run(given, outputs, keep));
  } else {
    check(runnable.run(given, outputs, keep, {},
                       Library::Queue{std::bit_cast<void *>(stream), waits}));
  }
}

template void runOnStream(Library &, const nb::list &, nb::handle, uintptr_t,
                          bool);
template void runOnStream(Session &, const nb::list &, nb::handle, uintptr_t,
                          bool);

} // namespace kerf
