// The module that compiles and tunes.

#include "driver/Pipeline.h"
#include "python/Errors.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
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
  std::optional<LocalGpu> gpu =
      target.gpu ? llvm::expectedToOptional(LocalGpu::find()) : std::nullopt;
  bool hasDevice =
      !target.gpu ||
      (gpu && gpu->capability >= target.gpu->architectures.front());
  return target.runsHere() && hasDevice;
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
      .def_rw("disabled_passes", &CompileOptions::disabledPasses)
      .def_rw("name", &CompileOptions::name)
      .def("set_dimension", [](CompileOptions &options, const std::string &name,
                               const std::string &size) {
        check(within(
            formatText("dimension '{}'", name),
            parseDimensionRange(size).moveInto(options.dimensions[name])));
      });

  nb::class_<TuningReport>(module, "TuningReport")
      .def_ro("elapsed_seconds", &TuningReport::elapsedSeconds)
      .def_prop_ro("trials", &TuningReport::trials)
      .def_prop_ro("default_seconds", &TuningReport::defaultSeconds)
      .def_prop_ro("best_seconds", &TuningReport::bestSeconds);

  module.def("compile", compile, Unlocked());
  module.def("tune", tune, Unlocked());
  module.def("has_gpu", [] {
    return llvm::expectedToOptional(LocalGpu::find()).has_value();
  });
  module.def("operators", supportedOperators);
}
