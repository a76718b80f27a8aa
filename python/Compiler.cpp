// The module that compiles and tunes.

#include "driver/Pipeline.h"
#include "python/Errors.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;
using namespace kerf;

namespace {

/// Returns whether this machine can run the library.
bool compile(const std::string &model, const CompileOptions &options,
             const std::string &output) {
  auto compilation = take(Compilation::open(model, options));
  check(compilation->writeLibraryAndHeader(output));
  const Target &target = compilation->target();
  std::optional<Device> gpu =
      target.gpu ? llvm::expectedToOptional(Device::localGpu()) : std::nullopt;
  bool hasDevice =
      !target.gpu ||
      (gpu && gpu->capability >= target.gpu->architectures.front());
  return target.runsHere() && hasDevice;
}

TuningReport tune(const std::string &model, const CompileOptions &options,
                  TuningOptions tuning) {
  std::optional<nb::python_error> interrupt;
  tuning.onProgress = [&](const TuningReport &) -> Error {
    nb::gil_scoped_acquire locked;
    if (PyErr_CheckSignals() == 0)
      return Error::success();
    interrupt.emplace();
    return makeError("interrupted");
  };
  Expected<TuningReport> report =
      take(Compilation::open(model, options))->tune(std::move(tuning));
  if (!interrupt)
    return take(std::move(report));
  llvm::consumeError(report.takeError());
  throw nb::python_error(std::move(*interrupt));
}

} // namespace

NB_MODULE(_native, module) {
  nb::module_::import_("kerf._runtime"); // It translates refusals.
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
      .def_rw("device", &CompileOptions::device)
      .def_rw("disabled_passes", &CompileOptions::disabledPasses)
      .def_rw("name", &CompileOptions::name)
      .def("set_dimension", [](CompileOptions &options, const std::string &name,
                               const std::string &size) {
        check(within(formatText("dimension '{}'", name),
                     options.setDimension(name, size)));
      });

  nb::class_<TuningOptions>(module, "TuningOptions")
      .def(nb::init<>())
      .def_rw("seconds", &TuningOptions::seconds)
      .def_rw("max_trials", &TuningOptions::maxTrials)
      .def_rw("kernels", &TuningOptions::kernels)
      .def_rw("runner", &TuningOptions::runner);

  nb::class_<TuningReport>(module, "TuningReport")
      .def_ro("elapsed_seconds", &TuningReport::elapsedSeconds)
      .def_ro("seconds_before", &TuningReport::secondsBefore)
      .def_ro("seconds_after", &TuningReport::secondsAfter)
      .def_ro("unconfirmed", &TuningReport::unconfirmed)
      .def_prop_ro("trials", &TuningReport::trials)
      .def_prop_ro("default_seconds", &TuningReport::defaultSeconds)
      .def_prop_ro("best_seconds", &TuningReport::bestSeconds);

  module.def("compile", compile, Unlocked());
  module.def("tune", tune, Unlocked());
  module.def(
      "kernel_ids",
      [](const std::string &model, const CompileOptions &options) {
        return take(take(Compilation::open(model, options))->kernelIds());
      },
      Unlocked());
  module.def(
      "data_files",
      [](const std::string &model, const CompileOptions &options) {
        return take(Compilation::open(model, options))->dataFiles();
      },
      Unlocked());
  module.def("local_device", [](bool isGpu) {
    Device device = isGpu ? take(Device::localGpu()) : Device::localCpu();
    return std::pair(device.name, device.threads);
  });
  module.def("has_gpu", [] {
    return llvm::expectedToOptional(Device::localGpu()).has_value();
  });
  module.def("operators", supportedOperators);
}
