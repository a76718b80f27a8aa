// The native part of the Python package. Errors become exceptions here, and
// only here.

#include "codegen/Description.h"
#include "driver/Library.h"
#include "driver/Pipeline.h"

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;
using namespace kerf;

namespace {

struct Refusal : std::runtime_error {
  using runtime_error::runtime_error;
};

void check(Error error) {
  if (error)
    throw Refusal(toJsonText(llvm::toString(std::move(error))));
}

template <typename T> T take(Expected<T> result) {
  check(result.takeError());
  return std::move(*result);
}

/// NumPy has no bfloat16 of its own, so that passes as its bits.
nb::dlpack::dtype dlpackTypeOf(int32_t dtype) {
  using enum nb::dlpack::dtype_code;
  char family = kerf_dtype_name(dtype)[0];
  auto code = dtype == KERF_BFLOAT16 ? UInt
              : family == 'f'        ? Float
              : family == 'i'        ? Int
              : family == 'u'        ? UInt
                                     : Bool;
  return {uint8_t(code), uint8_t(kerf_dtype_bytes(dtype) * 8), 1};
}

using InputArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

/// Nothing if `array` is not one that the library could take as it is.
std::optional<kerf_tensor> tensorOf(const InputArray &array,
                                    const kerf_tensor_info &wanted) {
  if (array.dtype() != dlpackTypeOf(wanted.dtype) ||
      array.ndim() > KERF_MAX_RANK ||
      reinterpret_cast<uintptr_t>(array.data()) % array.itemsize() != 0)
    return std::nullopt;
  kerf_tensor tensor{const_cast<void *>(array.data()), array.nbytes(),
                     wanted.dtype, int32_t(array.ndim())};
  std::copy_n(array.shape_ptr(), array.ndim(), tensor.shape);
  return tensor;
}

void *allocate(size_t bytes) {
  constexpr size_t cacheLine = 64;
  void *memory =
      std::aligned_alloc(cacheLine, llvm::alignTo(bytes + 1, cacheLine));
  if (!memory)
    check(makeError("cannot allocate {} bytes for an output", bytes));
  return memory;
}

/// Returns None if an argument needs converting or refusing, which Python does.
nb::object run(Library &library, const nb::tuple &arguments) {
  if (arguments.size() != library.inputs().size())
    return nb::none();
  SmallVector<InputArray, 8> arrays(arguments.size());
  SmallVector<kerf_tensor, 8> inputs, outputs(library.outputs().size());
  for (auto [position, array, wanted] :
       llvm::enumerate(arrays, library.inputs())) {
    if (!nb::try_cast(arguments[position], array, /*convert=*/false))
      return nb::none();
    std::optional<kerf_tensor> tensor = tensorOf(array, wanted);
    if (!tensor)
      return nb::none();
    inputs.push_back(*tensor);
  }
  check(library.describeOutputs(inputs, outputs));

  SmallVector<std::unique_ptr<void, decltype(&std::free)>, 8> memory;
  for (kerf_tensor &output : outputs) {
    output.data = hasLateShape(output) ? nullptr : allocate(output.bytes);
    memory.emplace_back(output.data, std::free);
  }
  {
    nb::gil_scoped_release unlocked;
    check(library.run(
        inputs, outputs, [&](size_t position, const kerf_tensor &output) {
          memory[position].reset(
              std::memcpy(allocate(output.bytes), output.data, output.bytes));
        }));
  }
  nb::list results;
  for (auto [output, elements] : llvm::zip(outputs, memory)) {
    nb::capsule owner(elements.get(),
                      [](void *data) noexcept { std::free(data); });
    SmallVector<size_t> shape(output.shape, output.shape + output.rank);
    results.append(nb::ndarray<nb::numpy>(elements.release(), shape.size(),
                                          shape.data(), owner, nullptr,
                                          dlpackTypeOf(output.dtype)));
  }
  return std::move(results);
}

std::unique_ptr<Library> compile(const std::string &model,
                                 const CompileOptions &options,
                                 const std::optional<std::string> &output) {
  auto compilation = take(Compilation::open(model, options));
  if (!output)
    return take(Library::open(*compilation, options.threads));
  check(compilation->writeLibraryAndHeader(*output));
  const Target &target = compilation->target();
  std::optional<LocalGpu> gpu =
      target.gpu ? llvm::expectedToOptional(LocalGpu::find()) : std::nullopt;
  bool hasDevice =
      !target.gpu ||
      (gpu && gpu->capability >= target.gpu->architectures.front());
  return target.runsHere() && hasDevice
             ? take(Library::open(*output, options.threads))
             : nullptr;
}

TuningReport tune(const std::string &model, const CompileOptions &options,
                  double seconds, const std::string &runner) {
  std::optional<nb::python_error> interrupt;
  Expected<TuningReport> report =
      take(Compilation::open(model, options))
          ->tune(seconds, runner, [&](const TuningReport &) -> Error {
            nb::gil_scoped_acquire locked;
            if (PyErr_CheckSignals() == 0)
              return Error::success();
            interrupt.emplace();
            return makeError("interrupted");
          });
  if (!interrupt)
    return take(std::move(report));
  llvm::consumeError(report.takeError());
  throw nb::python_error(std::move(*interrupt));
}

} // namespace

NB_MODULE(_native, module) {
  nb::exception<Refusal> error(module, "Error");
  error.attr("__doc__") =
      "Kerf refused a model, an option or an input. The message says why.";
  error.attr("__module__") = "kerf";
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;

  nb::class_<CompileOptions>(module, "Options")
      .def(nb::init<>())
      .def_rw("target", &CompileOptions::target)
      .def_rw("arch", &CompileOptions::arch)
      .def_rw("precision", &CompileOptions::precision)
      .def_rw("constants", &CompileOptions::constants)
      .def_rw("input_layouts", &CompileOptions::inputLayouts)
      .def_rw("cut_from", &CompileOptions::from)
      .def_rw("cut_to", &CompileOptions::to)
      .def_rw("threads", &CompileOptions::threads)
      .def_rw("database", &CompileOptions::database)
      .def_rw("disabled_passes", &CompileOptions::disabledPasses)
      .def_rw("name", &CompileOptions::name)
      .def("set_dimension", [](CompileOptions &options, const std::string &name,
                               const std::string &size) {
        check(within(
            formatText("dimension '{}'", name),
            parseDimensionRange(size).moveInto(options.dimensions[name])));
      });

  nb::class_<Library>(module, "Library")
      .def_prop_ro("threads", &Library::threads)
      .def_prop_ro("description",
                   [](const Library &library) {
                     return formatText("{}", library.description());
                   })
      .def("check_input_names",
           [](const Library &library, const std::vector<std::string> &names) {
             check(library.checkInputNames(names));
           })
      .def("run", run);

  nb::class_<TuningReport>(module, "TuningReport")
      .def_ro("elapsed_seconds", &TuningReport::elapsedSeconds)
      .def_prop_ro("trials", &TuningReport::trials)
      .def_prop_ro("default_seconds", &TuningReport::defaultSeconds)
      .def_prop_ro("best_seconds", &TuningReport::bestSeconds);

  module.def("compile", compile, nb::arg(), nb::arg(), nb::arg().none(),
             Unlocked());
  module.def("tune", tune, Unlocked());
  module.def(
      "load",
      [](const std::string &path, int64_t threads) {
        return take(Library::open(path, threads));
      },
      Unlocked());
  module.def("has_gpu", [] {
    return llvm::expectedToOptional(LocalGpu::find()).has_value();
  });
  module.def("operators", supportedOperators);
}
